# SPDX-License-Identifier: Apache-2.0
"""flbench.accelerate on the families that transformers has, and on modules that only look usual."""

import copy
import inspect
import re
import sys
from collections import Counter
from contextlib import suppress
from unittest.mock import patch

import pytest
import torch
import torch.nn.functional as F
from every_model import FAMILIES, build
from torch import nn
from transformers.models.qwen3_next import modeling_qwen3_next

import flbench
from helpers import ROOT, execute
from small_models import loss_and_gradients, optional_in_f32, some_tokens

pytestmark = [
    pytest.mark.usefixtures("fresh_seed_and_counts", "may_decline"),
    pytest.mark.filterwarnings("ignore"),
]

ATTENTION, LOSS = "scaled_dot_product_attention", "linear_cross_entropy"
USUAL = {"rms_norm", "rope", ATTENTION}
EXPECTED = {
    "mistral": {*USUAL, "add_rms_norm", "swiglu", LOSS},
    "gemma2": {*USUAL, "geglu"},
    "gemma3_text": {*USUAL, "geglu", LOSS},
    "phi3": {*USUAL, "swiglu", LOSS},
    "granite": {*USUAL, "swiglu", LOSS},
    "gpt_oss": {*USUAL, "add_rms_norm", LOSS},
    "qwen3_moe": {*USUAL, "moe", LOSS},
    "qwen3_next": {
        *USUAL,
        "moe",
        "chunk_gated_delta_rule",
        "gated_rms_norm",
        "causal_conv1d",
        LOSS,
    },
}


def inputs_on(device):
    inputs = some_tokens(device)
    del inputs["position_ids"]
    return inputs | {"use_cache": False}


def trained(model, inputs):
    torch.manual_seed(1)  # some routers add noise
    return loss_and_gradients(model, **inputs)


def assert_alike(found, wanted):
    """Each gradient against its own largest element, or a thousandth of the model's."""
    assert {name for name in found if found[name] is None} == {
        n for n in wanted if wanted[n] is None
    }
    torch.testing.assert_close(found.pop("loss"), wanted["loss"], rtol=1e-5, atol=0)
    sizes = {name: wanted[name].abs().max() for name in found if wanted[name] is not None}
    for name, size in sizes.items():
        error = (found[name] - wanted[name]).abs().max()
        assert error <= 1e-3 * (size + 1e-3 * max(sizes.values())), name


def ran():
    return {re.sub("_(training|backward)$", "", count.op) for count in flbench.kernel_counts()}


@pytest.fixture
def without_fla(monkeypatch):
    """Where FLA is installed, transformers calls it, and its f32 is only as precise as TF32."""
    for name in ("torch_chunk_gated_delta_rule", "torch_recurrent_gated_delta_rule"):
        monkeypatch.setattr(
            modeling_qwen3_next, name, inspect.unwrap(getattr(modeling_qwen3_next, name))
        )


@pytest.mark.usefixtures("without_fla")
@pytest.mark.parametrize("family", EXPECTED)
def test_current_families(platform, family):
    plain, inputs = build(family).to(platform), inputs_on(platform)
    fast = flbench.accelerate(copy.deepcopy(plain), quiet=True)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_alike(trained(fast, inputs), trained(plain, inputs))
        assert ran() >= EXPECTED[family] - optional_in_f32(platform)
        prompt = {name: inputs[name][:, :11].flip(1) for name in ("input_ids", "attention_mask")}
        plain.config.output_router_logits = fast.config.output_router_logits = False
        options = {"max_new_tokens": 5, "do_sample": False}
        assert torch.equal(*(m.eval().generate(**prompt, **options) for m in (plain, fast)))


@pytest.mark.slow
def test_every_family_checkpoints_as_in_eager():
    def step(model, inputs):
        runs = Counter()
        linears = [m for m in model.modules() if isinstance(m, nn.Linear)]
        # A hook would turn off what is being tested, so the layers' own forwards are counted.
        with patch.object(nn.Linear, "forward", autospec=True, side_effect=nn.Linear.forward) as f:
            found = trained(model, inputs)
        runs.update(linears.index(c.args[0]) for c in f.call_args_list if c.args[0] in linears)
        return found, {number for number, count in runs.items() if count > 1}

    checked = 0
    for family in FAMILIES:
        torch.manual_seed(0)
        inputs, wanted = inputs_on("cpu"), None
        with suppress(Exception):
            plain = build(family)
            fast = copy.deepcopy(plain)
            plain.gradient_checkpointing_enable()
            wanted, recomputed = step(plain, inputs)
        if wanted is None:
            continue
        try:
            # In the Trainer's order, in which the layers already have their swaps.
            flbench.accelerate(fast, quiet=True).gradient_checkpointing_enable()
            assert_alike(trained(fast, inputs), wanted)
            assert step(fast, inputs)[1] >= recomputed
        except Exception as error:
            error.add_note(f"in {family}")
            raise
        checked += bool(recomputed)
    assert checked > 100


@pytest.mark.slow
def test_every_family_and_the_manuals_counts():
    counts, built = Counter(), 0
    for family in FAMILIES:
        torch.manual_seed(0)
        inputs, wanted = inputs_on("cpu"), None
        with suppress(Exception):
            plain = build(family)
            fast, wanted = copy.deepcopy(plain), trained(plain, inputs)
        if wanted is None:
            continue
        flbench.reset_kernel_counts()
        try:
            assert_alike(trained(flbench.accelerate(fast, quiet=True), inputs), wanted)
        except Exception as error:
            error.add_note(f"in {family}")
            raise
        counts.update(ran())
        built += 1
    manual = (ROOT / "docs/accelerate.md").read_text()
    stated = re.findall(r"^\| `(\w+)` \|.*\| (\d+) \|$", manual, re.MULTILINE)
    assert len(stated) > 10
    assert {op: int(count) for op, count in stated} == {op: counts[op] for op, _ in stated}
    assert f"{built} of its {len(FAMILIES)}" in manual


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "gemma2"])
def test_transformers_own_interfaces(platform, family):
    def outcome(implementation):
        torch.manual_seed(0)
        experts = {} if family == "gemma2" else {"experts_implementation": implementation}
        model = build(family, attn_implementation=implementation, **experts).to(platform)
        return trained(model, inputs_on(platform))

    assert_alike(outcome("flbench"), outcome("eager"))
    interfaces = {ATTENTION, "moe"} - optional_in_f32(platform)
    assert ran() & interfaces == EXPECTED[family] & interfaces


def test_the_interfaces_need_no_order_of_imports():
    code = """
import sys, flbench
assert "transformers" not in sys.modules
import transformers.modeling_utils as modeling
assert "flbench" in modeling.ALL_ATTENTION_FUNCTIONS and "flbench" in modeling.ALL_EXPERTS_FUNCTIONS
"""
    done = execute(sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr


def test_ignored_labels_never_reach_the_head(monkeypatch):
    fast, inputs, rows = flbench.accelerate(build("mistral"), quiet=True), inputs_on("cpu"), []
    own = flbench.ops.linear_cross_entropy
    monkeypatch.setattr(
        flbench.ops, LOSS, lambda x, *args, **kwargs: rows.append(len(x)) or own(x, *args, **kwargs)
    )
    fast(**inputs)
    assert rows == [(inputs["labels"][:, 1:] != -100).sum()]


@pytest.mark.parametrize(
    ("use", "lengths"),
    [
        ("usual", [17, 9, 14]),
        ("checkpointed", [17, 9, 14]),
        ("a label in the padding", [17, 12, 14]),
        ("a gap", [17, 9, 14]),
        ("hidden states", [17, 17, 17]),
        ("a hook", [17, 17, 17]),
    ],
)
def test_padded_queries_see_no_key_unless_they_matter(platform, monkeypatch, use, lengths):
    plain, inputs, seeing = build("gpt_neox"), inputs_on(platform), []
    plain.to(platform)
    if use == "checkpointed":
        plain.gradient_checkpointing_enable()
    inputs["labels"][1, 12] = 5 if use == "a label in the padding" else -100
    if use == "a gap":
        inputs["attention_mask"][1, 3:6], inputs["labels"][1, 3:8] = 0, -100
    inputs["output_hidden_states"] = use == "hidden states"
    fast, own = (
        flbench.accelerate(copy.deepcopy(plain), quiet=True),
        getattr(flbench.ops, ATTENTION),
    )
    if use == "a hook":
        fast.base_model.layers[0].register_forward_hook(lambda *_: None)

    def attend(q, k, v, mask, *args, **kwargs):
        seeing.append(mask.any(3).sum((1, 2)).tolist())
        return own(q, k, v, mask, *args, **kwargs)

    monkeypatch.setattr(flbench.ops, ATTENTION, attend)
    assert_alike(trained(fast, inputs), trained(plain, inputs))
    assert seeing
    assert all(each == lengths for each in seeing)


class Norm(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.gain, self.formula, self.tiny = None, formula, 1e-5
        self.weight = nn.Parameter(torch.randn(8))

    def forward(self, x):
        return self.formula(self, x, x * (x.pow(2).mean(-1, keepdim=True) + self.tiny).rsqrt())


class Mlp(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.a, self.b, self.c = nn.Linear(8, 12), nn.Linear(8, 12), nn.Linear(12, 8)
        self.formula = formula

    def forward(self, x):
        return self.c(self.formula(self, self.a(x), self.b(x)))


LOOKALIKES = {
    "plain": (Norm, lambda m, x, y: y * m.weight, "rms_norm"),
    "one_plus": (Norm, lambda m, x, y: y * (1 + m.weight), "rms_norm"),
    "two_plus": (Norm, lambda m, x, y: y * (2 + m.weight), "another norm"),
    "clamped": (Norm, lambda m, x, y: (y * m.weight).clamp(max=1e4), "also calls clamp"),
    "frozen_scale": (Norm, lambda m, x, y: x * (y / x).detach() * m.weight, "also calls detach"),
    "eps_outside": (
        Norm,
        lambda m, x, y: x / (x.pow(2).mean(-1, keepdim=True).sqrt() + m.tiny) * m.weight,
        "another norm",
    ),
    "gate_second": (Mlp, lambda m, a, b: a * F.silu(b), "swiglu"),
    "gelu_gate": (Mlp, lambda m, a, b: F.gelu(a, approximate="tanh") * b, "geglu"),
    "scaled": (Mlp, lambda m, a, b: F.silu(a) * b * 1.01, "not a SiLU or GELU gate"),
    "limited": (Mlp, lambda m, a, b: F.silu(a.clamp(max=1e4)) * b, "also calls clamp"),
    "dropped": (Mlp, lambda m, a, b: F.dropout(F.silu(a) * b, 0.0), "also calls dropout"),
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_a_module_is_judged_by_what_it_computes(name, capsys):
    kind, formula, verdict = LOOKALIKES[name]
    plain, x = kind(formula), torch.randn(5, 8) * 1e-3
    before = torch.get_rng_state()
    fast = flbench.accelerate(copy.deepcopy(plain))
    assert torch.equal(torch.get_rng_state(), before)
    assert verdict in capsys.readouterr().err
    assert flbench.replacements(fast) == ({} if " " in verdict else {"": verdict})
    torch.testing.assert_close(fast(x), plain(x))


def test_experts_without_weights_are_left_alone(capsys):
    class Experts(nn.Module):
        def __init__(self, all_experts):
            super().__init__()
            self.all_experts, self.act_fn = all_experts, nn.SiLU()
            self.gate_up_proj = nn.Parameter(torch.randn(4, 12, 8))
            self.down_proj = nn.Parameter(torch.randn(4, 8, 6))

        def forward(self, x, ids, weights):
            out = torch.zeros_like(x)
            for expert in range(self.all_experts):
                tokens, slots = torch.where(ids == expert)
                rows = x[tokens]
                if expert < self.down_proj.shape[0]:
                    gate, up = F.linear(rows, self.gate_up_proj[expert]).chunk(2, -1)
                    rows = F.linear(self.act_fn(gate) * up, self.down_proj[expert])
                out.index_add_(0, tokens, rows * weights[tokens, slots, None])
            return out

    assert flbench.replacements(flbench.accelerate(Experts(4)))[""] == "moe"
    assert "" not in flbench.replacements(flbench.accelerate(Experts(6)))
    assert "other experts than it has weights for" in capsys.readouterr().err


def test_peft():
    import peft

    config = peft.LoraConfig(
        task_type="CAUSAL_LM", target_modules="all-linear", init_lora_weights=False
    )
    base, inputs = build("mistral"), inputs_on("cpu")

    def adapted(model):
        torch.manual_seed(0)
        return peft.get_peft_model(model, copy.deepcopy(config))

    wanted = trained(adapted(copy.deepcopy(base)), inputs)
    for fast in (
        flbench.accelerate(adapted(copy.deepcopy(base)), quiet=True),
        adapted(flbench.accelerate(copy.deepcopy(base), quiet=True)),
    ):
        flbench.reset_kernel_counts()
        assert_alike(trained(fast, inputs), wanted)
        assert ran() >= EXPECTED["mistral"]


def test_the_trainer_with_checkpointing_and_accumulation(tmp_path):
    import transformers

    inputs, plain = inputs_on("cpu"), build("qwen3_moe")
    data = [{name: inputs[name][row % 3] for name in list(inputs)[:3]} for row in range(8)]
    fast = flbench.accelerate(copy.deepcopy(plain), quiet=True)
    options = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 2}
    options |= {"optim": "sgd", "learning_rate": 0.1, "gradient_checkpointing": True}
    arguments = transformers.TrainingArguments(
        tmp_path, use_cpu=True, save_strategy="no", report_to=[], **options
    )
    losses = [
        transformers.Trainer(model, arguments, train_dataset=data).train().training_loss
        for model in (fast, plain)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    torch.testing.assert_close(fast.state_dict(), plain.state_dict())
    assert ran() >= EXPECTED["qwen3_moe"]


def test_fsdp2():
    code = f"""
import copy, sys, torch, flbench
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import init_device_mesh
sys.path.insert(0, {str(ROOT / "tests/support")!r})
from every_model import build
from small_models import loss_and_gradients, some_tokens
store = torch.distributed.HashStore()
torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
mesh = init_device_mesh("cpu", (1,))
plain, inputs = build("qwen3_moe"), some_tokens("cpu")
wanted = loss_and_gradients(plain, **inputs)
for is_first in (True, False):
    fast = copy.deepcopy(plain)
    if is_first:
        flbench.accelerate(fast)
    for module in (*fast.model.layers, fast):
        fully_shard(module, mesh=mesh)
    if not is_first:
        flbench.accelerate(fast)
    flbench.reset_kernel_counts()
    found = loss_and_gradients(fast, **inputs)
    found = {{name: x if name == "loss" else x.full_tensor() for name, x in found.items()}}
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-5)
    ran = {{count.op for count in flbench.kernel_counts()}}
    assert ran >= {{"moe_training", "rms_norm", "linear_cross_entropy_backward"}}, ran
"""
    done = execute(sys.executable, "-c", code)
    assert done.returncode == 0, done.stderr
