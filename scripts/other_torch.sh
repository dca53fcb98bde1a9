#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# other_torch.sh RELEASE TARGET...: runs make targets against another PyTorch, such as 2.13 or
# `newest`. That is installed in .tools/torch-RELEASE, and the build goes to build-torch-RELEASE.
set -euo pipefail
cd "$(dirname "$0")/.."

release=${1:?give a release, such as 2.13 or newest, and then make targets}
shift
home=.tools/torch-$release
wanted=torch
[[ $release == newest ]] || wanted="torch==$release.*"
scripts/setup.sh environment "$home" "$wanted" numpy
make "$@" PYTHON="$home/bin/python" BUILD="build-torch-$release"
