# SPDX-License-Identifier: Apache-2.0
"""What worked on a model before flbench.accelerate works after it, and computes the same."""

import copy
import functools
import inspect
import io
import pickle
import sys
from types import MethodType

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._pytree import tree_map
from transformers.loss import loss_utils
from transformers.models.llama import modeling_llama

import flbench
from helpers import execute
from small_models import loss_and_gradients, small_model, some_tokens

pytestmark = pytest.mark.usefixtures("fresh_seed_and_counts")


def accelerated(model):
    return flbench.accelerate(copy.deepcopy(model), quiet=True)


def agree(plain, fast, **inputs):
    got, wanted = loss_and_gradients(fast, **inputs), loss_and_gradients(plain, **inputs)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-5)


def layers():
    norms = [nn.Linear(8, 8), nn.LayerNorm(8), nn.GELU(), nn.RMSNorm(8), nn.SiLU()]
    return nn.Sequential(*norms, nn.Softmax(-1), nn.LogSoftmax(-1))


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_a_copy_of_a_prepared_model_is_independent(kind):
    from accelerate import Accelerator

    plain, inputs = small_model(kind), some_tokens("cpu")
    prepared = Accelerator(mixed_precision="bf16", cpu=True).prepare(accelerated(plain))
    assert inspect.signature(prepared.forward) == inspect.signature(plain.forward)
    frozen = copy.deepcopy(prepared)
    before = frozen(**inputs)
    for parameter in prepared.parameters():
        nn.init.zeros_(parameter)
    assert frozen(**inputs).loss == before.loss != prepared(**inputs).loss
    assert flbench.replacements(frozen) == flbench.replacements(prepared)
    assert before[1] is None


def test_forwards_are_methods_of_their_own_module():
    fast = accelerated(layers())
    nn.utils.parametrize.register_parametrization(fast[3], "weight", nn.Identity())
    for model in (fast, copy.deepcopy(fast)):
        assert all(inspect.ismethod(m.forward) and m.forward.__self__ is m for m in model)
    replica = fast[1]._replicate_for_data_parallel()
    assert replica.forward.__self__ is replica
    assert flbench.replacements(replica) == {"": "layer_norm"}


def test_a_swap_that_was_deleted_stays_so_in_a_pickle():
    fast = accelerated(layers())
    del fast[1].forward
    assert flbench.replacements(pickle.loads(pickle.dumps(fast))) == flbench.replacements(fast)
    assert "1" not in flbench.replacements(fast)


def doubled(function):
    @functools.wraps(function)
    def patch(*args, **kwargs):
        return tree_map(lambda x: 2 * x, function(*args, **kwargs))

    return patch


PATCHES = [
    ("gpt2", nn.LayerNorm, "forward"),
    ("gpt2", F, "layer_norm"),
    ("gpt2", nn.Linear, "forward"),
    ("llama", F, "linear"),
    ("llama", F, "silu"),
    ("llama", F, "cross_entropy"),
    ("llama", loss_utils, "fixed_cross_entropy"),
    ("llama", modeling_llama, "apply_rotary_pos_emb"),
    ("llama", modeling_llama, "rotate_half"),
    ("llama", modeling_llama, "eager_attention_forward"),
    ("llama", modeling_llama.LlamaRMSNorm, "forward"),
    ("llama", modeling_llama.LlamaMLP, "forward"),
    ("llama", modeling_llama.LlamaDecoderLayer, "forward"),
]


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(("kind", "owner", "name"), PATCHES, ids=[p[2] for p in PATCHES])
def test_a_patch_keeps_its_effect(kind, owner, name, when, monkeypatch):
    plain, inputs = small_model(kind), some_tokens("cpu")
    plain.set_attn_implementation("eager")
    fast = accelerated(plain)
    unpatched = fast(**inputs).loss
    monkeypatch.setattr(owner, name, doubled(getattr(owner, name)))
    fast = accelerated(plain) if when == "before" else fast
    agree(plain, fast, **inputs)
    assert not torch.allclose(fast(**inputs).loss, unpatched)


@pytest.mark.parametrize("place", ["model", "class", "table"])
def test_another_loss_function_is_used(place, monkeypatch):
    plain, loss = small_model("llama"), doubled(loss_utils.ForCausalLMLoss)
    if place == "model":
        plain.loss_function = loss
    elif place == "class":
        monkeypatch.setattr(type(plain), "loss_function", staticmethod(loss))
    else:
        monkeypatch.setitem(loss_utils.LOSS_MAPPING, "ForCausalLM", loss)
    agree(plain, accelerated(plain), **some_tokens("cpu"))


def test_a_global_hook_sees_every_module():
    plain, inputs, seen = small_model("llama"), some_tokens("cpu"), []
    fast = accelerated(plain)

    def hook(module, args, output):
        seen.append(type(module))
        return output * 1.1 if torch.is_tensor(output) and output.dim() == 3 else None

    with nn.modules.module.register_module_forward_hook(hook):
        agree(plain, fast, **inputs)
    assert seen[: len(seen) // 2] == seen[len(seen) // 2 :]


@pytest.mark.parametrize("place", ["class", "instance"])
def test_another_librarys_fused_loss_is_left_alone(place, monkeypatch, capsys):
    """As Liger patches a model: the new forward reads the head's weight, and never calls it."""

    def fused(self, input_ids, labels, **more):
        hidden = self.model(input_ids, **more).last_hidden_state
        loss = F.cross_entropy(F.linear(hidden, self.lm_head.weight).mT, labels)
        return modeling_llama.CausalLMOutputWithPast(loss=loss)

    plain = small_model("llama")
    if place == "class":
        monkeypatch.setattr(type(plain), "forward", fused)
    else:
        plain.forward = MethodType(fused, plain)
    agree(plain, flbench.accelerate(copy.deepcopy(plain)), **some_tokens("cpu"))
    assert "already replaced: the model itself" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["gpt2", "llama"])
def test_positions_in_the_output_never_shift(kind):
    plain, tokens = small_model(kind), some_tokens("cpu")["input_ids"]
    wanted = plain(tokens, labels=tokens, use_cache=True, output_hidden_states=True)
    found = accelerated(plain)(tokens, labels=tokens, use_cache=True, output_hidden_states=True)
    rebuilt = [type(found)(dict(found)), tree_map(lambda x: x, found), copy.copy(found)]
    for output in (found, *rebuilt):
        assert isinstance(output, type(wanted))
        assert list(output) == list(wanted)
        assert output.logits is output[1] is None
        assert type(output[2]) is type(wanted[2])
    with torch.no_grad():
        output = accelerated(plain)(tokens, labels=tokens, use_cache=False)
    assert pickle.loads(pickle.dumps(output)).to_tuple() == (output.loss, None)


def jagged(model, x):
    nested = torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged)
    return model[:6](nested).values()


def strided_nested(model, x):
    with torch.no_grad():
        return model[:3](torch.nested.nested_tensor([x[:2], x[2:]])).to_padded_tensor(0)


def saved_and_loaded(program):
    file = io.BytesIO()
    torch.jit.save(program, file)
    file.seek(0)
    loaded = torch.jit.load(file)
    assert "flbench::" not in str(loaded.inlined_graph)
    return loaded


def exported(model, x):
    program = torch.export.export(model, (x,))
    assert "ops.flbench" not in program.graph_module.code
    return program.module()(x)


def changed_in_place(model, x):
    hidden = copy.deepcopy(model[0]).bfloat16()(x.bfloat16())
    weights = copy.deepcopy(model[3]).bfloat16()
    hidden += weights(hidden)
    return torch.autograd.grad(hidden.sum(), weights.weight)[0].float().round(decimals=0)


USES = {
    "jagged": jagged,
    "strided_nested": strided_nested,
    "jvp": lambda model, x: torch.func.jvp(model, (x,), (x,)),
    "vmap": lambda model, x: torch.func.vmap(model)(x),
    "hessian": lambda model, x: torch.func.hessian(model)(x[0]),
    "script": lambda model, x: saved_and_loaded(torch.jit.script(model))(x),
    "trace": lambda model, x: saved_and_loaded(torch.jit.trace(model, x))(x),
    "fx": lambda model, x: torch.fx.symbolic_trace(model)(x),
    "export": exported,
    "meta": lambda model, x: copy.deepcopy(model).to("meta")(x.to("meta")).shape,
    "changed_in_place": changed_in_place,
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("use", USES)
def test_torch_modules_still_take(use):
    if use in ("script", "trace") and not hasattr(torch.jit, use):
        pytest.skip("this PyTorch has no TorchScript")
    plain, x = layers(), torch.randn(5, 8)
    fast = accelerated(plain)
    torch.testing.assert_close(USES[use](fast, x), USES[use](plain, x))
    flbench.reset_kernel_counts()
    fast(x)
    assert len(flbench.kernel_counts()) == 6


def test_logits_may_change_after_the_loss():
    def gradient(loss_function):
        logits = leaf * 1
        loss = loss_function(logits, torch.arange(5))
        logits.zero_()
        return torch.autograd.grad(loss, leaf)

    leaf, plain = torch.randn(5, 8, requires_grad=True), nn.CrossEntropyLoss()
    torch.testing.assert_close(gradient(accelerated(plain)), gradient(plain))


def test_dtensors():
    code = """
import copy, torch, flbench
from torch import nn
from torch.distributed.tensor import Shard, distribute_module, distribute_tensor, init_device_mesh
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
mesh = init_device_mesh("cpu", (1,))
plain = nn.Sequential(nn.LayerNorm(8), nn.GELU(), nn.RMSNorm(8), nn.SiLU(), nn.Softmax(-1))
fast = distribute_module(flbench.accelerate(copy.deepcopy(plain)), mesh)
x = torch.randn(4, 8)
y = fast(distribute_tensor(x, mesh, [Shard(0)])).full_tensor()
torch.testing.assert_close(y, plain(x))
for output in (y, plain(x)):
    output.square().sum().backward()
torch.testing.assert_close(fast[0].weight.grad.full_tensor(), plain[0].weight.grad)
"""
    done = execute(sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
