# SPDX-License-Identifier: Apache-2.0
"""flbench.ops under torch.library.opcheck and torch.compile, on the backing devices."""

import json

import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

import flbench
from helpers import PREFIX, python
from operator_calls import CALLS, Call, results_and_gradients
from small_models import loss_and_gradients, small_model, some_tokens

ALL = CALLS | {
    "gelu": Call("gelu", F.gelu, "X"),
    "softmax": Call("softmax", F.softmax, "X", options={"dim": -1}),
}


@pytest.fixture(autouse=True)
def _fresh(fresh_seed_and_counts):
    torch.compiler.reset()


class Recorder(TorchDispatchMode):
    """Keeps a copy of each call of an operator of ours."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace == "flbench":
            copy = lambda x: x.detach().clone().requires_grad_(x.requires_grad)  # noqa: E731
            self.calls.append((op, *tree_map_only(torch.Tensor, copy, (args, kwargs))))
        return op(*args, **kwargs)


def adamw_arguments(device):
    tensors = [[torch.rand(size, device=device) for size in (5, 70)] for _ in range(5)]
    return [*tensors, [torch.ones((), device=device) for _ in range(2)]]


@pytest.mark.usefixtures("our_kernels")
@pytest.mark.parametrize("name", ALL)
def test_opcheck_of_forward_and_backward(platform, name):
    with Recorder() as recorder:
        results_and_gradients(ALL[name].ours(), ALL[name].arguments(platform, torch.float32))
    assert recorder.calls
    for op, args, kwargs in recorder.calls:
        # A backward's own gradient is a composition, whose f32 sums tracing may reorder.
        close = {"rtol": 1e-4, "atol": 1e-4} if "backward" in op.name() else {}
        torch.library.opcheck(op, args, kwargs, **close)


@pytest.mark.parametrize("amsgrad", [False, True])
def test_opcheck_of_adamw(platform, amsgrad):
    with Recorder() as recorder:
        flbench.ops.adamw(*adamw_arguments(platform), amsgrad=amsgrad)
    (call,) = recorder.calls
    assert set(torch.library.opcheck(*call).values()) == {"SUCCESS"}


@pytest.mark.parametrize("name", ["linear", "linear_act", "linear_swiglu"])
def test_gemms_compile_on_the_default_route(platform, name):
    args = ALL[name].arguments(platform, torch.float32)
    compiled = torch.compile(ALL[name].ours(), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(
        results_and_gradients(compiled, args), results_and_gradients(ALL[name].theirs, args)
    )


@pytest.mark.usefixtures("our_kernels")
@pytest.mark.parametrize("dynamic", [False, True])
def test_every_operator_compiles_whole(platform, dynamic):
    def everything(arguments):
        results = [ALL[name].ours()(*args) for name, args in arguments.items()]
        return [
            y for result in results for y in (result if isinstance(result, tuple) else [result])
        ]

    compiled = torch.compile(everything, fullgraph=True, dynamic=dynamic)
    for rows in (34, 21) if dynamic else (34,):
        arguments = {
            name: call.arguments(platform, torch.float32, rows) for name, call in ALL.items()
        }
        leaves = [x for args in arguments.values() for x in args if x.requires_grad]

        def outcome(function, arguments=arguments, leaves=leaves):
            flbench.reset_kernel_counts()
            results = function(arguments)
            gradients = torch.autograd.grad(sum(y.square().sum() for y in results), leaves)
            return (results, gradients), {(c.op, c.variant) for c in flbench.kernel_counts()}

        expected, kernels = outcome(everything)
        with torch.compiler.set_stance("default" if rows == 34 else "fail_on_recompile"):
            found, compiled_kernels = outcome(compiled)
        torch.testing.assert_close(found, expected)
        assert compiled_kernels == kernels


def _reading_offsets(name, device):
    def real(*shape):
        return torch.rand(*shape, device=device).sub(0.5).requires_grad_()

    def int32(values):
        return torch.tensor(values, dtype=torch.int32, device=device)

    ops, rows = flbench.ops, (1, 3, 2, 16)
    return {
        "grouped_mm": (ops.grouped_mm, real(4, 8), real(2, 8, 8), int32([1, 4])),
        "paged_decode_attention": (
            ops.paged_decode_attention,
            *(real(1, 2, 16), real(2, 4, 2, 16), real(2, 4, 2, 16), int32([[1, 0]]), int32([6])),
        ),
        "solve_tril": (ops.solve_tril, real(1, 16, 1, 16), int32([0, 3, 16])),
        "fused_recurrent_kda": (
            lambda *args: ops.fused_recurrent_kda(*args[:-1], cu_seqlens=args[-1])[0],
            *(
                real(*rows),
                real(*rows),
                real(*rows),
                real(*rows),
                real(*rows[:3]),
                int32([0, 1, 3]),
            ),
        ),
    }[name]


@pytest.mark.parametrize(
    "name", ["grouped_mm", "paged_decode_attention", "solve_tril", "fused_recurrent_kda"]
)
def test_a_backward_that_reads_offsets_compiles(platform, name):
    function, *args = _reading_offsets(name, platform)
    leaves = [x for x in args if x.requires_grad]
    found, expected = (
        torch.autograd.grad(f(*args).square().sum(), leaves)
        for f in (torch.compile(function, fullgraph=True), function)
    )
    torch.testing.assert_close(found, expected)


def test_adamw_compiles_whole(platform):
    eager = adamw_arguments(platform)
    compiled = tree_map_only(torch.Tensor, torch.clone, eager)
    flbench.ops.adamw(*eager, lr=0.1)
    torch.compile(flbench.ops.adamw, fullgraph=True)(*compiled, lr=0.1)
    torch.testing.assert_close(compiled, eager)


@pytest.mark.parametrize("keep_logits", [False, True])
def test_an_accelerated_model_compiles(platform, keep_logits):
    model = flbench.accelerate(small_model("qwen3").to(platform), keep_logits=keep_logits)
    inputs = some_tokens(platform)
    expected = loss_and_gradients(model, **inputs)
    model.compile(fullgraph=keep_logits, backend="aot_eager")
    torch.testing.assert_close(loss_and_gradients(model, **inputs), expected)


def test_compiled_graphs_are_not_shared_with_another_build():
    code = "import torch, flbench; print(torch.compiler.config.cache_key_tag)"
    commit = json.loads((PREFIX / "share/flbench/build.json").read_text())["commit"]
    tag = python(code, TORCH_COMPILE_CACHE_KEY_TAG="mine").stdout.strip()
    assert tag.startswith("mine")
    assert tag.endswith(commit)
