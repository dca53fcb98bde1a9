# SPDX-License-Identifier: Apache-2.0
"""Where the backing device would choose a fused kernel, flagos chooses the same one."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence

import flbench.flagos
from operator_calls import results_and_gradients

BACKING = flbench.flagos.PLATFORM
pytestmark = pytest.mark.filterwarnings("error:RNN module weights are not part")
on_gpu = lambda *values: pytest.param(*values, marks=pytest.mark.gpu)  # noqa: E731


def ran(word):
    """The backing device's operators, without the route that led to them."""
    names = [row.op for row in flbench.kernel_counts() if word in row.op]
    return sorted(name for name in names if name != "scaled_dot_product_attention")


@pytest.mark.parametrize(
    ("backend", "word", "channels"),
    [
        (SDPBackend.FLASH_ATTENTION, "flash", 64),
        (SDPBackend.FLASH_ATTENTION, "flash", 20),
        on_gpu(SDPBackend.EFFICIENT_ATTENTION, "efficient", 64),
        on_gpu(SDPBackend.CUDNN_ATTENTION, "cudnn", 64),
    ],
)
def test_attention(backend, word, channels):
    qkv = [torch.randn(2, 4, 33, channels).bfloat16().requires_grad_() for _ in range(3)]
    options = (
        {"is_causal": True} if word == "flash" else {"attn_mask": torch.ones(33, 33).tril() > 0}
    )

    def on(device, dtype):
        more = {k: v.to(device) if torch.is_tensor(v) else v for k, v in options.items()}
        call = lambda *x: F.scaled_dot_product_attention(*x, **more)  # noqa: E731
        return [
            y.cpu().double()
            for y in results_and_gradients(call, [x.to(device) for x in qkv], dtype)
        ]

    with sdpa_kernel(backend):
        ours = on("flagos", torch.bfloat16)
    forward, backward = ran("attention")
    assert word in forward
    assert backward == forward + "_backward"
    assert not ran("bmm")
    torch.testing.assert_close(ours, on("cpu", torch.float64), atol=0.15, rtol=0.03)


@pytest.mark.parametrize(
    "route", [nullcontext, partial(flbench.route, "stock")], ids=["auto", "stock"]
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_attention_is_the_backing_devices_unless_ours_is_faster(dtype, mode, route):
    q, kv = torch.randn(2, 4, 16, 32).to(dtype), torch.randn(2, 2, 16, 32).to(dtype)
    with mode(), route():
        ours, on_backing = (
            F.scaled_dot_product_attention(q.to(d), kv.to(d), kv.to(d), enable_gqa=True).cpu()
            for d in ("flagos", BACKING)
        )
    torch.testing.assert_close(ours, on_backing)
    is_hopper = BACKING == "cuda" and torch.cuda.get_device_capability() == (9, 0)
    variants = {row.variant for row in flbench.kernel_counts() if "attention" in row.op}
    if is_hopper and dtype == torch.bfloat16 and route is nullcontext:
        assert variants == {"optimized"}
    else:
        assert variants == {"stock"}
        assert ran("attention") or (BACKING, dtype) == ("cuda", torch.float32)


@pytest.mark.parametrize("variant", ["baseline", "optimized"])
def test_attention_follows_its_route(variant):
    qkv = [torch.randn(2, 4, 33, 16).requires_grad_() for _ in range(3)]
    call = partial(F.scaled_dot_product_attention, is_causal=True)
    with flbench.route(variant):
        ours = results_and_gradients(call, [x.to("flagos") for x in qkv])
    rows = [row for row in flbench.kernel_counts() if "attention" in row.op]
    assert sorted((row.op, row.variant) for row in rows) == [
        ("scaled_dot_product_attention", variant),
        ("scaled_dot_product_attention_backward", variant),
    ]
    torch.testing.assert_close([y.cpu() for y in ours], list(results_and_gradients(call, qkv)))


def test_attentions_dropout_follows_the_seed():
    def dropped(device, seed):
        torch.manual_seed(seed)
        x = torch.ones(1, 2, 16, 8, device=device)
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5).cpu()

    assert torch.equal(dropped("flagos", 1), dropped(BACKING, 1))
    with flbench.route("optimized"):
        assert torch.equal(dropped("flagos", 1), dropped("flagos", 1))
        assert not torch.equal(dropped("flagos", 1), dropped("flagos", 2))


def outputs_and_gradients(module, device, call):
    module = copy.deepcopy(module).to(device)
    output = call(module, device)
    output.square().sum().backward()
    return [
        y.detach().cpu()
        for y in (output, *(p.grad for p in module.parameters()), *module.buffers())
    ]


def assert_as_on_cpu(module, call):
    ours, expected = (outputs_and_gradients(module, device, call) for device in ("flagos", "cpu"))
    torch.testing.assert_close(ours, expected, atol=2e-4, rtol=2e-4)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (nn.LSTM, {}),
        (nn.LSTM, {"proj_size": 3, "bias": False}),
        (nn.GRU, {"bidirectional": True}),
        (nn.RNN, {}),
        (nn.RNN, {"nonlinearity": "relu"}),
    ],
)
def test_rnn(kind, options, packed):
    x = torch.randn(3, 5, 4)

    def call(rnn, device):
        source = pack_padded_sequence(x.to(device), [5, 3, 2], True) if packed else x.to(device)
        return rnn(source)[0].data if packed else rnn(source)[0]

    assert_as_on_cpu(kind(4, 6, 2, batch_first=True, **options), call)
    if BACKING != "cpu":
        assert {"aten::_cudnn_rnn", "aten::_cudnn_rnn_backward"} <= set(ran("rnn"))
    elif kind is nn.LSTM and not options and not packed:
        assert ran("rnn") == ["aten::mkldnn_rnn_layer", "aten::mkldnn_rnn_layer_backward"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.gpu
def test_rnn_under_autocast(dtype):
    rnn, x = nn.GRU(4, 6, 2), torch.randn(3, 5, 4)
    with torch.no_grad(), torch.autocast(BACKING, dtype):
        on_backing = rnn.to(BACKING)(x.to(BACKING))[0]
    with torch.autocast("flagos", dtype):
        ours = rnn.to("flagos")(x.to("flagos"))[0]
    torch.testing.assert_close(ours.cpu(), on_backing.cpu())
    ours.sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in rnn.parameters())


def test_rnn_dropout_is_seeded_as_the_on_backing():
    rnn, x = nn.LSTM(4, 6, 2, dropout=0.5), torch.randn(3, 5, 4)

    def two_calls(device):
        torch.manual_seed(1)
        return [rnn.to(device)(x.to(device))[0].cpu() for _ in range(2)]

    ours, on_backing, again = (two_calls(device) for device in ("flagos", BACKING, "flagos"))
    torch.testing.assert_close([ours, again], [on_backing, on_backing])
    assert not torch.equal(*ours)
    again[0].sum().backward()
    assert all(p.grad.abs().sum() > 0 for p in rnn.parameters())


@pytest.mark.parametrize("kind", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
@pytest.mark.parametrize("bias", [False, True])
def test_cell(kind, bias):
    x = torch.randn(3, 4)

    def call(cell, device):
        state = cell(x.to(device), cell(x.to(device)))
        return torch.cat(state) if kind is nn.LSTMCell else state

    assert_as_on_cpu(kind(4, 6, bias), call)


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_convolution_and_batch_norm(layout):
    x = torch.randn(4, 3, 8, 8).contiguous(memory_format=layout)
    net = nn.Sequential(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.Tanh())
    assert_as_on_cpu(net, lambda module, device: module(x.to(device)) / 8)
    library = "native" if BACKING == "cpu" else "cudnn"
    assert ran("batch_norm") == [
        f"aten::{library}_batch_norm",
        f"aten::{library}_batch_norm_backward",
    ]
    with pytest.raises(RuntimeError, match="should contain 3 elements"):
        net[1].to("flagos")(x.to("flagos"))


@torch.no_grad()
def test_encoder_with_padding_needs_no_nested_tensor():
    encoder = nn.TransformerEncoder(
        nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2
    ).eval()
    x, padding = torch.randn(2, 5, 16), torch.arange(5) >= torch.tensor([[5], [3]])
    expected = encoder(x, src_key_padding_mask=padding)
    ours = encoder.to("flagos")(x.to("flagos"), src_key_padding_mask=padding.to("flagos"))
    torch.testing.assert_close(ours.cpu()[~padding], expected[~padding], atol=1e-4, rtol=1e-4)
