# SPDX-License-Identifier: Apache-2.0
flbench_layer(flbench_platforms STATIC ${CMAKE_DL_LIBS})
file(GLOB confs CONFIGURE_DEPENDS *.conf)
flbench_ship(share/flbench ${confs})
