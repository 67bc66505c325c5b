"""Reads a safetensors file piece by piece, so that a model never has to be in memory whole.

The format's own library cannot give bfloat16 to numpy, and it maps the file, which counts as the process's memory.
"""

import json
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_NUMBER_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_MOST_HEADER_BYTES = 1 << 24


class Tensors:
    """The arrays of a BERT or RoBERTa, by their names inside the encoder."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            size = min(int.from_bytes(file.read(8), "little"), _MOST_HEADER_BYTES)
            header: dict[str, Any] = json.loads(file.read(size))
        self._start = 8 + size
        self._about = {name.removeprefix("bert.").removeprefix("roberta."): about for name, about in header.items()}

    def __contains__(self, name: str) -> bool:
        return name in self._about

    def whole(self, name: str) -> NDArray[np.float32]:
        shape = self._about[name]["shape"]
        return self._read(name, [0], prod(shape)).reshape(shape)

    def rows(self, name: str, numbers: Sequence[int]) -> NDArray[np.float32]:
        count, width = self._about[name]["shape"]
        if max(numbers) >= count:
            raise IndexError(f"{name} has no row {max(numbers)}")
        return self._read(name, numbers, width)

    def _read(self, name: str, numbers: Sequence[int], width: int) -> NDArray[np.float32]:
        about = self._about[name]
        kind = np.dtype(_NUMBER_TYPES[about["dtype"]])
        start, size = self._start + about["data_offsets"][0], width * kind.itemsize
        rows = []
        with self._path.open("rb", buffering=0) as file:
            for number in numbers:
                file.seek(start + number * size)
                rows.append(file.read(size))
        values = np.frombuffer(b"".join(rows), kind).reshape(len(numbers), width)
        if about["dtype"] == "BF16":  # the upper half of a float32
            return (values.astype(np.uint32) << 16).view(np.float32)
        return values.astype(np.float32)
