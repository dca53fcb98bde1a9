# SPDX-License-Identifier: Apache-2.0
"""Block-scaled fp8 through flbench.ops. test_kernels.py has every kernel case."""

import math

import pytest
import torch
import torch.nn.functional as F

from flbench import ops
from helpers import python
from operator_calls import skip_unless_it_runs

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")

ALL = ["baseline", "optimized", "stock"]


def restored(codes, scales, block_rows=1):
    rows, columns = (torch.arange(n, device=codes.device) for n in codes.shape[-2:])
    return codes.double() * scales[..., rows // block_rows, :][..., columns // 128]


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_every_value_in_range_rounds_as_in_pytorch(platform, dtype, variant):
    """Each block has 448 too, so its scale is 1."""
    values = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    values = values[values.abs() <= 448]
    x = F.pad(F.pad(values, (0, -len(values) % 127)).view(-1, 127), (0, 1), value=448).to(platform)
    codes, scales = ops.quantize_fp8(x, power_of_two=True, variant=variant)
    assert (scales == 1).all()
    assert torch.equal(codes.view(torch.uint8), x.to(torch.float8_e4m3fn).view(torch.uint8))


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize("block_rows", [1, 128])
@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_a_zero_block_stays_zero_and_a_bad_value_stays_in_its_block(
    platform, bad, block_rows, variant
):
    x = torch.randn(130, 300, device=platform)
    x[:, :128], x[129, 200] = 0, bad
    codes, scales = ops.quantize_fp8(x, block_rows, variant=variant)
    found = restored(codes, scales, block_rows)
    assert (scales[:, 0] > 0).all()
    assert not found[:, :128].any()
    assert not found[129, 200].isfinite()
    found[128:, 128:256] = x[128:, 128:256] = 0
    torch.testing.assert_close(found.float(), x, rtol=2**-4, atol=2**-14)


@pytest.mark.parametrize("variant", ALL)
def test_the_fused_forms_on_halves_of_one_projection(platform, variant):
    gate, up = torch.randn(3, 5, 528, device=platform).chunk(2, -1)
    weight = torch.randn(264, device=platform)
    for found, wanted in [
        (ops.swiglu_quantize_fp8(gate, up, variant=variant), F.silu(gate) * up),
        (
            ops.rms_norm_quantize_fp8(up, weight, 0.1, variant=variant),
            F.rms_norm(up, [264], weight, 0.1),
        ),
    ]:
        assert found[1].shape == (3, 5, 3)
        torch.testing.assert_close(restored(*found).float(), wanted, rtol=2**-4, atol=2**-13)


def layer(platform, experts=()):
    x = torch.randn(70, 400, device=platform) * torch.logspace(-2, 2, 400, device=platform)
    weight = torch.randn(*experts, 200, 400, device=platform)
    (x, x_scales), (weight, scales) = ops.quantize_fp8(x), ops.quantize_fp8(weight, 128)
    return x, weight, x_scales, scales


@pytest.mark.parametrize("variant", ALL)
def test_a_checkpoints_experts(platform, variant):
    skip_unless_it_runs(platform, variant)
    x, weight, x_scales, scales = layer(platform, [4])
    bias, ends = torch.randn(4, 200, device=platform), [0, 0, 33, 34, 66]
    offs = torch.tensor(ends[1:], dtype=torch.int32, device=platform)
    found = ops.blockwise_scaled_mm(
        x, weight, x_scales, scales, bias, offs, torch.float32, variant=variant
    )
    rows, weights = restored(x, x_scales), restored(weight, scales, 128)
    wanted = torch.cat([rows[ends[e] : ends[e + 1]] @ weights[e].T + bias[e] for e in range(4)])
    assert (found[:66] - wanted).norm() < 1e-3 * wanted.norm()
    assert not found[66:].any()


@pytest.mark.parametrize("variant", ALL)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_scale": torch.ones(3, 200, 4)}, r"weight_scale is Float \[3, 200, 4\]; give"),
        ({"input_scale": torch.ones(70, 4).double()}, r"give Float \[70, 4\]"),
        ({"input": torch.ones(70, 400)}, "give Float8_e4m3fn"),
        ({"offs": None}, r"with offs, \[groups, n, k\]"),
        ({"offs": torch.tensor([9, 3, 70], dtype=torch.int32)}, "out of order or range"),
        ({"offs": torch.tensor([9, 30, 71], dtype=torch.int32)}, "at most 70"),
    ],
)
def test_bad_input_is_named(variant, change, message):
    named = dict(
        zip(["input", "weight", "input_scale", "weight_scale"], layer("cpu", [3]), strict=True)
    )
    named["offs"] = torch.tensor([3, 9, 70], dtype=torch.int32)
    with pytest.raises(ValueError, match=message):
        ops.blockwise_scaled_mm(**named | change, variant=variant)


def test_a_bad_block_is_named():
    with pytest.raises(ValueError, match="give 1 or 128"):
        ops.quantize_fp8(torch.ones(4, 4), 64)
    with pytest.raises(ValueError, match=r"give \[4\]"):
        ops.rms_norm_quantize_fp8(torch.ones(4, 4), torch.ones(3))


@pytest.mark.gpu
def test_bad_ends_on_a_gpu_are_named():
    skip_unless_it_runs("cuda", "optimized")
    done = python("""
import torch, flbench
x, scales = flbench.ops.quantize_fp8(torch.ones(2, 16, 128, device="cuda"))
offs = torch.tensor([9, 3], dtype=torch.int32, device="cuda")
flbench.ops.blockwise_scaled_mm(x[0], x, scales[0], scales[:, :1], None, offs).cpu()
""")
    assert done.returncode != 0
    assert "offs holds 3" in done.stdout
