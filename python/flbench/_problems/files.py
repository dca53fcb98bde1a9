# SPDX-License-Identifier: Apache-2.0
"""Reads the sets' files. Every failure is a ValueError that names the file."""

import importlib.util
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Also for the fields of what was read, which may be missing or of another type."""
    try:
        yield
    except OSError as error:
        raise ValueError(f"cannot read '{name}': {error.strerror}; check the path") from error
    except KeyError as error:
        raise ValueError(f"'{name}' lacks the field {error}; add it") from error
    except (ValueError, TypeError, AttributeError, SyntaxError, RecursionError) as error:
        raise ValueError(f"cannot read '{name}': {error}; fix the file") from error


def python_text(path: Path) -> str:
    with reading(path):
        return importlib.util.decode_source(path.read_bytes())


def json_value(path: Path) -> Any:
    with reading(path):
        return json.loads(path.read_bytes())


def json_lines(path: Path) -> list[Any]:
    with reading(path):
        data = path.read_bytes()
        lines = data.decode(json.detect_encoding(data)).replace("\r\n", "\r").replace("\r", "\n")
    values = []
    for number, line in enumerate(lines.split("\n"), 1):
        with reading(f"{path}:{number}"):
            values += [json.loads(line)] if line.strip() else []
    return values
