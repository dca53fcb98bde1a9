#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Tunes this machine's GPU on the cases that the shipped table covers.
#
#   scripts/tune_shipped.sh [TABLE [FLAG...]]      FLBENCH names the command
set -euo pipefail
root=$(dirname "$0")/..
table=${1:-$root/backends/platforms/tuning.json}
flags=("${@:2}")

tune() {
  "${FLBENCH:-$root/build/bin/flbench}" tune "$@" --dtype bf16 --table "$table" "${flags[@]}"
}

# Each of a list of widths, for each of a list of token counts.
shapes() {
  local all=
  for tokens in $1; do for width in $2; do all+=,${tokens}x$width; done; done
  echo "${all#,}"
}

rows=(softmax log_softmax)
tune "${rows[@]}" cross_entropy
tune "${rows[@]}" --shape "$(shapes '2048 8192' '768 1024 2048 4096')"
