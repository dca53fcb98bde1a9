# SPDX-License-Identifier: Apache-2.0
"""Converts 4-bit weights, once, to the form that ops_spec/quantized/w4a16_operands.h describes."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

__all__ = ["PackedWeight", "pack_awq", "pack_gptq", "pack_int4", "pack_mxfp4"]

_TILE_ROWS, _CHUNK_COLUMNS, _LEAST_GROUP = 128, 64, 32


class PackedWeight(NamedTuple):
    """A weight for linear_w4a16."""

    codes: Tensor
    scales: Tensor
    zeros: Tensor | None
    out_features: int
    in_features: int
    group_size: int
    format: str = "int4"
    order: Tensor | None = None
    """The input's channels, in the order of the codes. None if that is their own."""

    def to(self, device: torch.device | str) -> "PackedWeight":
        return PackedWeight._make(x.to(device) if isinstance(x, Tensor) else x for x in self)


def _require(holds: bool, function: str, wanted: str, **given: Tensor | None) -> None:
    if not holds:
        found = (
            f"{name} is {x.dtype} {list(x.shape)}" for name, x in given.items() if x is not None
        )
        raise ValueError(f"{function}: {', '.join(found)}; give {wanted}")


def _as_fragments(codes: Tensor) -> Tensor:
    n, k = codes.shape
    codes = F.pad(codes.to(torch.uint8), (0, -k % _CHUNK_COLUMNS, 0, -n % _TILE_ROWS))
    tiles, chunks = codes.shape[0] // _TILE_ROWS, codes.shape[1] // _CHUNK_COLUMNS
    # A row is tile, warp, half and lane group. A column is chunk, k-step, half, pair and element.
    nibbles = codes.reshape(tiles, 8, 2, 8, chunks, 4, 2, 4, 2).permute(0, 4, 1, 3, 7, 5, 8, 6, 2)
    octets = nibbles[..., 0] | nibbles[..., 1] << 4
    return octets.reshape(tiles, chunks, 8, 32, 16).view(torch.int32)


def pack_int4(
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    group_size: int | None = None,
    dtype: torch.dtype | None = None,
) -> PackedWeight:
    """The weight (codes - zeros) * scales, where the codes are [out, in] and from 0 to 15.

    The scales and the zero points are [out, groups], and the zero points default to 8. A group is a
    multiple of 32 inputs, or all of them. `dtype` is the input's, and by default the scales'.
    """
    given = {"codes": codes, "scales": scales, "zeros": zeros}
    is_shaped = codes.dim() == scales.dim() == 2 and len(codes) == len(scales)
    _require(
        is_shaped and (zeros is None or zeros.shape == scales.shape),
        "pack_int4",
        "[out, in] codes, and [out, groups] scales and zero points",
        **given,
    )
    for name, x in (("codes", codes), ("zeros", zeros)):
        if x is not None and not ((x >= 0) & (x <= 15) & (x % 1 == 0)).all():
            raise ValueError(f"pack_int4: the {name} must be whole numbers from 0 to 15")
    (n, k), groups = codes.shape, scales.shape[1]
    if group_size is None or group_size < 1:
        _require(groups > 0 and k % groups == 0, "pack_int4", "group_size too", **given)
        group_size = max(k // groups, 1)
    if groups != math.ceil(k / group_size) or (groups > 1 and group_size % _LEAST_GROUP != 0):
        raise ValueError(
            f"pack_int4: {k} inputs have {groups} groups of {group_size}; give a group that is a "
            "multiple of 32, or all of them"
        )
    # The kernels take a power of two, so any other group is cut into several.
    size = group_size & -group_size if groups > 1 else max(_LEAST_GROUP, 1 << k.bit_length())

    def by_tile(values: Tensor) -> Tensor:
        values = values.repeat_interleave(max(group_size // size, 1), 1)[:, : math.ceil(k / size)]
        values = F.pad(values, (0, 0, 0, -n % _TILE_ROWS))
        return torch.unflatten(values, 0, (len(values) // _TILE_ROWS, _TILE_ROWS)).mT.contiguous()

    narrow = scales.to(dtype or scales.dtype)
    if not narrow.isfinite().all() or ((narrow == 0) & (scales.abs() > 2.0**-100)).any():
        raise ValueError(f"pack_int4: a scale is not finite, or is out of {narrow.dtype}'s range")
    is_symmetric = zeros is None or bool((zeros == 8).all())
    points = None if zeros is None or is_symmetric else by_tile(zeros.to(torch.uint8))
    return PackedWeight(_as_fragments(codes), by_tile(narrow), points, n, k, size)


def _nibbles(words: Tensor) -> Tensor:
    """Each word's or byte's, from the lowest, along the last dimension."""
    octets = words.contiguous().view(torch.uint8)
    return torch.stack([octets & 15, octets >> 4], -1).flatten(-2)


def _check_words(
    function: str, qweight: Tensor, qzeros: Tensor, scales: Tensor, is_gptq: bool
) -> None:
    are_words = qweight.dtype == qzeros.dtype == torch.int32
    _require(
        are_words
        and qweight.dim() == qzeros.dim() == 2
        and scales.shape == (len(qzeros), 8 * qzeros.shape[1])
        and qweight.shape[1] == (scales if is_gptq else qzeros).shape[1],
        function,
        f"4-bit tensors: int32 {'[in / 8, out]' if is_gptq else '[in, out / 8]'}, int32 "
        "[groups, out / 8] and [groups, out]",
        qweight=qweight,
        qzeros=qzeros,
        scales=scales,
    )


def pack_gptq(
    qweight: Tensor,
    qzeros: Tensor,
    scales: Tensor,
    g_idx: Tensor | None = None,
    checkpoint_format: str = "gptq",
    dtype: torch.dtype | None = None,
) -> PackedWeight:
    """From a GPTQ checkpoint's tensors of these names. `checkpoint_format` is in its
    quantization_config, and is "gptq" or "gptq_v2"."""
    _check_words("pack_gptq", qweight, qzeros, scales, is_gptq=True)
    if checkpoint_format not in ("gptq", "gptq_v2"):
        raise ValueError(f"pack_gptq: the format is {checkpoint_format!r}; give gptq or gptq_v2")
    # The first format stores each zero point less one.
    zeros = _nibbles(qzeros + 0x11111111 if checkpoint_format == "gptq" else qzeros)
    codes = _nibbles(qweight.T)
    if g_idx is None:
        return pack_int4(codes, scales.T, zeros.T, dtype=dtype)
    groups, order = g_idx.sort(stable=True)
    group_size = max(int((groups == 0).sum()), 1)
    places = torch.arange(codes.shape[1], device=codes.device)
    is_even = groups.shape == places.shape and bool((groups == places // group_size).all())
    _require(is_even, "pack_gptq", "each input's group, in groups of one size", g_idx=g_idx)
    packed = pack_int4(codes[:, order], scales.T, zeros.T, group_size, dtype)
    return packed if order.equal(places) else packed._replace(order=order)


def pack_awq(
    qweight: Tensor, qzeros: Tensor, scales: Tensor, dtype: torch.dtype | None = None
) -> PackedWeight:
    """From the tensors of these names in an AWQ checkpoint of the version "gemm"."""
    _check_words("pack_awq", qweight, qzeros, scales, is_gptq=False)

    def by_output(words: Tensor) -> Tensor:
        """A word has its four even outputs first."""
        return torch.unflatten(_nibbles(words), 1, (-1, 2, 4)).mT.flatten(1).T

    return pack_int4(by_output(qweight), scales.T, by_output(qzeros), dtype=dtype)


def pack_mxfp4(blocks: Tensor, scales: Tensor, dtype: torch.dtype = torch.bfloat16) -> PackedWeight:
    """From uint8 [out, in / 32, 16] of e2m1 pairs, the low one first, and uint8 [out, in / 32] of
    e8m0 exponents. That is one expert of gpt-oss's `_blocks` and `_scales`."""
    _require(
        blocks.dtype == scales.dtype == torch.uint8
        and scales.dim() == 2
        and blocks.shape == (*scales.shape, 16),
        "pack_mxfp4",
        "uint8 [out, in / 32, 16] and uint8 [out, in / 32]",
        blocks=blocks,
        scales=scales,
    )
    powers = (scales.double() - 127).exp2().float()
    return pack_int4(_nibbles(blocks).flatten(1), powers, None, 32, dtype)._replace(format="mxfp4")
