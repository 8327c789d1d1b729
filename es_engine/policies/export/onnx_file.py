"""The export as an ONNX graph of standard operators."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import es_engine
from es_engine.arrays import Array
from es_engine.errors import require
from es_engine.policies.export.graph import Tensors, TensorType, input_types, output_types, step
from es_engine.policies.export.graph_policy import GraphPolicy
from es_engine.policies.export.parts import PolicyParts
from es_engine.policies.export.space_json import spaces_as_json
from es_engine.policies.policy import Policy

_OPSET = 17
_IR_VERSION = 8
_PRODUCER = "es-engine"
_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "minimum": "Min",
    "maximum": "Max",
    "equal": "Equal",
    "round": "Round",
    "tanh": "Tanh",
    "sigmoid": "Sigmoid",
    "relu": "Relu",
}


def write(policy: Policy, parts: PolicyParts, path: Path) -> None:
    onnx = require("onnx", "onnx")
    model = onnx.helper.make_model(
        _build_graph(onnx, parts),
        opset_imports=[onnx.helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name=_PRODUCER,
        producer_version=es_engine.__version__,
    )
    onnx.helper.set_model_props(model, spaces_as_json(policy))
    onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())


def load(policy: Policy, parts: PolicyParts, path: Path) -> GraphPolicy:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    output_names = [output.name for output in session.get_outputs()]

    def run(inputs: Tensors) -> Tensors:
        outputs = session.run(output_names, inputs)
        return dict(zip(output_names, outputs, strict=True))

    return GraphPolicy(policy, parts, run)


def is_replaceable(path: Path) -> bool:
    """Whether `path` is an earlier export. Such a file begins with its IR version and its producer."""
    onnx = require("onnx", "onnx")
    beginning = onnx.ModelProto(ir_version=_IR_VERSION, producer_name=_PRODUCER).SerializeToString()
    return path.is_file() and path.read_bytes().startswith(beginning)


def _build_graph(onnx: Any, parts: PolicyParts) -> Any:
    ops = _OnnxOperations(onnx)
    inputs = {name: name for name in input_types(parts)}  # in ONNX, a tensor is its name
    for name, tensor in step(ops, parts, inputs).items():
        ops.name_output(tensor, name)

    labels = {tensor.name: tensor.label for tensor in parts.tensors}
    declared_inputs = ops.declare(input_types(parts), labels)
    declared_outputs = ops.declare(output_types(parts), labels)
    return onnx.helper.make_graph(ops.nodes, "policy", declared_inputs, declared_outputs, ops.constants)


class _OnnxOperations:
    """`graph.Operations` that collect ONNX nodes and constants. A tensor is represented by its name."""

    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def name_output(self, x: str, name: str) -> None:
        self.nodes.append(self._onnx.helper.make_node("Identity", [x], [name]))

    def declare(self, types: Mapping[str, TensorType], labels: Mapping[str, str]) -> list[Any]:
        """ONNX's declarations of these inputs or outputs. A label becomes the doc string of its tensor."""
        declarations = []
        for name, tensor_type in types.items():
            element_type = self._element_type(tensor_type.dtype)
            shape = ["batch", *tensor_type.shape]
            label = labels.get(name, "")
            declarations.append(self._onnx.helper.make_tensor_value_info(name, element_type, shape, label))
        return declarations

    def apply(self, name: str, *operands: Any) -> str:
        return self._node(_OPERATORS[name], *operands)

    def cast(self, x: str, dtype: str) -> str:
        return self._node("Cast", x, to=self._element_type(dtype))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        if 0 not in shape:
            return self._node("Reshape", x, np.array([-1, *shape], np.int64))
        # ONNX cannot infer the length -1 for a tensor that holds no numbers.
        batch_size = self._node("Shape", x, end=1)
        full_shape = self._node("Concat", batch_size, np.array(shape, np.int64), axis=0)
        return self._node("Reshape", x, full_shape, allowzero=1)

    def transpose(self, x: str, axes: Sequence[int]) -> str:
        return self._node("Transpose", x, perm=axes)

    def take(self, x: str, columns: Array) -> str:
        return self._node("Gather", x, columns, axis=1)

    def join(self, tensors: Sequence[str]) -> str:
        if len(tensors) == 1:
            return tensors[0]
        return self._node("Concat", *tensors, axis=1)

    def argmax(self, x: str) -> str:
        return self._node("ArgMax", x, axis=-1, keepdims=0)

    def dense(self, x: str, kernel: Array, bias: Array | None = None) -> str:
        return self._node("Gemm", x, kernel, bias)

    def convolve(self, x: str, strides: Sequence[int], kernel: Array, bias: Array | None = None) -> str:
        channels_first = self.transpose(x, [0, 3, 1, 2])
        onnx_kernel = kernel.transpose(3, 2, 0, 1)  # (filter, channel, row, column)
        result = self._node("Conv", channels_first, onnx_kernel, bias, strides=strides)
        return self.transpose(result, [0, 2, 3, 1])

    def _element_type(self, dtype: str) -> Any:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def _node(self, operator: str, *operands: str | Array | None, **attributes: Any) -> str:
        """Add a node and return its result. An array becomes a constant, and None is left out."""
        inputs = []
        for operand in operands:
            if isinstance(operand, str):
                inputs.append(operand)
            elif operand is not None:
                inputs.append(self._constant(operand))
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, inputs, [result], **attributes))
        return result

    def _constant(self, array: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name
