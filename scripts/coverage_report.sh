#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# coverage_report.sh PYTHON DIR: line coverage of the C++ and the Python, from an instrumented build.
set -euo pipefail
python=$1 folder=$2
export PYTHONPATH=.tools/coverage COVERAGE_FILE=$folder/.coverage

mkdir -p "$folder/html"
"$python" -m gcovr --root . "$folder" -j "$(nproc)" \
  --exclude 'tests/' --exclude 'examples/' --exclude '\.venv/' --exclude 'build' \
  --gcov-ignore-parse-errors all --merge-mode-functions merge-use-line-min \
  --txt - --html-details "$folder/html/index.html"
if compgen -G "$COVERAGE_FILE.*" >/dev/null; then "$python" -m coverage combine --quiet --append; fi
"$python" -m coverage report
echo "C++ line by line: $folder/html/index.html"
