# SPDX-License-Identifier: Apache-2.0
"""Trains a small Qwen3 on flagos and its backing device, and compares loss, step time and memory.

Each arm is a process of its own, since one that has flagos cannot train on cuda. The arms take
turns, a step at a time, so that a drift in the machine's speed falls on all of them. Needs
transformers. Exits 1 if a loss curve strays from the backing device's.
"""

import argparse
import importlib
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import Any

import torch

SIZES = {
    # hidden, MLP, layers, heads, vocabulary, rows, tokens
    "small": (1024, 3072, 4, 16, 151936, 4, 2048),
    "tiny": (128, 384, 2, 2, 1024, 4, 64),
}
ARMS = ("backing", "stock", "default")
WARMUP_STEPS = 5
LOSS_TOLERANCE = 0.01


class Trainer:
    """One arm, in its own process."""

    current: "Trainer"

    def __init__(self, arm: str, backing: str, size: str) -> None:
        self.device = backing if arm == "backing" else "flagos"
        if arm != "backing":
            os.environ["FLAGOS_ACCELERATOR"] = backing
            os.environ["FLAGOS_FORCE_BACKEND"] = "stock" if arm == "stock" else ""
            import flbench.flagos  # noqa: F401
        transformers = importlib.import_module("transformers")  # slow, and only the arms need it

        hidden, mlp, layers, heads, vocabulary, rows, tokens = SIZES[size]
        config = transformers.AutoConfig.for_model(
            "qwen3",
            hidden_size=hidden,
            intermediate_size=mlp,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=heads // 2,
            vocab_size=vocabulary,
            use_cache=False,
        )
        torch.manual_seed(0)
        with torch.device(self.device):
            self.model: Any = transformers.AutoModelForCausalLM.from_config(
                config, dtype=torch.bfloat16
            ).train()
        self.optimizer = torch.optim.AdamW(self.model.parameters(), lr=3e-4, fused=True)
        self.shape = (rows, tokens)
        self.module = torch.get_device_module(self.device)
        Trainer.current = self


def step() -> tuple[float, float, int]:
    """The loss, the seconds taken and the peak of memory so far."""
    self = Trainer.current
    # Something to learn: each row counts upwards through 512 tokens, from a random start.
    rows, tokens = self.shape
    starts = torch.randint(512, (rows, 1), device=self.device)
    batch = (starts + torch.arange(tokens, device=self.device)) % 512
    self.module.synchronize()
    start = time.perf_counter()
    self.optimizer.zero_grad()
    loss = self.model(input_ids=batch, labels=batch).loss
    loss.backward()
    self.optimizer.step()
    self.module.synchronize()
    seconds = time.perf_counter() - start
    return loss.item(), seconds, self.module.max_memory_allocated() if self.device != "cpu" else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES, default="small")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--platform", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    if options.steps <= WARMUP_STEPS:
        parser.error(f"give more than the {WARMUP_STEPS} steps that are not timed")
    if options.platform == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU; use --platform cpu --size tiny")

    steps: dict[str, list[tuple[float, float, int]]] = {arm: [] for arm in ARMS}
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {
            arm: stack.enter_context(
                ProcessPoolExecutor(1, context, Trainer, (arm, options.platform, options.size))
            )
            for arm in ARMS
        }
        for started in [worker.submit(os.getpid) for worker in workers.values()]:
            started.result()
        for _ in range(options.steps):
            for arm, worker in workers.items():
                steps[arm].append(worker.submit(step).result())

    print(torch.cuda.get_device_name() if options.platform == "cuda" else "CPU", options.size)
    print(
        "| Arm | First loss | Last loss | Largest gap | Step ms | Peak MiB |\n|---|" + "---:|" * 5
    )
    passed = True
    for arm, record in steps.items():
        losses, seconds, peaks = zip(*record, strict=True)
        gaps = [
            abs(loss / on_backing[0] - 1)
            for loss, on_backing in zip(losses, steps["backing"], strict=True)
        ]
        passed &= all(gap <= LOSS_TOLERANCE for gap in gaps)
        step_ms = 1e3 * statistics.median(seconds[WARMUP_STEPS:])
        peak = f"{peaks[-1] / 2**20:.1f}" if peaks[-1] else ""
        curve = f"{losses[0]:.4f} | {losses[-1]:.4f} | {max(gaps):.2%}"
        print(f"| {arm} | {curve} | {step_ms:.2f} | {peak} |")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
