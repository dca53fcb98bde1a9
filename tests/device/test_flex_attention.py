# SPDX-License-Identifier: Apache-2.0
"""flex_attention on flagos, against attention written out on the CPU."""

import pytest
import torch
from torch.nn.attention.flex_attention import AuxRequest, create_block_mask, flex_attention

import flbench.flagos  # noqa: F401

pytestmark = [
    pytest.mark.usefixtures("may_decline"),
    pytest.mark.filterwarnings("ignore:flex_attention called without torch.compile"),
]

HEADS, TOKENS, WIDTH, WINDOW = 2, 160, 32, 40
CLOSE = {"atol": 1e-4, "rtol": 1e-3, "check_device": False}


@pytest.fixture(params=["eager", "compiled"])
def attend(request):
    """With a window, and with ALiBi slopes that the score function captures."""
    torch.compiler.reset()
    function = flex_attention if request.param == "eager" else torch.compile(flex_attention)
    slopes = torch.tensor([0.5, 0.25], device="flagos")

    def biased(score, batch, head, query, key):
        return score + slopes[head] * (key - query)

    def is_seen(batch, head, query, key):
        return (key <= query) & (query - key < WINDOW)

    mask = create_block_mask(is_seen, None, None, TOKENS, TOKENS, device="flagos")
    return lambda *operands, **options: function(*operands, biased, mask, **options)


def written_out(q, k, v):
    ahead = torch.arange(TOKENS) - torch.arange(TOKENS)[:, None]
    scores = q @ k.mT / WIDTH**0.5 + torch.tensor([0.5, 0.25]).view(2, 1, 1) * ahead
    scores = scores.masked_fill((ahead > 0) | (ahead <= -WINDOW), -torch.inf)
    return scores.softmax(-1) @ v, scores.logsumexp(-1)


def operands(**options):
    on_cpu = [torch.randn(1, HEADS, TOKENS, WIDTH, **options) for _ in range(3)]
    return on_cpu, [x.detach().to("flagos").requires_grad_(x.requires_grad) for x in on_cpu]


def test_inference(attend):
    on_cpu, on_flagos = operands()
    out = attend(*on_flagos)
    assert out.device.type == "flagos"
    torch.testing.assert_close(out, written_out(*on_cpu)[0], **CLOSE)


def test_training_with_the_log_sum_exp(attend):
    on_cpu, on_flagos = operands(requires_grad=True)
    out, statistics = attend(*on_flagos, return_aux=AuxRequest(lse=True))
    results = []
    for leaves, (y, lse) in [(on_flagos, (out, statistics.lse)), (on_cpu, written_out(*on_cpu))]:
        results.append([y, lse, *torch.autograd.grad(y.square().sum() + lse.sum(), leaves)])
    torch.testing.assert_close(*results, **CLOSE)


def test_autocast(attend):
    on_cpu, on_flagos = operands(requires_grad=True)
    with torch.autocast("flagos", torch.bfloat16):
        out = attend(*on_flagos)
        out.float().sum().backward()
    expected = written_out(*on_cpu)[0]
    expected.sum().backward()
    assert out.dtype == torch.bfloat16
    found = [out.float().cpu(), on_flagos[2].grad.cpu()]
    torch.testing.assert_close(found, [expected, on_cpu[2].grad], atol=0.05, rtol=0.05)
