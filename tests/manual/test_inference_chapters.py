# SPDX-License-Identifier: Apache-2.0
"""Chapters 15 to 18, on a tiny GPT-2 in a folder."""

import copy
import sys
from types import SimpleNamespace

import pytest
import tokenizers
import torch
import transformers

import flbench as package
from helpers import PREFIX, QUICK, assert_refused, by_variant, flbench, measure

sys.path.insert(0, str(PREFIX / "share/flbench"))
from chapters.ch15_kv_cache.optimized_cached import Cached
from chapters.ch17_prefill_decode.optimized_chunked_prefill import ChunkedPrefill
from chapters.ch18_speculative.baseline_greedy import Greedy
from chapters.ch18_speculative.optimized_by_prompt_lookup import PromptLookup
from chapters.ch18_speculative.optimized_draft_model import DraftModel
from chapters.common.inference import models

CPU = torch.device("cpu")


def save_model(folder, noise=0.0, vocabulary=256):
    """Its tokens are bytes, and its weights are large enough that the context matters."""
    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 32, "n_positions": 96}
    config = transformers.GPT2Config(vocab_size=vocabulary, initializer_range=0.3, **sizes)
    model = transformers.GPT2LMHeadModel(config)
    for weight in model.parameters():
        weight.data += noise * torch.randn_like(weight)
    model.save_pretrained(folder)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    vocab = {letter: number for number, letter in enumerate(alphabet)}
    transformers.GPT2Tokenizer(vocab=vocab, merges=[]).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("a model"))


@pytest.fixture(scope="module")
def draft(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("draft"), noise=0.02)


def with_params(**params):
    return [word for name, value in params.items() for word in ("--param", f"{name}={value}")]


def called(kind, seed=0, **params):
    benchmark = kind({name: str(value) for name, value in params.items()}, CPU)
    benchmark.setup()
    benchmark.prepare(package.Inputs(seed, 0, 0))
    benchmark.run()
    return benchmark


def is_right(benchmark):
    pairs = zip(benchmark.outputs(), benchmark.expected(), strict=True)
    return all(((found - value).abs() <= tolerance).all() for found, (value, tolerance) in pairs)


@pytest.mark.alone
def test_the_cache_batching_and_chunks(platform, model):
    case = ("--chapter", "15,16,17", *with_params(model=model, prompt=70, tokens=6))
    run = measure(*case, "--platform", platform, *QUICK)
    assert {result["status"] for result in run["results"]} == {"ok"}
    again, cached, alone, batched, whole, chunked = (r["metrics"] for r in run["results"])
    assert again["inference.computed_tokens"] == sum(range(70, 76))
    assert cached["inference.computed_tokens"] == 75
    assert alone["inference.steps"] == alone["inference.generated_tokens"]
    assert batched["inference.steps"] < alone["inference.steps"] / 3
    assert whole["inference.computed_tokens"] == chunked["inference.computed_tokens"]
    for key in ("ttft_ms", "tpot_ms", "tokens_per_second", "batch_utilization_pct"):
        assert chunked[f"inference.{key}"] > 0


@pytest.mark.parametrize("chunk", [1, 5, 16, 17, 1000])
def test_any_chunk_gives_transformers_own_tokens_and_frees_every_page(model, chunk):
    served = called(ChunkedPrefill, model=model, arrivals=2, prompt=33, chunk=chunk, tokens=20)
    assert is_right(served)
    for request in served.requests:
        ids = torch.tensor([request.prompt])
        expected = served.model.network.generate(
            ids, max_new_tokens=request.wanted, do_sample=False
        )
        assert request.tokens == expected[0].tolist()
    assert sorted(served.server.cache.free) == list(range(len(served.server.cache.keys[0])))


@pytest.mark.parametrize("lookahead", [1, 3, 50])
def test_speculation_changes_no_token(model, draft, lookahead):
    params = {"model": model, "prompt": 9, "period": 4, "tokens": 40, "lookahead": lookahead}
    for seed in range(3):
        plain = called(Greedy, seed, **params, draft=draft)
        assert called(PromptLookup, seed, **params).requests[0].tokens == plain.requests[0].tokens
        for guesser, agrees in ((draft, False), (model, True)):
            drafted = called(DraftModel, seed, **params, draft=guesser)
            assert drafted.requests[0].tokens == plain.requests[0].tokens
            figures = drafted.metrics()
            accepted = figures["speculative.accepted_tokens"]
            assert accepted + figures["speculative.rounds"] == 39
            assert accepted > 0
            assert (accepted == figures["speculative.draft_tokens"]) == agrees


def test_the_first_call_is_no_part_of_the_break_even_rate(model):
    sizes = {"prompt": 9, "period": 4, "tokens": 8, "lookahead": 3}
    benchmark = called(PromptLookup, model=model, draft=model, **sizes)
    for shuffle in (1, 2, 3, 4):
        benchmark.prepare(benchmark.inputs._replace(shuffle=shuffle))
        benchmark.run()
    figures = benchmark.metrics()
    # Three prompts take turns, and each has seven tokens after its first.
    assert figures["speculative.accepted_tokens"] + figures["speculative.rounds"] == 3 * 7


@pytest.mark.parametrize(
    ("known", "guesses"),
    [
        ([1, 2, 3, 4, 5, 6, 1, 2], [3, 4, 5]),
        ([7, 1, 2, 3, 8, 1, 2, 9, 7, 1, 2], [3, 8, 1]),  # the longer match, though it is older
        ([5, 6, 5, 6], [5, 6, 5]),
        ([1, 2, 3, 2], []),
        ([1], []),
    ],
)
def test_prompt_lookup_guesses_what_followed_before(known, guesses):
    assert PromptLookup({}, CPU).guess(known, 3) == guesses


def test_the_check_catches_a_wrong_token_a_wrong_logit_and_a_short_answer(model):
    def damaged(change):
        benchmark = called(Cached, model=model, prompt=9, tokens=5)
        choices = benchmark.requests[0].choices
        choices[-1:] = change(*choices[-1])
        return benchmark

    assert is_right(damaged(lambda token, logit: [(token, logit)]))
    assert not is_right(damaged(lambda token, logit: [((token + 1) % 256, logit)]))
    assert not is_right(damaged(lambda token, logit: [(token, logit * 1.001)]))
    assert damaged(lambda token, logit: []).expected()[0].value.isnan().all()


def test_the_check_catches_weights_of_a_lower_precision(model):
    benchmark = called(Cached, model=model, prompt=9, tokens=5)
    assert is_right(benchmark)
    benchmark.decoder.model = copy.deepcopy(benchmark.model)
    benchmark.decoder.model.network.half().float()  # as many bits as TF32 has
    benchmark.run()
    assert not is_right(benchmark)


def test_a_draft_in_a_folder_has_an_acceptance_rate(platform, model, draft):
    case = (
        "--chapter",
        "18",
        *with_params(model=model, draft=draft, period=48),
        "--platform",
        platform,
    )
    metrics = by_variant(measure(*case, command="verify"))["draft_model"]["metrics"]
    assert 0 < metrics["speculative.acceptance_rate_pct"] < 100


def test_a_tokenizer_that_is_not_cached_is_downloaded(monkeypatch):
    def from_pretrained(name, local_files_only=False):
        return SimpleNamespace(vocab_size=0 if local_files_only else 50257)

    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", from_pretrained)
    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", lambda url, timeout: None)
    assert models._fetch("AutoTokenizer", models.TARGET).vocab_size == 50257


def test_offline_the_weights_are_random_and_no_rate_is_claimed(tmp_path):
    case = (
        "--chapter",
        "18",
        *with_params(prompt=2, period=2, tokens=3),
        "--variant",
        "draft_model",
    )
    offline = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path), "HF_HUB_CACHE": str(tmp_path)}
    run = measure(*case, "--platform", "cpu", command="verify", env=offline)
    (result,) = run["results"]
    assert (result["params"]["model"], result["params"]["draft"]) == ("random", "random")
    assert "seeded random weights" in result["kernel"]
    assert result["metrics"]["speculative.draft_tokens"] > 0
    assert not any("accept" in key for key in result["metrics"])


@pytest.mark.slow
def test_bad_models(model, tmp_path):
    def refused(chapter, *words, **params):
        case = ("--chapter", chapter, "--platform", "cpu", *with_params(**params))
        assert_refused(flbench("run", *case, env={"HF_HUB_OFFLINE": "1"}), *words)

    transformers.LlamaConfig().save_pretrained(tmp_path / "llama")
    refused(15, "llama", "GPT-2", model=tmp_path / "llama")
    refused(15, "no folder", model=tmp_path / "absent")
    refused(15, "takes 96", model=model, prompt=95)
    refused(18, "vocabulary", model=model, draft=save_model(tmp_path / "wide", vocabulary=300))


@pytest.mark.slow
def test_every_chapter_passes_the_audit(platform):
    done = flbench("audit", "--chapter", "all", "--platform", platform)
    assert done.stdout == "benchmarks audited: 20; findings: 0\n"


@pytest.mark.slow
def test_the_published_weights():
    run = measure("--chapter", "15,16,17,18", "--platform", "cpu", command="verify")
    if run["results"][0]["params"]["model"] == "random":
        pytest.skip("gpt2 cannot be downloaded")
    repeating = [r for r in run["results"] if r["params"].get("period") == "32"]
    assert [r["metrics"]["speculative.acceptance_rate_pct"] > 25 for r in repeating[1:]] == [
        True
    ] * 2
