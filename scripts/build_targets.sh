#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# Prints the CMake targets that `flbench run` needs for some operators, and says so on stderr.
#
#   scripts/build_targets.sh BUILD PLATFORM OPERATOR...
#
# Libraries that the tree already has are among them, since a stale one would still be loaded.
set -euo pipefail
build=$1 platform=$2
shift 2

has_target() { grep -q "^build $1: " "$build/build.ninja"; }

[[ $platform == auto ]] && platform=${FLAGOS_ACCELERATOR:-auto}
if [[ $platform == auto ]]; then
  nvidia-smi -L 2>/dev/null | grep -q '^GPU' && platform=cuda || platform=cpu
fi
devices="the CPU"
targets=(flbench_core)
if [[ $platform != cpu ]] && has_target flbench_testbed_gpu; then
  devices="the CPU and the GPU"
  targets+=(flbench_testbed_gpu)
fi

families=()
while read -r family operators; do
  wanted=""
  [[ -f $build/lib/libflbench_$family.so ]] && wanted=yes
  for name in "$@"; do
    [[ " $operators " == *" $name "* ]] && wanted=yes
  done
  [[ -n $wanted ]] || continue
  families+=("$family")
  targets+=("flbench_$family")
  [[ $devices == *GPU ]] && targets+=("flbench_${family}_gpu")
done <"$build/share/flbench/families"

for library in "$build"/lib/libflbench_*_gpu.so "$build"/lib/libchapter*.so; do
  name=$(basename "$library" .so)
  [[ -f $library ]] && has_target "${name#lib}" && targets+=("${name#lib}")
done

echo "flbench: building the harness and these operator families, for $devices: ${families[*]:-none}" >&2
echo "${targets[*]}"
