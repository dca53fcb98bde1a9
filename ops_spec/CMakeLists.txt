# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_spec OBJECT)
flbench_use_torch(flbench_spec)
flbench_batch(flbench_spec)
# The operators' files use the same names, such as FORWARD, so only common/ is batched.
get_target_property(operators flbench_spec SOURCES)
list(FILTER operators EXCLUDE REGEX "/common/[^/]*$")
set_source_files_properties(${operators} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
