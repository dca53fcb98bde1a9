// SPDX-License-Identifier: Apache-2.0
// One copy from pageable memory. The copy engine cannot read pages that the system may move, so the
// driver passes them through a pinned buffer of its own, on one thread.
#include "chapters/ch02_transfers/upload.cuh"

namespace flbench::chapters::transfers {
namespace {

class Pageable final : public Upload {
  KernelResult run(const KernelCall& call) override {
    copy_floats(call.outputs[0].as<float>(), call.inputs[0].as<float>(), call.inputs[0].numel(),
                stream_of(call));
    return ran("pageable_copy");
  }
};

const bool IS_ADDED = add_technique<Pageable>({"upload", "cuda", "baseline"});

}  // namespace
}  // namespace flbench::chapters::transfers
