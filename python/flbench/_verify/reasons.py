# SPDX-License-Identifier: Apache-2.0
"""The wording of refusals, and of what is wrong with a variant's outputs."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from flbench._harness.bridge import BadInputError, show_traceback
from flbench._specs import dtype_name
from flbench._verify.distributions import CONSTANTS, STATE
from flbench._verify.reference import Reference

USE_CHECK = "give `check=` in its place, to test a property of the result"
DISAGREES = (
    "the reference disagrees with itself in fp64, as it does if it overflows, or if the choice of "
    f"kernel changes its random numbers; scale the inputs down, or {USE_CHECK}"
)
DOES_NOT_REPEAT = (
    "the reference gives other results when it is run again from the same random state; use "
    f"PyTorch's default generator, or {USE_CHECK}"
)
READ_WEIGHTS = "; read those from your module's own tensors in each call, and keep no copy"
IS_VAGUE = (
    "the tolerance is wider than most values of an output, since rounding alone can move them that "
    "far"
)


def described(error: BaseException) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: {' '.join(lines[:4])}".removesuffix(": ")


@contextmanager
def refusing(culprit: str) -> Iterator[None]:
    """No variant is to blame for what goes wrong here."""
    try:
        yield
    except BadInputError:
        raise
    except Exception as error:
        if isinstance(error, torch.OutOfMemoryError | MemoryError) or "allocate memory" in str(
            error
        ):
            raise BadInputError(
                f"{culprit} ran out of memory; choose a smaller case, or {USE_CHECK}"
            ) from error
        show_traceback(error)
        raise BadInputError(f"{culprit} raised {described(error)}; fix it") from error


def misfit(output: Tensor, model: Tensor, shape: torch.Size, usual: torch.dtype) -> str | None:
    """A reference that widens its arguments says nothing against a result in their `usual` type."""
    is_narrowed = (
        output.dtype == usual
        and output.is_floating_point()
        and model.is_floating_point()
        and output.itemsize < model.itemsize
    )
    if output.shape == shape and (output.dtype == model.dtype or is_narrowed):
        return None
    return (
        f"its output is {dtype_name(output.dtype)} {list(output.shape)} and should be "
        f"{dtype_name(model.dtype)} {list(shape)}"
    )


def warning_of_scratch(reference: Reference) -> str:
    scratch = sorted(set(reference.written) - set(reference.mutated))
    if not scratch:
        return ""
    place = reference.signature.places[scratch[0]]
    return f"an update is unchecked: the reference changes argument {place!r}; name it in `mutates`"


def advice(reference: Reference, distribution: str, has_check: bool) -> str:
    """To follow the reason of a failure, in case the kernel is meant to be as it is."""
    if distribution in (CONSTANTS, STATE):
        return "; read those from the reference's tensors or your module's, or name them in `fixed`"
    if distribution:
        return "; if it need not take such inputs, narrow them with `fixed` or `inputs`"
    if reference.is_random:
        return f"; the reference is random, so draw the same numbers from PyTorch, or {USE_CHECK}"
    if reference.has_ranked and not has_check:
        return f"; if ties leave several right answers, {USE_CHECK}"
    return ""
