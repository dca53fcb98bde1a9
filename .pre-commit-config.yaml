# SPDX-License-Identifier: Apache-2.0
repos:
  - repo: local
    hooks:
      - id: format
        name: format the sources
        entry: make format
        language: system
        pass_filenames: false
        files: \.(cpp|h|cu|cuh|py)$
      - id: audit-warmup
        name: audit the benchmarks
        entry: make audit-warmup
        language: system
        pass_filenames: false
        files: \.(cpp|h|cu|cuh)$
