"""Builds an int8 ONNX model from the safetensors weights of a BERT or RoBERTa, so that running it needs no torch.

The graph takes one unpadded text at a time, and so has no attention mask. It takes the tokens' vectors and not their
numbers: the table of those is most of a multilingual model, and stays on disk.
"""

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from keepfs.errors import ProviderError
from keepfs.providers.local.files import ModelFiles
from keepfs.providers.local.tensors import Tensors

WORD_TABLE = "embeddings.word_embeddings.weight"
WORD_VECTORS = "word_vectors"
"""The graph's input, which is rows of `WORD_TABLE`."""

# Element types, as onnx.proto numbers them.
_FLOAT = 1
_INT8 = 3
_INT64 = 7
_ELEMENT_TYPES = {"float32": _FLOAT, "int8": _INT8, "int64": _INT64}
_IR_VERSION = 8
_OPERATOR_SETS = {"": 17, "com.microsoft": 1}

_FAMILIES = ("bert", "roberta", "xlm-roberta")
_ARCHITECTURE = {"hidden_act": "gelu", "position_embedding_type": "absolute"}
# Seven bits: with eight, the 16-bit sums overflow on x86 processors without VNNI.
_MATRIX_STEPS = 63


def convert(files: ModelFiles) -> bytes:
    """The content of an ONNX file for this model."""
    config = files.settings("config.json")
    is_unusual = any(config.get(key, value) != value for key, value in _ARCHITECTURE.items())
    if is_unusual or config.get("model_type", "bert") not in _FAMILIES:
        raise ProviderError(f"{files.model} has no ONNX weights and is not a plain BERT. Choose an ONNX export of it.")
    return _Bert(config, Tensors(files.weights)).build()


class _Bert:
    def __init__(self, config: dict[str, Any], weights: Tensors) -> None:
        self._config = config
        self._weights = weights
        self._graph = _Graph()

    def build(self) -> bytes:
        hidden = self._embeddings()
        for layer in range(self._config["num_hidden_layers"]):
            hidden = self._layer(hidden, f"encoder.layer.{layer}")
        if "classifier.weight" not in self._weights:
            return self._graph.finish(hidden, "last_hidden_state")
        first_token = self._graph.node("Gather", hidden, np.array(0, np.int64), axis=1)
        pooled = self._graph.node("Tanh", self._exact_linear(first_token, "pooler.dense"))
        return self._graph.finish(self._exact_linear(pooled, "classifier"), "logits")

    def _embeddings(self) -> str:
        node = self._graph.node
        words = self._graph.input(WORD_VECTORS, _FLOAT)
        types = self._graph.input("token_type_ids", _INT64)
        segments = node("Gather", self._array("embeddings.token_type_embeddings.weight"), types)
        # RoBERTa numbers positions from one past its padding token.
        first = 0 if self._config.get("model_type", "bert") == "bert" else self._config.get("pad_token_id", 1) + 1
        all_positions = self._array("embeddings.position_embeddings.weight")[None, first:]
        start = np.array([0], np.int64)
        axis = np.array([1], np.int64)
        positions = node("Slice", all_positions, start, node("Shape", types, start=1), axis)
        return self._add_and_normalise(node("Add", words, segments), positions, "embeddings")

    def _layer(self, hidden: str, name: str) -> str:
        node = self._graph.node
        heads = [self._linear(hidden, f"{name}.attention.self.{part}") for part in ("query", "key", "value")]
        attended = node("com.microsoft.MultiHeadAttention", *heads, num_heads=self._config["num_attention_heads"])
        attended = self._linear(attended, f"{name}.attention.output.dense")
        hidden = self._add_and_normalise(attended, hidden, f"{name}.attention.output")
        wide = node("com.microsoft.Gelu", self._linear(hidden, f"{name}.intermediate.dense"))
        return self._add_and_normalise(self._linear(wide, f"{name}.output.dense"), hidden, f"{name}.output")

    def _linear(self, value: str, name: str) -> str:
        weight, bias = self._weight_and_bias(name)
        matrix, scales = _quantise(weight, _MATRIX_STEPS)
        return self._graph.node("com.microsoft.DynamicQuantizeMatMul", value, matrix.T, scales[:, 0], "", bias)

    def _exact_linear(self, value: str, name: str) -> str:
        return self._graph.node("Gemm", value, *self._weight_and_bias(name), transB=1)

    def _add_and_normalise(self, value: str, residual: str, name: str) -> str:
        return self._graph.node(
            "LayerNormalization",
            self._graph.node("Add", value, residual),
            *self._weight_and_bias(f"{name}.LayerNorm"),
            epsilon=float(self._config.get("layer_norm_eps", 1e-12)),
        )

    def _weight_and_bias(self, name: str) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._array(f"{name}.weight"), self._array(f"{name}.bias")

    def _array(self, name: str) -> NDArray[Any]:
        return self._weights.whole(name)


def _quantise(matrix: NDArray[Any], steps: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """The matrix as whole numbers from `-steps` to `steps`, and the scale of each row."""
    scales = np.maximum(np.abs(matrix).max(axis=1, keepdims=True), 1e-12) / steps
    scaled = matrix / scales
    return np.rint(scaled, out=scaled).astype(np.int8), scales.astype(np.float32)


class _Graph:
    """Writes an ONNX model file. Each method adds to the graph, and returns the name of the value that it made.

    The few protobuf fields that are needed are encoded here, which spares every user the 20 MB `onnx` package.
    Field numbers are those of onnx.proto.
    """

    def __init__(self) -> None:
        self._fields = [_field(2, "model")]

    def input(self, name: str, element_type: int) -> str:
        self._fields.append(_field(11, _value_info(name, element_type)))
        return name

    def constant(self, array: NDArray[Any]) -> str:
        name = self._new_name()
        shape = b"".join(_field(1, size) for size in array.shape)
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        header = shape + _field(2, _ELEMENT_TYPES[array.dtype.name]) + _field(8, name)
        self._fields.append(_field(5, header + _field(9, data)))
        return name

    def node(self, operator: str, *inputs: str | NDArray[Any], **attributes: float) -> str:
        """Add an operator, whose name may start with its domain. An array becomes a constant, and "" skips an input."""
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        return self._add_node(operator, names, self._new_name(), attributes)

    def finish(self, value: str, output: str) -> bytes:
        """The model file, with `value` as its only output."""
        self._add_node("Identity", [value], output, {})
        self._fields.append(_field(12, _value_info(output, _FLOAT)))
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
