# SPDX-License-Identifier: Apache-2.0
# The releases of PyTorch that flbench is known to work with. backends/torch_compat.h has what
# differs between them, and scripts/other_torch.sh checks them.
set(FLBENCH_OLDEST_TORCH 2.10)
set(FLBENCH_TESTED_TORCH 2.11 2.16)
set(FLBENCH_COMPILED_TORCH 2.10 2.13)

# Stops at a release that is too old, and names one that has not been tested.
function(flbench_check_torch version python)
  string(REGEX MATCH "^[0-9]+\\.[0-9]+" release "${version}")
  if(release VERSION_LESS FLBENCH_OLDEST_TORCH)
    message(FATAL_ERROR "${python} has PyTorch ${version}, and flbench needs ${FLBENCH_OLDEST_TORCH} "
      "or later. Upgrade it, or run `make PYTHON=.venv/bin/python` to have one installed there.")
  endif()
  if(release IN_LIST FLBENCH_TESTED_TORCH)
    return()
  endif()
  set(known "Nor has it been compiled against.")
  if(release IN_LIST FLBENCH_COMPILED_TORCH)
    set(known "It is known to compile.")
  endif()
  list(JOIN FLBENCH_TESTED_TORCH " and " tested)
  message(NOTICE "flbench: warning: PyTorch ${version} has not been tested. ${known} The tested "
    "releases are ${tested}; `make PYTHON=.venv/bin/python` installs one of them there.")
endfunction()

# A regular expression for the versions that can load a build against this one. PyTorch's own builds
# of a release, such as +cpu and +cu130, share one ABI. A vendor's, or one from source, may not.
function(flbench_compatible_torch result version)
  set(official "(\\+(cpu|cu[0-9]+|rocm[0-9.]+|xpu))?")
  set(tags "")
  if(version MATCHES "^([^+]+)${official}$")
    set(version ${CMAKE_MATCH_1})
    set(tags ${official})
  endif()
  string(REGEX REPLACE "([.+])" "\\\\\\1" version "${version}")
  set(${result} "^${version}${tags}$" PARENT_SCOPE)
endfunction()
