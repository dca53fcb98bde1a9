# SPDX-License-Identifier: Apache-2.0
"""Launches every GPU kernel on awkward shapes, for compute-sanitizer to watch.

Its arguments choose among the stages at the end. With --dry-run, the launches go to the stand-in
runtime in tests/cards/dry_run.cpp.
"""

import argparse
import itertools
from functools import partial

import recurrences
import torch

import flbench

parser = argparse.ArgumentParser()
parser.add_argument("stages", nargs="*")
parser.add_argument("--dry-run", metavar="LIBRARY")
arguments = parser.parse_args()
DEVICE, BASELINE, OPTIMIZED = "cuda", "baseline", "optimized"
if arguments.dry_run:
    flbench.load_plugin(arguments.dry_run)
    DEVICE, BASELINE, OPTIMIZED = "cpu", "dry_baseline", "dry_optimized"

WIDTHS = [1, 3, 513, 3584, 50257, 393216, *(2**n + d for n in range(3, 18) for d in (0, 1, 8))]


def composed(variant):
    """For an operator that is made of other kernels. A dry run has only its optimized form."""
    return "baseline" if variant == BASELINE else variant


def inputs(dtype):
    def new(*shape):
        return torch.ones(*shape, dtype=dtype, device=DEVICE)

    for width in WIDTHS:
        yield new(3, width), -1
    yield new(3 * 1024 + 1)[1:].view(3, 1024), -1
    yield new(2 * 70001 + 1)[1:].view(2, 70001), -1
    yield new(32, 48).t(), -1
    yield new(6, 1040)[:, :1024], -1
    yield new(6, 2048)[:, ::2], -1
    yield new(6, 1).expand(6, 1024), -1
    for shape in [(3, 5, 2), (2, 1000, 3), (2, 21, 256), (1, 600, 130)]:
        yield new(*shape), 1


def with_gradients(function, *args):
    """The incoming gradient is contiguous, as most are."""
    args = [arg.detach().requires_grad_(arg.is_floating_point()) for arg in args]
    result = function(*args)
    result = result[0] if isinstance(result, tuple) else result
    torch.autograd.grad(result, args[0], torch.ones_like(result))


def over_rows(x, variant):
    rows, width = x.shape
    weight, target = x.new_ones(width + 1)[1:], torch.full((rows,), width - 1, device=DEVICE)
    table = x.new_ones(1, width // 2 * 2)
    ours, named = flbench.ops, {"variant": variant}
    for w in (weight, weight.clone()):
        trained = w.detach().requires_grad_()
        for y in (
            ours.layer_norm(x, (width,), trained, trained, **named),
            ours.rms_norm(x, (width,), trained, **named),
            ours.add_rms_norm(x, x, (width,), trained, **named)[0],
            ours.gated_rms_norm(x, x, trained, **named),
        ):
            torch.autograd.grad(y, trained, x)
    for options in ({}, {"weight": weight, "label_smoothing": 0.1, "reduction": "none"}):
        with_gradients(partial(ours.cross_entropy, **options, **named), x, target)
    with_gradients(partial(ours.rope, cos=table, sin=table, **named), x)
    projection = partial(ours.linear_cross_entropy, variant=composed(variant))
    with_gradients(projection, x.new_ones(rows, 8), x.new_ones(width, 8), target)
    tensors = [[x.contiguous().clone(), weight.clone()] for _ in range(5)]
    steps = [torch.ones((), device=DEVICE)] * 2
    ours.adamw(*tensors, steps, amsgrad=rows % 2 == 0, **named)


def products(m, n, k, dtype, variant):
    ours, named = flbench.ops, {"variant": variant}
    x, weight = (torch.ones(rows, k, dtype=dtype, device=DEVICE) for rows in (m, n))
    bias, ends = weight[:, 0].clone(), torch.tensor([m // 3, m // 3, m], device=DEVICE).int()
    trained = [tensor.clone().requires_grad_() for tensor in (x, weight, bias)]
    y = ours.linear(*trained, **named)
    torch.autograd.grad(y, trained, torch.ones_like(y))
    ours.linear_act(x, weight, bias, **named)
    ours.linear_swiglu(x, weight, weight, **named)
    ours.bmm(x.repeat(2, 1, 1), weight.t().repeat(2, 1, 1), **named)
    ours.grouped_mm(x, weight.repeat(3, 1, 1).mT, ends, **named)
    a, b = (tensor.to(torch.float8_e4m3fn) for tensor in (x, weight))
    scales = torch.ones(m, 1, device=DEVICE), torch.ones(1, n, device=DEVICE)
    ours.scaled_mm(a, b.t(), *scales, bias, dtype, **named)


def attention(width, value_width, dtype, variant):
    ours, named = flbench.ops, {"variant": variant}
    sizes = [(4, width), (2, width), (2, value_width)]
    q, k, v = (torch.ones(333, *size, dtype=dtype, device=DEVICE) for size in sizes)
    ends = torch.tensor([0, 0, 131, 300], device=DEVICE).int()
    with_gradients(partial(ours.varlen_attention, is_causal=True, **named), q, k, v, ends)
    dense = partial(ours.scaled_dot_product_attention, enable_gqa=True, **named)
    heads_first = [tensor.transpose(0, 1) for tensor in (q[:70], k, v)]
    with_gradients(dense, *heads_first)
    with_gradients(partial(dense, dropout_p=0.5), *heads_first, q.new_ones(70, 333))
    padding = q.new_zeros(70, 333)
    padding[:9] = torch.finfo(dtype).min  # the backward takes these queries' softmax again
    with_gradients(dense, *heads_first, padding)
    hides_tiles = torch.arange(333, device=DEVICE) < 100
    with_gradients(partial(dense, attn_mask=hides_tiles), *heads_first)
    sinks = q.new_ones(4)
    with_gradients(lambda *x: dense(*x[:3], softcap=2.0, sinks=x[3]), *heads_first, sinks)
    with_gradients(dense, *(tensor[:, :90] for tensor in heads_first))  # one tile of keys
    # More uneven tiles than a card has SMs.
    many = torch.ones(35, 4, 130, width, dtype=dtype, device=DEVICE)
    with_gradients(partial(dense, is_causal=True), many, many, many)
    # Split-KV: in a cluster, with a second kernel, and with splits shared out by length.
    dense(heads_first[0][:, :3], *heads_first[1:], hides_tiles)
    long = [tensor.repeat(16, 1, 1) for tensor in (k, v)]
    dense(heads_first[0][:, :1], *(tensor.transpose(0, 1) for tensor in long))
    table = torch.arange(332, device=DEVICE).int().view(4, 83)
    caches = (tensor.unflatten(0, (-1, 16)) for tensor in long)
    ours.paged_decode_attention(q[:8].unflatten(0, (4, 2)), *caches, table, 4 * ends, **named)
    pages = torch.arange(8, device=DEVICE).int().view(4, 2).repeat(1, 5)
    caches = (tensor.unflatten(0, (9, 37)) for tensor in (k, v))
    ours.paged_decode_attention(q[:4], *caches, pages, ends, **named)


def linear_attention(width, value_width, dtype, variant):
    ours, ends = flbench.ops, torch.tensor([0, 0, 150, 163], device=DEVICE)
    for rule in recurrences.RULES:
        named = recurrences.operands(rule, (1, 170, 1, width), DEVICE, dtype, value_width, 2, 3)
        settings = recurrences.settings_of(rule) | {"cu_seqlens": ends, "variant": variant}
        if rule == "kda":
            named["A_log"] = torch.zeros(2, device=DEVICE)
            settings |= {"use_gate_in_kernel": True, "use_qk_l2norm_in_kernel": True}
        recurrences.with_gradients(getattr(ours, f"chunk_{rule}"), named, **settings)
        if rule in recurrences.DECODED:
            getattr(ours, f"fused_recurrent_{rule}")(**named, **settings)
    for size in (16, 32, 64):
        ours.solve_tril(named["v"].new_zeros(1, 170, 3, size), ends, variant=variant)
    x, weight = named["r"][:, :, 0], named["r"].new_ones(width, width)
    ours.fused_addcmul_rwkv7(x, x, *[x[:, :1]] * 6, variant=variant)
    ours.channel_mixing_rwkv7(x, x[:, 0], x[:, :1], weight, weight, variant=composed(variant))


def tour_products(dtype, variant):
    small = [(1, 8, 16), (33, 200, 1040), (131, 67, 35), (131, 67, 135), (250, 264, 336)]
    for sizes in [*small, (2048, 2048, 80)]:
        products(*sizes, dtype, variant)


def tour_attention(dtype, variant):
    for widths in [(19, 133), (64, 64), (72, 72), (96, 96), (128, 128), (192, 128), (256, 256)]:
        attention(*widths, dtype, variant)


def tour_linear_attention(dtype, variant):
    wide = [(72, 136), (256, 20)] if variant == OPTIMIZED and dtype != torch.float16 else []
    for widths in [(19, 13), (8, 20), *wide]:
        linear_attention(*widths, dtype, variant)
    if variant == OPTIMIZED:  # long enough to be cut into segments
        named = recurrences.operands("kda", (1, 2600, 1, 24), DEVICE, dtype)
        recurrences.with_gradients(flbench.ops.chunk_kda, named, output_final_state=True)
        named = recurrences.operands("gated_delta_rule", (1, 2600, 1, 72), DEVICE, dtype, 136, 2)
        settings = {"output_final_state": True, "use_qk_l2norm_in_kernel": True}
        recurrences.with_gradients(flbench.ops.chunk_gated_delta_rule, named, **settings)


def tour_experts(dtype, variant):
    for tokens, hidden, width in [(1, 8, 16), (131, 35, 21), (700, 264, 136)]:
        ids = torch.arange(3 * tokens, device=DEVICE).view(-1, 3) % 8
        sizes = [(tokens, hidden), (tokens, 3), (7, 2 * width, hidden), (7, hidden, width)]
        x, *rest = (torch.ones(size, dtype=dtype, device=DEVICE).requires_grad_() for size in sizes)
        y = flbench.ops.moe(x, ids, *rest, variant=composed(variant))
        torch.autograd.grad(y, [x, *rest], torch.ones_like(y))


def tour_convolution(dtype, variant):
    ends = torch.tensor([0, 0, 2, 150, 163], device=DEVICE)
    for channels, width in itertools.product([19, 264], [1, 3, 4]):
        sizes = [(1, 170, channels), (channels, width), (channels,), (4, channels, width)]
        x, weight, bias, state = (torch.ones(size, dtype=dtype, device=DEVICE) for size in sizes)
        convolve = partial(flbench.ops.causal_conv1d, activation="silu", variant=variant)
        with_gradients(convolve, x.view(2, 85, -1), weight)
        packed = {"initial_state": state, "output_final_state": True, "cu_seqlens": ends}
        with_gradients(partial(convolve, **packed), x, weight, bias)
        convolve(x[0, :4, None], weight, initial_state=state, output_final_state=True)


def tour_quantized(dtype, variant):
    ours, named = flbench.ops, {"variant": variant}
    is_fast = (dtype, variant) == (torch.bfloat16, OPTIMIZED)
    for_stream_k = [(3, 17100, 4096), (150, 17100, 2048)] if is_fast else []
    for m, n, k in [
        (1, 8, 32),
        (13, 200, 2080),
        (50, 67, 544),
        (131, 264, 96),
        (1030, 2200, 160),
        *for_stream_k,
    ]:
        x, weight = (torch.ones(rows, k, dtype=dtype, device=DEVICE) for rows in (m, n))
        bias, ends = weight[:, 0].clone(), torch.tensor([m // 3, m // 3, m], device=DEVICE).int()
        for rows in (x, x[:, 1:]):
            ours.rms_norm_quantize_fp8(rows, rows[0], **named)
            ours.swiglu_quantize_fp8(rows, rows, **named)
        a, a_scales = ours.quantize_fp8(x, **named)
        b, b_scales = ours.quantize_fp8(weight.repeat(3, 1, 1), 128, **named)
        ours.blockwise_scaled_mm(a, b[0], a_scales, b_scales[0], bias, None, dtype, **named)
        ours.blockwise_scaled_mm(a, b, a_scales, b_scales, None, ends, dtype, **named)
        for groups in (1, k // 32):
            packed = ours.pack_int4(weight, weight[:, :groups], weight[:, :groups])
            ours.linear_w4a16(x, packed, bias, **named)
        ours.linear_w4a16(x, packed._replace(format="mxfp4", zeros=None), **named)


def tour_latent_attention(dtype, variant):
    lengths = torch.tensor([0, 1, 70, 700], device=DEVICE).int()
    for page, heads in [(64, 5), (24, 72)]:
        table = torch.arange(120, device=DEVICE).int().view(4, 30)
        sizes = [(4, 2, heads, 576), (120, page, 576)]
        query, cache = (torch.ones(size, dtype=dtype, device=DEVICE) for size in sizes)
        flbench.ops.mla_decode_attention(query, cache, table, lengths, variant=variant)
        # One sequence, in so many parts that several lanes merge them.
        long = table.view(1, -1), lengths.new_full((1,), 117 * page)
        flbench.ops.mla_decode_attention(query[:1], cache, *long, variant=variant)


def tour_sampling(dtype, variant):
    for vocabulary in (1, 333, 5000, 50257):
        logits = torch.randn(3, vocabulary, dtype=dtype, device=DEVICE)
        for settings in [(0,), (0.8, 50, 0.9), (1, 0, 0.3), (1, 3000, 1, 0.05)]:
            flbench.ops.sample(logits, *settings, variant=variant)


def tour_rows(dtype, variant):
    ops = torch.ops.flbench
    for x, dim in inputs(dtype):
        for form in ("none", "tanh"):
            y = ops.gelu(x, approximate=form, variant=variant)
            ops.gelu_backward(x, y, approximate=form, variant=variant)
        ops.softmax_backward(x, ops.softmax(x, dim, variant=variant), dim, dtype, variant=variant)
        with_gradients(partial(flbench.ops.log_softmax, dim=dim, variant=variant), x)
        with_gradients(partial(flbench.ops.silu, variant=variant), x)
        for unit in (flbench.ops.swiglu, flbench.ops.geglu):
            with_gradients(partial(unit, variant=variant), x, x)
        # f16 moves as bf16 does, and the baselines treat all widths alike.
        if dim == -1 and dtype != torch.float16 and (variant == OPTIMIZED or x.numel() < 100):
            over_rows(x, variant)
    if (dtype, variant) == (torch.bfloat16, OPTIMIZED):
        # Enough rows that a grid which fills the card goes round again.
        for shape in [
            (9001, 33),
            (1301, 1025),
            (1301, 1536),
            (141, 16385),
            (35, 50257),
            (35, 131072),
        ]:
            over_rows(torch.ones(shape, dtype=dtype, device=DEVICE), variant)


STAGES = {
    "products": tour_products,
    "attention": tour_attention,
    "linear_attention": tour_linear_attention,
    "experts": tour_experts,
    "convolution": tour_convolution,
    "quantized": tour_quantized,
    "latent_attention": tour_latent_attention,
    "sampling": tour_sampling,
    "rows": tour_rows,
}
dtypes = [torch.float32, torch.float16, torch.bfloat16]
for stage, *case in itertools.product(arguments.stages or STAGES, dtypes, [BASELINE, OPTIMIZED]):
    STAGES[stage](*case)
if DEVICE == "cuda":
    torch.cuda.synchronize()
print("ran:", *sorted({count.kernel for count in flbench.kernel_counts() if count.kernel}))
