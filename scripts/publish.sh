#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Measures every operator and chapter, for reports/published/.
#
#   scripts/publish.sh cpu|cuda OUTPUT.json
#
# Each part has a run file in $PARTS, so a second call goes on where the first stopped. ROUNDS is 3
# unless set, and ONLY is a regular expression that picks parts. On a GPU it wants ncu, liger-kernel
# and fla-core.
set -euo pipefail
platform=${1:?give a platform} output=${2:?give a file to write}
flbench=${FLBENCH:-$(dirname "$0")/../build/bin/flbench}
parts=${PARTS:-runs/publish-$platform}
mkdir -p "$parts"

part() {
  local name=$1 command=$2
  shift 2
  [[ $name =~ ${ONLY:-.} ]] || return 0
  local file=$parts/$name.json flags=(--resume)
  if [[ $command == profile ]]; then
    [[ -f $file ]] && return 0
    flags=(--out-dir "$parts/reports")
  fi
  echo "== $name" >&2
  # Status 1 is a result that is not ok, which is published as such.
  "$flbench" "$command" "$@" --platform "$platform" --rounds "${ROUNDS:-3}" --timeout 900 \
    --json "$file" "${flags[@]}" || [[ $? == 1 ]]
}

with_peers=(gelu swiglu softmax layer_norm rms_norm cross_entropy)
rows=(silu geglu log_softmax add_rms_norm linear_cross_entropy rope adamw)
products=(mm addmm bmm linear linear_act linear_swiglu grouped_mm scaled_mm)
# Beyond the standard cases: few tokens, middle sizes, and sizes that TMA cannot read.
layers=({32,64}x14336x4096 16x4096x14336 16x128256x4096 1024x1024x1024 2048x2048x2048
  3000x3000x3000 4096x768x3072 4095x4095x4095 2048x50257x768)
attention=(scaled_dot_product_attention varlen_attention paged_decode_attention)
delta_rules=(chunk_kda chunk_gated_delta_rule)
recurrences=(chunk_gated_delta_product chunk_{dplr,iplr}_delta_rule chunk_rwkv{6,7})
steps=(fused_recurrent_{kda,gated_delta_rule,dplr_delta_rule,rwkv7} solve_tril
  fused_addcmul_rwkv7 channel_mixing_rwkv7)

if [[ $platform == cpu ]]; then
  part operators run --budget 0.05
  part chapters run --chapter all
else
  # At a model's sizes, these operators' baselines take up to seconds a call.
  heavy=(--variant optimized,stock --budget 0.03)
  part peers run "${with_peers[@]}" --dtype bf16 --budget 0.03 --peers compile,liger
  part rows run "${rows[@]}" --dtype bf16 --budget 0.03
  part products run "${products[@]}" "${heavy[@]}"
  part layers run linear --pass forward --dtype bf16 "${heavy[@]}" --shape "$(IFS=,; echo "${layers[*]}")"
  part attention run "${attention[@]}" "${heavy[@]}"
  part steps run "${steps[@]}" "${heavy[@]}"
  part delta_rules run "${delta_rules[@]}" --pass forward "${heavy[@]}" --peers fla
  part recurrences run "${recurrences[@]}" --pass forward "${heavy[@]}"
  part gradients run "${delta_rules[@]}" "${recurrences[@]}" --pass backward "${heavy[@]}"
  part cold_chapters run --chapter 9,13
  part cold_python_chapters run --chapter 14
  part wall_chapters run --chapter 2,11,12,19
  part wall_python_chapters run --chapter 4,15,16,17,18
  for chapter in 6 7 8 10; do part "counters_$chapter" profile --chapter "$chapter"; done
fi
"$flbench" merge "$parts"/*.json -o "$output"
