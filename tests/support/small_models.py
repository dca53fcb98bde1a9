# SPDX-License-Identifier: Apache-2.0
"""Hugging Face models that are small enough to train in a test."""

import torch
import transformers

VOCABULARY = 211
_LLAMA_LIKE = {
    "rms_norm",
    "add_rms_norm",
    "rope",
    "linear_cross_entropy",
    "scaled_dot_product_attention",
}
OPERATORS = {
    "gpt2": {"layer_norm", "gelu", "linear_cross_entropy", "scaled_dot_product_attention"},
    "llama": _LLAMA_LIKE | {"swiglu"},
    "qwen2": _LLAMA_LIKE | {"geglu"},
    "qwen3": _LLAMA_LIKE | {"swiglu"},
}


def optional_in_f32(platform):
    """On a GPU, f32 attention with grouped heads and a mask stays with transformers."""
    return set() if platform == "cpu" else {"scaled_dot_product_attention"}


def small_model(kind):
    if kind == "gpt2":
        sizes = {"n_embd": 48, "n_layer": 2, "n_head": 4}
        sizes |= {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    else:
        sizes = {"hidden_size": 48, "intermediate_size": 100, "num_hidden_layers": 2}
        sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
        sizes["hidden_act"] = "gelu_pytorch_tanh" if kind == "qwen2" else "silu"
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=VOCABULARY, bos_token_id=1, eos_token_id=2, initializer_range=0.1, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config).train()
    for parameter in model.parameters():  # norms start as ones and zeros, which would hide a slip
        parameter.data += torch.randn_like(parameter) / 50
    return model


def some_tokens(device):
    """Rows with padding, ignored labels and positions of their own."""
    tokens = torch.randint(3, VOCABULARY, (3, 17))
    mask = (torch.arange(17) < torch.tensor([[17], [9], [14]])).long()
    inputs = {
        "input_ids": tokens,
        "attention_mask": mask,
        "labels": tokens.masked_fill(mask == 0, -100),
        "position_ids": torch.arange(17) + torch.tensor([[0], [5], [40]]),
    }
    return {name: tensor.to(device) for name, tensor in inputs.items()}


def loss_and_gradients(model, **inputs):
    model.zero_grad()
    loss = model(**inputs).loss
    loss.backward()
    return {"loss": loss.detach(), **{name: p.grad for name, p in model.named_parameters()}}
