# SPDX-License-Identifier: Apache-2.0
# Finds PyTorch without importing it, for the build and for the installed package.

# Empty if that Python has none. Further arguments are its flags.
function(flbench_torch_dir result python)
  execute_process(
    COMMAND ${python} ${ARGN} -c
      "import importlib.util as u; print(u.find_spec('torch').submodule_search_locations[0], end='')"
    OUTPUT_VARIABLE folder ERROR_QUIET)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

# "none" if the folder is not PyTorch's.
function(flbench_torch_version result folder)
  set(version none)
  if(folder AND EXISTS "${folder}/version.py")
    file(STRINGS "${folder}/version.py" line REGEX "^__version__")
    string(REGEX MATCH "[0-9][^'\"]*" version "${line}")
  endif()
  set(${result} "${version}" PARENT_SCOPE)
endfunction()
