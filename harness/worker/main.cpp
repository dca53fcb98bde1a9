// SPDX-License-Identifier: Apache-2.0
#include "harness/serve.h"

int main() {
  return flbench::harness::serve();
}
