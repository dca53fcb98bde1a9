# SPDX-License-Identifier: Apache-2.0
"""flbench.accelerate keeps a model's losses, gradients and state."""

import copy
import inspect
import pickle

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import flbench
from small_models import OPERATORS, loss_and_gradients, optional_in_f32, small_model, some_tokens

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def pair(kind, device="cpu", dtype=torch.float32, **options):
    plain = small_model(kind).to(device, dtype)
    return plain, flbench.accelerate(copy.deepcopy(plain), quiet=True, **options)


def ran():
    return {c.op.removesuffix("_backward") for c in flbench.kernel_counts() if c.kernel} - {"scale"}


def agree(plain, fast, **inputs):
    got, wanted = loss_and_gradients(fast, **inputs), loss_and_gradients(plain, **inputs)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("kind", OPERATORS)
def test_losses_and_gradients(platform, kind):
    plain, fast = pair(kind, platform)
    agree(plain, fast, **some_tokens(platform))
    assert ran() | optional_in_f32(platform) == OPERATORS[kind]
    assert set(flbench.replacements(fast).values()) >= OPERATORS[kind] - {
        "scaled_dot_product_attention"
    }
    assert flbench.replacements(plain) == {}
    torch.testing.assert_close(fast.state_dict(), plain.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", OPERATORS)
@pytest.mark.parametrize("precision", ["bf16", "autocast"])
def test_bf16_is_as_close_to_f32_as_before(platform, kind, precision):
    plain, fast = pair(kind, platform, torch.bfloat16 if precision == "bf16" else torch.float32)
    inputs = some_tokens(platform)
    exact = loss_and_gradients(copy.deepcopy(plain).float(), **inputs)

    def error(model):
        with torch.autocast(platform, torch.bfloat16, enabled=precision == "autocast"):
            found = loss_and_gradients(model, **inputs)
        assert found["loss"].dtype == torch.float32
        return sum((found[name] - exact[name]).square().sum() for name in exact).sqrt()

    assert error(fast) <= 1.5 * error(plain)
    if platform == "cpu" or torch.cuda.get_device_capability() == (9, 0):
        assert "scaled_dot_product_attention" in ran()


@pytest.mark.parametrize("kind", ["gpt2", "qwen3"])
def test_what_a_trainer_passes(kind):
    plain, fast = pair(kind)
    assert list(inspect.signature(fast.forward).parameters) == list(
        inspect.signature(plain.forward).parameters
    )
    for model in (plain, fast):
        model.gradient_checkpointing_enable()
    agree(plain, fast, **some_tokens("cpu"), num_items_in_batch=torch.tensor(50))


@pytest.mark.parametrize("kind", ["gpt2", "qwen3"])
def test_logits_are_there_unless_it_trains_on_labels(kind):
    plain, fast = pair(kind)
    inputs = some_tokens("cpu")
    wanted = plain(**inputs).logits
    assert fast(**inputs).logits is None
    torch.testing.assert_close(fast(**{**inputs, "labels": None}).logits, wanted)
    torch.testing.assert_close(fast(**inputs, return_dict=False)[1], wanted)
    torch.testing.assert_close(fast.eval()(**inputs).logits, wanted)
    flbench.accelerate(fast.train(), keep_logits=True, quiet=True)
    torch.testing.assert_close(fast(**inputs).logits, wanted)


@pytest.mark.parametrize("kind", OPERATORS)
def test_generation_with_a_cache(platform, kind):
    prompt = some_tokens(platform)["input_ids"][:, :5]
    options = {"max_new_tokens": 6, "do_sample": False, "pad_token_id": 0}
    assert torch.equal(*(m.eval().generate(prompt, **options) for m in pair(kind, platform)))


def test_copies_are_independent_and_checkpoints_load_without_flbench(tmp_path):
    plain, fast = pair("qwen3")
    copies = [copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))]
    fast.save_pretrained(tmp_path)
    for parameter in fast.parameters():
        nn.init.zeros_(parameter)
    for other in copies:
        assert flbench.replacements(other) == flbench.replacements(fast)
    for other in (*copies, type(plain).from_pretrained(tmp_path).train()):
        agree(plain, other, **some_tokens("cpu"))


def test_hooks_still_fire():
    plain, fast = pair("llama")
    for model in (plain, fast):
        layer = model.model.layers[0]
        for module in (model.lm_head, layer.post_attention_layernorm, layer.mlp.act_fn):
            module.register_forward_hook(lambda module, args, output: output * 2)
    agree(plain, fast, **some_tokens("cpu"))


def test_it_can_still_be_compiled():
    plain, fast = pair("llama")
    inputs = some_tokens("cpu")
    loss = torch.compile(fast, backend="aot_eager")(**inputs).loss
    torch.testing.assert_close(loss, plain(**inputs).loss)


def test_torch_modules(platform, capsys):
    class Doubled(nn.GELU):
        def forward(self, x):
            return 2 * super().forward(x)

    layers = [nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU("tanh"), nn.RMSNorm(8), nn.SiLU()]
    layers += [Doubled(), nn.SiLU(inplace=True), nn.Softmax(0), nn.LogSoftmax(-1), nn.GELU()]
    plain = nn.ModuleList([nn.Sequential(*layers), nn.CrossEntropyLoss(label_smoothing=0.1)])
    fast = copy.deepcopy(plain.to(platform))
    fast[0][-1].forward = theirs = torch.nn.functional.gelu
    assert flbench.accelerate(fast) is fast
    said = capsys.readouterr().err
    assert "layer_norm in 1 LayerNorm, gelu in 1 GELU" in said
    assert "already replaced: 0.9" in said
    assert fast[0][-1].forward is theirs

    x, target = torch.randn(5, 8, device=platform), torch.arange(5, device=platform)
    found = [
        torch.autograd.grad(m[1](m[0](x), target), list(m.parameters())) for m in (plain, fast)
    ]
    torch.testing.assert_close(*found)
    assert ran() == set(flbench.replacements(fast).values())
    assert len(ran()) == 7


def test_nothing_to_do_and_bad_input(capsys):
    flbench.accelerate(nn.Linear(2, 2))
    assert "found nothing to replace" in capsys.readouterr().err
    with pytest.raises(TypeError, match=r"give a torch\.nn\.Module"):
        flbench.accelerate("gpt2")


@pytest.mark.parametrize("is_checkpointed", [False, True])
def test_a_large_activation_is_recomputed_but_no_gemm_is(platform, monkeypatch, is_checkpointed):
    class Gemms(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            self.count += op is torch.ops.aten.mm.default
            return op(*args, **kwargs or {})

    def step(model):
        flbench.reset_kernel_counts()
        with Gemms() as gemms:
            model(**some_tokens(platform)).loss.backward()
        return sum(c.calls for c in flbench.kernel_counts() if c.op == "swiglu"), gemms.count

    plain, fast = pair("llama", platform)
    if is_checkpointed:
        fast.gradient_checkpointing_enable()
    calls, gemm_count = step(fast)
    monkeypatch.setattr("flbench._accelerate.mlps.RECOMPUTED_ELEMENTS", 1)
    # A checkpointed layer's second run then stops before the activation.
    assert step(fast) == (2 * plain.config.num_hidden_layers, gemm_count)
    assert calls == (1 + is_checkpointed) * plain.config.num_hidden_layers


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_checkpointing_keeps_as_little_as_eager(platform, family):
    def kept_bytes(model):
        saved = []
        model.gradient_checkpointing_enable()
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            model.model(some_tokens(platform)["input_ids"], use_cache=False)
        return sum(tensor.nbytes for tensor in saved)

    plain, fast = pair(family, platform)
    assert 0 < kept_bytes(fast) <= kept_bytes(plain)
    fast.zero_grad()
    agree(plain, fast, **some_tokens(platform))
