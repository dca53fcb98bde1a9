// SPDX-License-Identifier: Apache-2.0
#include "harness/serve.h"

int main(int argc, char** argv) {
  return flbench::harness::serve({argv + 1, argv + argc});
}
