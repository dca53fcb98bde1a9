# SPDX-License-Identifier: Apache-2.0
"""Parameters that count something."""

from collections.abc import Mapping


def count(params: Mapping[str, str], name: str, most: int) -> int:
    """Raises ValueError unless it is from 1 to `most`."""
    text = params[name]
    if text.isascii() and text.isdigit() and 1 <= int(text[:20]) <= most:
        return int(text)
    raise ValueError(f"{name} cannot be {text!r}; give a whole number from 1 to {most}")


def with_counts(params: Mapping[str, str], **most: int) -> dict[str, str]:
    """With each of these checked, and in the one spelling that identifies the case."""
    return {**params, **{name: str(count(params, name, limit)) for name, limit in most.items()}}
