#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Measures every operator and chapter, for reports/published/.
#
#   scripts/publish.sh cpu|cuda OUTPUT.json
#
# Each part has a run file in $PARTS, so a second call continues where the first stopped. ROUNDS is
# 3 unless set, and ONLY is a regular expression that picks parts. On a GPU it needs ncu,
# liger-kernel, fla-core, FlashInfer and DeepGEMM. ALL_FLA=1 times FLA beside more of linear
# attention, which is not the default because FLA autotunes each chunked operator for minutes.
set -euo pipefail
platform=${1:?give a platform} output=${2:?give a file to write}
flbench=${FLBENCH:-$(dirname "$0")/../build/bin/flbench}
parts=${PARTS:-runs/publish-$platform}
mkdir -p "$parts"
# Where `make` installs transformers for the chapters.
export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$(realpath "$(dirname "$0")/..")/.tools/chapters

part() {
  local name=$1 command=$2
  shift 2
  [[ $name =~ ${ONLY:-.} ]] || return 0
  local file=$parts/$name.json flags=(--resume)
  if [[ $command == profile ]]; then
    [[ -f $file ]] && return 0
    flags=(--out-dir "$parts/reports")
  fi
  echo "== $name, $SECONDS s after the start" >&2
  # Status 1 is a result that is not ok, which is published as such.
  "$flbench" "$command" "$@" --platform "$platform" --rounds "${ROUNDS:-3}" --timeout 900 \
    --json "$file" "${flags[@]}" || [[ $? == 1 ]]
  if grep -q "needs transformers" "$file"; then
    rm "$file"
    echo "flbench: $name would lose the chapters that need transformers; run make models CHAPTER=all" >&2
    exit 2
  fi
  [[ " $* " =~ " --peers "([^ ]+) ]] || return 0
  for peer in ${BASH_REMATCH[1]//,/ }; do
    grep -q "\"status\":\"ok\".*\"variant\":\"$peer\"" "$file" && continue
    echo "flbench: $name has no time for the peer $peer; make it work, delete $file and call again" >&2
    exit 2
  done
}

joined() { local IFS=,; echo "$*"; }

with_peers=(gelu swiglu softmax layer_norm rms_norm cross_entropy)
rows=(silu geglu log_softmax add_rms_norm gated_rms_norm linear_cross_entropy rope adamw)
gemms=(mm addmm bmm linear linear_act linear_swiglu grouped_mm scaled_mm)
# Beyond the standard cases: skinny, mid-sized, unaligned for TMA, and large.
layers=({32,64}x14336x4096 16x4096x14336 16x128256x4096 1024x1024x1024 2048x2048x2048
  3000x3000x3000 4096x768x3072 4095x4095x4095 2048x50257x768 8192x8192x8192)
# Odd widths, from part of a block to a whole cluster, and a wide aligned one. Each overflows L2.
widths=(262144x257 16384x4097 4096x16385 2048x32768 1024x100003)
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
  causal=(scaled_dot_product_attention --dtype bf16 --param causal=top_left "${heavy[@]}")
  fla=(${ALL_FLA:+--peers fla})
  part peers run "${with_peers[@]}" --dtype bf16 --budget 0.03 --peers compile,liger
  part rows run "${rows[@]}" --dtype bf16 --budget 0.03
  part widths run softmax layer_norm rms_norm cross_entropy --dtype bf16 --budget 0.03 \
    --variant optimized --shape "$(joined "${widths[@]}")"
  part gemms run "${gemms[@]}" "${heavy[@]}"
  part layers run linear --pass forward --dtype bf16 "${heavy[@]}" \
    --shape "$(joined "${layers[@]}")"
  for pass in forward backward; do
    part "drawn_$pass" run linear --dtype bf16 --pass $pass "${heavy[@]}" \
      --shape "$(python3 "$(dirname "$0")/drawn_layers.py" $pass)"
  done
  # The README's table takes the first case that fits, so these sort before the sdpa_ parts.
  part attention run scaled_dot_product_attention "${heavy[@]}" --peers sdpa_flash,sdpa_cudnn
  part packed_and_paged run varlen_attention paged_decode_attention "${heavy[@]}"
  part sdpa_window run "${causal[@]}" --shape 1x16x8192x8192 --param head=128 --param window=1024
  # Attention as models call it: few KV heads, wide and odd heads, masks, dropout and decoding.
  dense=(scaled_dot_product_attention --dtype bf16 "${heavy[@]}")
  part sdpa_short_gqa run "${causal[@]}" --shape 1x32x2048x2048 --param head=128 --param group=4
  part sdpa_wide_heads run "${causal[@]}" --shape 2x8x4096x4096 --param head=256
  part sdpa_odd_heads run "${dense[@]}" --shape 12x16x729x729 --param head=72
  part sdpa_masks run "${dense[@]}" --shape 12x16x700x700 --param mask=keys,shared_bias
  part sdpa_dropout run "${dense[@]}" --shape 12x16x700x700 --param dropout_pct=10
  part sdpa_decode run "${dense[@]}" --shape 8x32x1x5000,8x32x4x5000 --pass forward \
    --param head=128 --param group=4
  part paged_long run paged_decode_attention --dtype bf16 "${heavy[@]}" --shape 1x32x32768 \
    --param head=128 --param group=4
  part experts run moe "${heavy[@]}"
  part convolution run causal_conv1d "${heavy[@]}"
  part quantizers run {,rms_norm_,swiglu_}quantize_fp8 "${heavy[@]}"
  part blockwise run blockwise_scaled_mm "${heavy[@]}" --peers deepgemm
  part w4a16 run linear_w4a16 "${heavy[@]}"
  part latent run mla_decode_attention "${heavy[@]}"
  part sampling run sample "${heavy[@]}" --peers flashinfer
  part steps run "${steps[@]}" "${heavy[@]}" "${fla[@]}"
  part delta_rules run "${delta_rules[@]}" --pass forward "${heavy[@]}" --peers fla
  part recurrences run "${recurrences[@]}" --pass forward "${heavy[@]}" "${fla[@]}"
  part gated_backward run chunk_gated_delta_rule --pass backward "${heavy[@]}" --peers fla
  part kda_backward run chunk_kda --pass backward "${heavy[@]}" "${fla[@]}"
  part gradients run "${recurrences[@]}" --pass backward "${heavy[@]}"
  long=(--shape 1x32768x16x128 --dtype bf16 "${heavy[@]}" --peers fla)
  part gated_long run chunk_gated_delta_rule --pass forward "${long[@]}"
  if [[ ${ALL_FLA:-} ]]; then part kda_long run chunk_kda "${long[@]}"; fi
  # In f16, since no two parts may hold the same cold case.
  part timers run rms_norm swiglu mm --dtype f16 --pass forward --variant optimized,stock \
    --budget 0.02 --timer cold,kernel,graph,hot,wall
  part cold_chapters run --chapter 9,13
  part cold_python_chapters run --chapter 14
  part wall_chapters run --chapter 2,11,12,19
  part wall_python_chapters run --chapter 1,3,4,5,15,16,17,18,20
  for chapter in 6 7 8 10; do part "counters_$chapter" profile --chapter "$chapter"; done
fi
"$flbench" merge "$parts"/*.json -o "$output"
