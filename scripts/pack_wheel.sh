#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# pack_wheel.sh PYTHON BUILD DESTINATION: makes a wheel of a finished build, compiling nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

scripts/setup.sh group wheel "$1"
PYTHONPATH=.tools/wheel "$1" -m pip wheel --quiet --disable-pip-version-check --no-deps \
  --no-build-isolation --wheel-dir "$3" \
  --config-settings cmake.define.FLBENCH_FINISHED_BUILD="$(realpath "$2")" .
