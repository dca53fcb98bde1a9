# SPDX-License-Identifier: Apache-2.0
"""Prints shapes for `flbench run linear --shape`: public models' layers, at drawn token counts."""

import argparse
import math
import random

# The hidden size, the MLP's inner size, the heads, the key heads and the head size.
MODELS = {
    "Llama 3 8B": (4096, 14336, 32, 8, 128),
    "Llama 3.2 1B": (2048, 8192, 32, 8, 64),
    "Qwen3 0.6B": (1024, 3072, 16, 8, 128),
    "Qwen3 4B": (2560, 9728, 32, 8, 128),
    "Qwen3 32B": (5120, 25600, 64, 8, 128),
    "Gemma 3 1B": (1152, 6912, 4, 1, 256),
    "Gemma 3 12B": (3840, 15360, 16, 8, 256),
    "GPT-2 large": (1280, 5120, 20, 20, 64),
    "BERT large": (1024, 4096, 16, 16, 64),
    "SigLIP 400M": (1152, 4304, 16, 16, 72),
    "Whisper small": (768, 3072, 12, 12, 64),
}
MAX_TOKENS = 16384
# How many shapes to draw, and their fewest tokens.
PASSES = {"forward": (40, 1), "backward": (16, 512)}


def layers() -> list[tuple[int, int]]:
    """Each model's four linear layers, as outputs by inputs, whole and cut for two GPUs."""
    found = set()
    for hidden, inner, heads, key_heads, size in MODELS.values():
        for parts in (1, 2) if key_heads % 2 == 0 else (1,):
            found |= {(n // parts, hidden) for n in ((heads + 2 * key_heads) * size, inner)}
            found |= {(hidden, k // parts) for k in (heads * size, inner)}
    return sorted(found)


def shapes(name_of_pass: str, seed: int = 0) -> list[str]:
    """The token counts are log-uniform. Seed 0 gives the published shapes."""
    count, min_tokens = PASSES[name_of_pass]
    draw = random.Random(f"{name_of_pass} {seed}")
    span = math.log(min_tokens), math.log(MAX_TOKENS)
    chosen = draw.choices(layers(), k=count)
    found = (f"{round(math.exp(draw.uniform(*span)))}x{n}x{k}" for n, k in chosen)
    return list(dict.fromkeys(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name_of_pass", choices=PASSES)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print(",".join(shapes(options.name_of_pass, options.seed)))


if __name__ == "__main__":
    main()
