"""Writes an ONNX model file.

The few protobuf fields that takes are encoded here, which spares every user the 20 MB `onnx` package.
Field numbers are those of onnx.proto.
"""

import struct
from typing import Any

from numpy.typing import NDArray

FLOAT, INT8, INT64 = 1, 3, 7
_ELEMENT_TYPES = {"float32": FLOAT, "int8": INT8, "int64": INT64}
_IR_VERSION = 8
_OPERATOR_SETS = {"": 17, "com.microsoft": 1}


class Graph:
    """Each method adds to the graph, and returns the name of the value it made."""

    def __init__(self) -> None:
        self._fields = [_field(2, "model")]

    def input(self, name: str) -> str:
        self._fields.append(_field(11, _value_info(name, INT64)))
        return name

    def constant(self, array: NDArray[Any]) -> str:
        name = self._new_name()
        shape = b"".join(_field(1, size) for size in array.shape)
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        header = shape + _field(2, _ELEMENT_TYPES[array.dtype.name]) + _field(8, name)
        self._fields.append(_field(5, header + _field(9, data)))
        return name

    def node(self, operator: str, *inputs: str | NDArray[Any], **attributes: float) -> str:
        """`operator` may start with its domain. An array becomes a constant, and "" skips an input."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        return self._add_node(operator, names, self._new_name(), attributes)

    def finish(self, value: str, output: str) -> bytes:
        """The model file, with `value` as its only output."""
        self._add_node("Identity", [value], output, {})
        self._fields.append(_field(12, _value_info(output, FLOAT)))
        operator_sets = (_field(8, _field(1, domain) + _field(2, n)) for domain, n in _OPERATOR_SETS.items())
        return b"".join([_field(1, _IR_VERSION), *operator_sets, _field(7, b"".join(self._fields))])

    def _add_node(self, operator: str, inputs: list[str], output: str, attributes: dict[str, float]) -> str:
        domain, _, kind = operator.rpartition(".")
        fields = [_field(1, name) for name in inputs]
        fields += [_field(2, output), _field(4, kind), _field(7, domain)]
        fields += [_field(5, _attribute(name, value)) for name, value in attributes.items()]
        self._fields.append(_field(1, b"".join(fields)))
        return output

    def _new_name(self) -> str:
        return f"v{len(self._fields)}"


def _value_info(name: str, element_type: int) -> bytes:
    return _field(1, name) + _field(2, _field(1, _field(1, element_type)))


def _attribute(name: str, value: float) -> bytes:
    value_field, kind = (3, 2) if isinstance(value, int) else (2, 1)
    return _field(1, name) + _field(value_field, value) + _field(20, kind)


def _field(number: int, value: float | str | bytes) -> bytes:
    if isinstance(value, int):
        return _varint(number << 3) + _varint(value)
    if isinstance(value, float):
        return _varint(number << 3 | 5) + struct.pack("<f", value)
    data = value.encode() if isinstance(value, str) else value
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def _varint(number: int) -> bytes:
    digits = []
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])
