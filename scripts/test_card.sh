#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Runs every GPU test, in shards. It builds nothing, so it also works offline.
#
#   FLBENCH_PREFIX=TREE scripts/test_card.sh [SHARD...] [PYTEST_OPTION...]
#
# TREE is from `make install-tests`. PYTHON needs PyTorch and pyproject.toml's test group. WORKERS
# tests run at once: by default one for each core, but at most one for each 10 GiB of the card.
set -euo pipefail
tree=$(realpath "${FLBENCH_PREFIX:?give the tree that make install-tests wrote}")
python=${PYTHON:-python3}
cd "$(dirname "$0")/.."

stop() { echo "flbench: $*" >&2 && exit 2; }

[[ -f $tree/lib/sm_80.so ]] || stop "$tree lacks the tests' libraries; write it with make install-tests"

# A family of more than four operators has several shards: cases-matmul-1, cases-matmul-2.
cases=()
declare -A operators
while read -r family names; do
  mapfile -t parts < <(xargs -n 4 <<<"$names")
  for i in "${!parts[@]}"; do
    cases+=("cases-$family${parts[1]:+-$((i + 1))}")
    operators[${cases[-1]}]=${parts[i]}
  done
done <"$tree/share/flbench/families"
all=("${cases[@]}" sanitizers operators differential models harness profiler timers-{harness,chapters})
shards=()
for word in "$@"; do
  [[ $word == -* ]] && break
  [[ " ${all[*]} " == *" $word"[\ -]* ]] || stop "there is no shard '$word'; use some of: cases ${all[*]}"
  for shard in "${all[@]}"; do
    [[ $shard- != "$word"-* ]] || shards+=("$shard")
  done
  shift
done
((${#shards[@]})) || shards=("${all[@]}")

# Without a card or these tools, tests would be skipped, and the card would pass.
"$tree/bin/flbench" list --platform cuda >/dev/null
for need in sanitizers:compute-sanitizer profiler:ncu; do
  [[ " ${shards[*]} " != *" ${need%:*} "* ]] || command -v "${need#*:}" >/dev/null ||
    stop "${need#*:} is not on the PATH; add the CUDA Toolkit's bin folder"
done

workers=${WORKERS:-$("$python" -c 'import os, torch
print(max(1, min(len(os.sched_getaffinity(0)), torch.cuda.mem_get_info()[1] // (10 << 30))))')}
failed=()
for shard in "${shards[@]}"; do
  together=(-m 'gpu and not (alone or ncu)' -n "$workers" --dist worksteal)
  case $shard in
    cases-*)
      # Processes take turns on a card, and each of the verifier's many calls waits for its turn.
      tests=(-n "$((workers < 4 ? workers : 4))" --dist loadgroup tests/cards/test_every_case.py)
      ;;
    sanitizers) tests=("${together[@]}" tests/cards/test_sanitizer.py) ;;
    operators | differential | models) tests=("${together[@]}" "tests/$shard") ;;
    harness) tests=("${together[@]}" --ignore=tests/{cards,operators,differential,models}) ;;
    profiler) tests=(-m ncu -n "$workers" --dist worksteal) ;;
    timers-harness) tests=(-m 'gpu and alone' --ignore=tests/manual) ;;
    timers-chapters) tests=(-m 'gpu and alone' tests/manual) ;;
  esac
  echo "== $shard, $SECONDS s after the start"
  # Idle OpenMP threads would otherwise spin on the cores that the other tests need.
  OMP_WAIT_POLICY=passive FLBENCH_PREFIX=$tree FLBENCH_TEST_OPS=${operators[$shard]:-} \
    "$python" -m pytest -q "${tests[@]}" "$@" || failed+=("$shard")
done
((${#failed[@]} == 0)) || { echo "flbench: these shards failed: ${failed[*]}" >&2 && exit 1; }
