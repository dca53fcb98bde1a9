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

# Each of a list of layers, as outputs x inputs, for each of a list of token counts.
shapes() {
  local all=
  for tokens in $1; do for layer in $2; do all+=,${tokens}x$layer; done; done
  echo "${all#,}"
}

llama='4096x4096 1024x4096 14336x4096 4096x14336'
gpt2='2304x768 768x768 3072x768 768x3072'

tune mm --param factors=nt --shape "$(shapes '1..128 2048 8192' "$llama"),1x128256x4096"
tune mm --param factors=nn --shape "$(shapes 8192 '4096x4096 14336x4096 4096x14336')"
tune mm --param factors=tn --shape 4096x4096x8192,14336x4096x8192,4096x14336x8192
tune addmm --shape "$(shapes '1 8192' "$gpt2")"
# GPT-2's head and its two gradients, whose 50257 classes are unaligned.
tune mm --param factors=nt --shape 1024..4096x50257x768
tune mm --param factors=nn --shape 1024..4096x768x50257
tune mm --param factors=tn --shape 50257x768x1024..4096
tune bmm linear_act linear_swiglu grouped_mm scaled_mm

attention() {
  tune scaled_dot_product_attention --param causal=top_left "$@"
}
tune scaled_dot_product_attention
attention --param head=128 --param group=4 --shape 1x32x2048x2048,4x32x2048x2048,1x32x8192x8192
attention --shape 8x12x1024x1024

rows=(softmax log_softmax layer_norm rms_norm add_rms_norm)
tune "${rows[@]}" cross_entropy
tune "${rows[@]}" --shape "$(shapes '2048 8192' '768 1024 2048 4096')"
