# SPDX-License-Identifier: Apache-2.0
"""An edit to a kernel reaches its object file, whatever the compiler's cache holds."""

import shlex

import pytest

from helpers import PREFIX, execute

KERNEL = """
__global__ void fill(int* out) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  *out = VALUE;
#endif
  out[1] = 0;
}
"""


def test_an_edit_that_only_hopper_sees_is_compiled(tmp_path):
    commands = execute("ninja", "-C", PREFIX, "-t", "commands", "flbench_gpu_common").stdout
    words = shlex.split(commands.partition("\n")[0])
    nvcc = next((i for i, word in enumerate(words) if word.endswith("/nvcc")), None)
    if nvcc is None:
        pytest.skip("needs a build folder with nvcc")
    targets = [f"--generate-code=arch=compute_{n},code=sm_{n}" for n in ("80", "90a")]
    files = ["-MD", "-MT", "k.o", "-MF", "k.d", "-c", "k.cu", "-o", "k.o"]
    cache = {"CCACHE_DIR": str(tmp_path / "cache")}

    for value in (0x12345678, 0x23456789):
        (tmp_path / "k.cu").write_text(KERNEL.replace("VALUE", str(value)))
        done = execute(*words[: nvcc + 1], *targets, *files, cwd=tmp_path, env=cache)
        assert done.returncode == 0, done.stderr
        assert value.to_bytes(4, "little") in (tmp_path / "k.o").read_bytes()
