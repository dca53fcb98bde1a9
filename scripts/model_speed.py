# SPDX-License-Identifier: Apache-2.0
"""Times a training step and a generated token of a Hugging Face model, on a GPU.

    python scripts/model_speed.py FAMILY WAY

It prints one line of JSON. A process takes one way, since Liger patches transformers' classes.
"""

import argparse
import copy
import functools
import json
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers

import flbench

# Each has a released model's widths, and fewer layers or experts.
FAMILIES: dict[str, tuple[str, dict[str, int]]] = {
    "llama": (
        "llama",
        {"num_hidden_layers": 8, "hidden_size": 2048, "intermediate_size": 8192}
        | {"num_key_value_heads": 8, "vocab_size": 128256},
    ),
    "mistral": ("mistral", {"num_hidden_layers": 4}),
    "gemma3": (
        "gemma3_text",
        {"num_hidden_layers": 6, "hidden_size": 1152, "intermediate_size": 6912}
        | {"num_attention_heads": 4, "num_key_value_heads": 1, "head_dim": 256}
        | {"sliding_window": 512, "vocab_size": 262144},
    ),
    "qwen3_moe": ("qwen3_moe", {"num_hidden_layers": 2, "head_dim": 128}),
    "qwen3_next": ("qwen3_next", {"num_hidden_layers": 4, "num_experts": 64}),
}
LENGTHS = (2048, 1700, 1400, 1100)
PROMPT, NEW_TOKENS = 256, 48


def _with_liger(model: Any) -> Any:
    from liger_kernel.transformers import _apply_liger_kernel_to_instance

    _apply_liger_kernel_to_instance(model=model)
    return model


WAYS: dict[str, Callable[[Any], Any]] = {
    "eager": lambda model: model,
    "liger": _with_liger,
    "compile": torch.compile,
    "flbench": lambda model: flbench.accelerate(model, quiet=True),
}


def medians_ms(calls: Sequence[Callable[[], object]], count: int) -> list[float]:
    """The calls take turns, so that a drift in the host's speed affects them alike."""

    def once(call: Callable[[], object]) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        return 1e3 * (time.perf_counter() - start)

    rounds = [[once(call) for call in calls] for _ in range(1 + count)]
    return [statistics.median(times) for times in zip(*rounds[1:], strict=True)]


class Trial:
    def __init__(self, family: str, way: str) -> None:
        self.family, self.way = family, way
        kind, sizes = FAMILIES[family]
        config = transformers.AutoConfig.for_model(kind, **sizes)
        torch.manual_seed(0)
        with torch.device("cuda"):
            model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
            self.tokens = torch.randint(1000, (len(LENGTHS), max(LENGTHS)))
            is_real = torch.arange(max(LENGTHS)) < torch.tensor(LENGTHS)[:, None]
        self.mask, self.labels = is_real.long(), self.tokens.where(is_real, -100)
        self.eager = copy.deepcopy(model) if way == "flbench" else None
        self.model = WAYS[way](model).train()

    def step(self) -> Any:
        loss = self.model(
            input_ids=self.tokens, attention_mask=self.mask, labels=self.labels, use_cache=False
        ).loss
        loss.backward()
        self.model.zero_grad()
        return loss

    def generate(self, model: Any) -> None:
        lengths = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
        model.generate(self.tokens[:1, :PROMPT], do_sample=False, pad_token_id=0, **lengths)

    def measure(self) -> dict[str, Any]:
        found: dict[str, Any] = {"family": self.family, "way": self.way}
        found |= {"card": torch.cuda.get_device_name(), "loss": round(self.step().item(), 4)}
        resident = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        found["step_ms"] = round(medians_ms([self.step], 7)[0], 2)
        found["peak_mib"] = (torch.cuda.max_memory_allocated() - resident) >> 20
        if self.eager is not None:
            calls = [functools.partial(self.generate, m.eval()) for m in (self.model, self.eager)]
            for key, ms in zip(("token_ms", "eager_token_ms"), medians_ms(calls, 7), strict=True):
                found[key] = round(ms / NEW_TOKENS, 2)
        return found


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", choices=FAMILIES)
    parser.add_argument("way", choices=WAYS)
    print(json.dumps(Trial(**vars(parser.parse_args())).measure()))
