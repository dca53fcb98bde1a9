# SPDX-License-Identifier: Apache-2.0
"""GPT-2's weights: from Hugging Face, from a folder, or drawn from a seed."""

import copy
import importlib
import importlib.util
import sys
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

TARGET = "openai-community/gpt2"
DRAFT = "distilbert/distilgpt2"
RANDOM = "random"
_ACTIVATIONS = {"gelu_new": "tanh", "gelu_pytorch_tanh": "tanh", "gelu": "none"}


def has_transformers() -> bool:
    return importlib.util.find_spec("transformers") is not None


@cache
def _transformers() -> Any:
    module = importlib.import_module("transformers")
    module.logging.set_verbosity_error()
    module.logging.disable_progress_bar()
    return module


def _fetch(kind: str, name: str, **options: Any) -> Any:
    """From the disk if it is there, so that a round needs no network."""
    loader = getattr(_transformers(), kind).from_pretrained
    try:
        found = loader(name, local_files_only=True, **options)
        # Where only the model has been downloaded, transformers makes up an empty tokenizer.
        if kind != "AutoTokenizer" or found.vocab_size > 1 or Path(name).exists():
            return found
    except OSError:
        if Path(name).exists():
            raise
    # One attempt, where the loader would go on trying for half a minute.
    hub = importlib.import_module("huggingface_hub")
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(name, "config.json"), timeout=20)
    except Exception as error:
        raise OSError("it is no folder, and cannot be downloaded") from error
    return loader(name, **options)


def _check_architecture(config: Any) -> None:
    if config.model_type != "gpt2":
        raise ValueError(f"it is a {config.model_type}")
    is_plain = config.scale_attn_weights and not config.scale_attn_by_inverse_layer_idx
    if not is_plain or config.activation_function not in _ACTIVATIONS:
        raise ValueError("its attention or activation is not GPT-2's")


class Model:
    def __init__(self, name: str, is_draft: bool, device: torch.device) -> None:
        self.is_pretrained = name != RANDOM
        self.text: list[int] = []
        if self.is_pretrained:
            self._load(name)
        else:
            with torch.random.fork_rng([] if device.type == "cpu" else [device]), device:
                torch.manual_seed(int(is_draft))
                config = _transformers().GPT2Config(n_layer=6 if is_draft else 12)
                self.network: Any = _transformers().GPT2LMHeadModel(config)
            self.text = torch.randint(
                config.vocab_size, (1024,), generator=torch.Generator().manual_seed(0)
            ).tolist()
        self.network.requires_grad_(False).eval().to(device)
        for weight in self.network.transformer.h.parameters():
            if weight.dim() == 2:  # a row for each output, as nn.Linear stores them
                weight.data = weight.T.contiguous().T
        self.device, self.config = device, self.network.config
        self.approximate = _ACTIVATIONS[self.config.activation_function]
        self.description = name if self.is_pretrained else "seeded random weights"

    def _load(self, name: str) -> None:
        _check_architecture(_fetch("AutoConfig", name))
        self.network, notes = _fetch(
            "GPT2LMHeadModel", name, dtype=torch.float32, output_loading_info=True
        )
        if notes["missing_keys"]:  # which would be left random
            raise ValueError(f"it lacks the weight {min(notes['missing_keys'])}")
        passage = Path(__file__).with_name("passage.txt").read_text()
        self.text = _fetch("AutoTokenizer", name)(passage)["input_ids"]
        if len(set(self.text)) < 2 or max(self.text) >= self.network.config.vocab_size:
            raise ValueError("it has no tokenizer that suits it")

    @cached_property
    def judge(self) -> Any:
        """transformers' own forward in float64, which shares no code with the chapters'."""
        return copy.deepcopy(self.network).double()


@lru_cache(maxsize=2)
def load(name: str, is_draft: bool, device: torch.device) -> Model:
    if not has_transformers():
        raise NotImplementedError("it needs transformers: pip install transformers")
    return Model(name, is_draft, device)


@cache
def available(name: str, is_draft: bool, device: torch.device) -> str:
    """`name`, or RANDOM where the usual model cannot be had. Raises ValueError for another."""
    try:
        load(name, is_draft, device)
    except NotImplementedError:
        return name
    except Exception as error:
        cause = str(error).partition("\n")[0]
        if name not in (TARGET, DRAFT):
            raise ValueError(
                f"cannot load the model '{name}': {cause}; give the folder or the Hugging Face "
                "name of a GPT-2, or random"
            ) from error
        print(f"flbench: warning: {name}: {cause}; using seeded random weights", file=sys.stderr)
        return RANDOM
    return name
