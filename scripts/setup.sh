#!/usr/bin/env bash
# SPDX-License-Identifier: Apache-2.0
# The Makefile's set-up steps. Each does nothing when what it provides is already there.
#
#   which-python [PLATFORM]           print the Python to build against; PLATFORM is one with an SDK
#   sdk PLATFORM PYTHON               stop unless the platform's SDK and a PyTorch are there
#   build PYTHON DIR [CMAKE_ARG...]   system packages, PyTorch, and a configured build folder
#   group NAME PYTHON                 a dependency group of pyproject.toml, into .tools/NAME
#   environment DIR REQUIREMENT...    a virtual environment with the newest packages that fit
#   lint                              the linters, into .tools/lint
set -euo pipefail
cd "$(dirname "$0")/.."

say() { echo "flbench: $*" >&2; }

has_torch() {
  "$1" -c 'import importlib.metadata as m, sys
sys.exit(tuple(map(int, m.version("torch").split(".")[:2])) < (2, 10))' 2>/dev/null
}

requirements() {
  python3 -c 'import sys, tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["dependency-groups"][sys.argv[1]])' "$1"
}

# Each argument is PACKAGE, or PACKAGE:PROGRAM where any such program on the PATH will do.
# Elsewhere than on Debian and Ubuntu, CMake downloads the libraries that are missing.
system_packages() {
  command -v dpkg-query >/dev/null || return 0
  local missing=() sudo=() entry
  for entry in "$@"; do
    [[ $entry == *:* ]] && command -v "${entry#*:}" >/dev/null && continue
    [[ $(dpkg-query -W -f '${db:Status-Status}' "${entry%:*}" 2>/dev/null) == installed ]] ||
      missing+=("${entry%:*}")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  say "installing system packages: ${missing[*]}"
  "${sudo[@]}" apt-get -qq -o Acquire::Retries=0 update || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -y --no-install-recommends \
    install "${missing[@]}" >/dev/null || say "could not install ${missing[*]}; going on without"
}

# pip would compile the bytecode on one core. Like pip, this passes over files that do not compile.
pip_install() {
  local python=$1 folder=$2
  shift 2
  "$python" -m pip install --quiet --disable-pip-version-check --no-compile "$@"
  "$python" -W ignore -m compileall -qq -j 0 "$folder" || true
}

make_venv() {
  python3 -c 'import ensurepip' 2>/dev/null || system_packages python3-venv
  python3 -m venv "$1"
}

environment() {
  local home=$1
  shift
  [[ -x $home/bin/pip ]] || make_venv "$home"
  say "installing $* into $home"
  pip_install "$home/bin/python" "$home/lib" --upgrade "$@"
}

build() {
  local python=$1 folder=$2
  shift 2
  local stamp=$folder/configured-with settings
  settings="$python $* $(cksum <scripts/setup.sh)"  # a newer script may need more packages
  [[ -f $folder/build.ninja && $(cat "$stamp" 2>/dev/null) == "$settings" ]] &&
    command -v "$python" >/dev/null && return 0

  system_packages g++:g++ cmake:cmake ninja-build:ninja ccache:ccache git:git python3:python3 \
    libfmt-dev nlohmann-json3-dev libcli11-dev libbenchmark-dev libgtest-dev libyaml-cpp-dev \
    rapidjson-dev libboost-dev libxxhash-dev libjs-chart.js
  if ! has_torch "$python"; then
    if [[ $python != .venv/bin/python ]]; then
      say "$python has no PyTorch 2.10 or later; install it, or use PYTHON=.venv/bin/python"
      exit 2
    fi
    say "installing $(requirements torch) into .venv"
    make_venv .venv
    # shellcheck disable=SC2046
    pip_install "$python" .venv/lib $(requirements torch)
  fi
  cmake -S . -B "$folder" -G Ninja "$@" \
    -DFLBENCH_PYTHON="$("$python" -c 'import sys; print(sys.executable)')"
  echo "$settings" >"$stamp"
}

# Kept apart, so that the user's own Python is not changed.
group() {
  local name=$1 python=$2 wanted alone="" stamp
  wanted=$(requirements "$name")
  # Ubuntu has it only as a snap. Without it, the tests that open a page are skipped.
  [[ $name == test ]] && grep -qs '^ID=debian' /etc/os-release && system_packages chromium:chromium
  [[ $name == test ]] && "$python" -c 'import accelerate, expecttest, peft, pytest, transformers, xdist, yaml' 2>/dev/null && return 0
  [[ $name == chapters ]] && "$python" -c 'import transformers' 2>/dev/null && return 0
  [[ $name == test ]] && alone=$(requirements test-no-deps)
  stamp="$("$python" --version) $wanted $alone"
  [[ $(cat ".tools/$name/installed" 2>/dev/null) == "$stamp" ]] && return 0
  say "installing $wanted into .tools/$name"
  # shellcheck disable=SC2086
  pip_install "$python" ".tools/$name" --upgrade --target ".tools/$name" $wanted
  # shellcheck disable=SC2086
  [[ -z $alone ]] || pip_install "$python" ".tools/$name" --upgrade --target ".tools/$name" --no-deps $alone
  echo "$stamp" >".tools/$name/installed"
}

# The first step, so that a machine without the SDK is told at once. PyPI's PyTorch is NVIDIA's, so
# none is installed for such a platform.
sdk() {
  local platform=$1 python=$2 reader=$2
  command -v "$python" >/dev/null || reader=python3
  "$reader" -c 'import yaml' 2>/dev/null || group yaml "$reader"
  PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}.tools/yaml "$reader" cmake/find_sdk.py "$platform" >/dev/null
  has_torch "$python" && return 0
  say "$python has no PyTorch 2.10 or later; set PYTHON to a Python with the vendor's build of it"
  exit 2
}

which_python() {
  if [[ -n ${1:-} ]] || { [[ ! -d .venv ]] && has_torch python3; }; then
    echo python3
  else
    echo .venv/bin/python
  fi
}

lint() {
  # Version 22 is much the faster, and not every distribution has it.
  command -v clang-tidy-22 >/dev/null || [[ -f .tools/lint/installed ]] || system_packages clang-tidy-22
  command -v clang-tidy-22 >/dev/null || system_packages clang-tidy:clang-tidy
  local wanted
  wanted=$(requirements lint)
  [[ $(cat .tools/lint/installed 2>/dev/null) == "$wanted" ]] && return 0
  say "installing $wanted into .tools/lint"
  make_venv .tools/lint
  # shellcheck disable=SC2086
  pip_install .tools/lint/bin/python .tools/lint/lib $wanted
  echo "$wanted" >.tools/lint/installed
}

case ${1:-} in
  which-python) which_python "${2:-}" ;;
  sdk | build | group | environment | lint) "$@" ;;
  *) say "usage: $0 which-python | sdk | build | group | environment | lint" && exit 2 ;;
esac
