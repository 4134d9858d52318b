"""The few messages of ONNX's file format that a replay needs, as bytes.

Importing the `onnx` package for this would cost every run half a second. The numbers are those of
the fields in onnx.proto, which never change.
"""

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

_IR_VERSION = 9
_OPSET = 18
# For each Python type of an attribute: the field of its value, and ONNX's code for the type.
_ATTRIBUTES: dict[type, tuple[int, int]] = {float: (2, 1), int: (3, 2), str: (4, 3), list: (8, 7)}


def node(kind: str, inputs: Sequence[str], output: str, attributes: dict[str, Any]) -> bytes:
    """Return a `NodeProto`."""
    encoded = []
    for name, value in attributes.items():
        field, code = _ATTRIBUTES[type(value)]
        encoded.append(_message({1: name, field: value, 20: code}))
    return _message({1: list(inputs), 2: output, 4: kind, 5: encoded})


def constant(name: str, element_type: int, array: np.ndarray) -> bytes:
    """Return a `TensorProto`."""
    return _message({1: list(array.shape), 2: element_type, 8: name, 9: array.tobytes()})


def declaration(name: str, element_type: int, shape: Sequence[int]) -> bytes:
    """Return the `ValueInfoProto` of an input or an output."""
    dimensions = _message({1: [_message({1: size}) for size in shape]})
    tensor_type = _message({1: element_type, 2: dimensions})
    return _message({1: name, 2: _message({1: tensor_type})})


def model(
    nodes: list[bytes], constants: list[bytes], inputs: list[bytes], outputs: list[bytes]
) -> bytes:
    """Return a `ModelProto`."""
    graph = _message({1: nodes, 2: "replay", 5: constants, 11: inputs, 12: outputs})
    return _message({1: _IR_VERSION, 7: graph, 8: _message({2: _OPSET})})


def _message(fields: dict[int, Any]) -> bytes:
    """Encode protobuf fields by their numbers. A list is a repeated field."""
    parts = []
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                parts += [_varint(number << 3), _varint(value % 2**64)]
            elif isinstance(value, float):
                parts += [_varint(number << 3 | 5), struct.pack("<f", value)]
            else:
                data = value.encode() if isinstance(value, str) else value
                parts += [_varint(number << 3 | 2), _varint(len(data)), data]
    return b"".join(parts)


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > 0x7F:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)
