# SPDX-License-Identifier: Apache-2.0
"""Seeded shapes, values and layouts."""

import math
import random

import torch

FINITE = ["normal", "large", "tiny", "shifted", "constant", "outliers", "zeros"]
LAYOUTS = ["contiguous", "contiguous", "permuted", "channels_last", "strided", "offset"]


class Draw(random.Random):
    """`values` is "normal", "extreme" or "non_finite"."""

    def __init__(self, seed, device, values, dtype=None):
        super().__init__(seed)
        self.device, self.values = device, values
        self.dtype = dtype or self.choice([torch.float32, torch.float16, torch.bfloat16])
        self.generator = torch.Generator().manual_seed(self.getrandbits(32))

    def flag(self):
        return self.random() < 0.5

    def size(self, most=70):
        return self.choice([1, 2, 3, 8, 17, self.randint(1, most), self.randint(1, most)])

    def width(self):
        return self.choice([self.size(), self.size(), 128, 768, self.randint(1000, 5000)])

    def rows(self):
        """Leading dimensions, which now and then hold nothing."""
        sizes = [self.size(5) for _ in range(self.choice([0, 1, 1, 2, 3]))]
        if sizes and self.values == "extreme" and self.random() < 0.08:
            sizes[self.randrange(len(sizes))] = 0
        return sizes

    def randn(self, *shape):
        return torch.randn(shape, generator=self.generator, dtype=torch.float64)

    def integers(self, end, *shape):
        return torch.randint(end, shape, generator=self.generator).to(self.device)

    def offsets(self, total, count):
        cuts = sorted(self.randint(0, total) for _ in range(count - 1))
        return torch.tensor([0, *cuts, total], dtype=torch.int32, device=self.device)

    def sprinkled(self, x, choices):
        for _ in range(self.randint(1, 3) if x.numel() else 0):
            x.view(-1)[self.randrange(x.numel())] = self.choice(choices)
        return x

    def data(self, *shape, most=1e15):
        """An operand whose values are of this draw's kind, and under about `most`."""
        most = min(most, torch.finfo(self.dtype).max / 8)
        x, magnitude = self.randn(*shape), most ** self.random()
        if self.values == "non_finite":
            x = self.spoiled(x, 0.5)
        elif self.values == "extreme":
            x = {
                "normal": lambda: x,
                "large": lambda: x * magnitude,
                "tiny": lambda: x / magnitude,
                "shifted": lambda: x + min(magnitude, 0.1 / torch.finfo(self.dtype).eps),
                "constant": lambda: (x[..., :1] if shape else x).expand(shape) * magnitude,
                "outliers": lambda: self.sprinkled(x, [magnitude, -magnitude]),
                "zeros": lambda: x * 0,
            }[self.choice(FINITE)]()
        return self.laid_out(x)

    def weight(self, *shape, scale=1.0):
        return self.laid_out(self.spoiled(self.randn(*shape) * scale, 0.15))

    def spoiled(self, x, chance):
        is_spoiled = self.values == "non_finite" and self.random() < chance
        return self.sprinkled(x, [math.inf, -math.inf, math.nan]) if is_spoiled else x

    def maybe(self, make, *shape):
        return make(*shape) if self.flag() else None

    def laid_out(self, x):
        x, layout = x.to(self.device, self.dtype).contiguous(), self.choice(LAYOUTS)
        if layout == "permuted" and x.dim() > 1:
            order = self.sample(range(x.dim()), x.dim())
            return torch.empty_permuted(x.shape, order, dtype=x.dtype, device=x.device).copy_(x)
        if layout == "channels_last" and x.dim() == 4:
            return x.contiguous(memory_format=torch.channels_last)
        if layout == "strided" and x.dim() > 0:
            return torch.stack([x, x], -1)[..., 0]
        if layout == "offset":
            return torch.cat([x.new_zeros(1), x.view(-1)])[1:].view(x.shape)
        return x
