# SPDX-License-Identifier: Apache-2.0
"""Published models answer as on the backing device. They are 450 MB, from Hugging Face."""

import pytest
import torch
import transformers

import flbench.flagos

BACKING = flbench.flagos.PLATFORM


def published(kind, name):
    try:
        return kind.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")


def optimized_operators():
    return {row.op for row in flbench.kernel_counts() if row.variant == "optimized"}


def assert_same_greedy_tokens(model, prompt):
    def tokens(device):
        inputs = {name: tensor.to(device) for name, tensor in prompt.items()}
        options = {"max_new_tokens": 40, "min_new_tokens": 40, "pad_token_id": 50256}
        return model.to(device).eval().generate(**inputs, do_sample=False, **options).tolist()

    assert tokens("flagos") == tokens(BACKING)
    assert "layer_norm" in optimized_operators()


def assert_same_top_five(model):
    blotches = torch.nn.functional.interpolate(torch.randn(4, 3, 14, 14), 224, mode="bicubic")

    @torch.inference_mode()
    def top_five(moved, device):
        return moved(blotches.to(device)).logits.softmax(-1).topk(5).indices.tolist()

    ours, on_backing = (top_five(model.to(device).eval(), device) for device in ("flagos", BACKING))
    assert ours == on_backing
    assert "softmax" in optimized_operators()


def test_distilgpt2():
    tokenizer = published(transformers.AutoTokenizer, "distilbert/distilgpt2")
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    texts = ["The quickest way to make a program faster is", "In 1969, two astronauts"]
    model = published(transformers.AutoModelForCausalLM, "distilbert/distilgpt2")
    assert_same_greedy_tokens(model, tokenizer(texts, padding=True, return_tensors="pt"))


def test_resnet_50():
    assert_same_top_five(
        published(transformers.ResNetForImageClassification, "microsoft/resnet-50")
    )


@pytest.mark.gpu
def test_both_architectures_with_random_weights():
    """For a GPU machine that has no network."""
    gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=6, initializer_range=0.1))
    assert_same_greedy_tokens(gpt2, {"input_ids": torch.randint(50000, (2, 9))})
    resnet = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    with torch.no_grad():
        for _ in range(30):  # so that the batch norms' statistics suit the weights
            resnet.to(BACKING).train()(torch.randn(4, 3, 64, 64, device=BACKING))
    assert_same_top_five(resnet)
