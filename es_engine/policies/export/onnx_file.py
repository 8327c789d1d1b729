"""The export as an ONNX graph of standard operators."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import es_engine
from es_engine.errors import require
from es_engine.policies.export.graph import GraphPolicy, Signature, Tensors, signatures, step
from es_engine.policies.export.parts import parts_of
from es_engine.policies.policy import Policy

_OPSET, _IR_VERSION = 17, 8
_OPERATORS = {"subtract": "Sub", "multiply": "Mul", "minimum": "Min", "maximum": "Max"}  # others are capitalised


def write(policy: Policy, path: Path) -> None:
    onnx, parts = require("onnx", "onnx"), parts_of(policy)
    helper, ops = onnx.helper, _Nodes(onnx)
    inputs, outputs = signatures(parts)
    for name, tensor in step(ops, parts, {name: name for name in inputs}).items():
        ops.nodes.append(helper.make_node("Identity", [tensor], [name]))
    labels = {leaf["name"]: leaf["label"] for leaf in parts["observations"] + parts["actions"]}

    def declared(signature: Signature) -> list[Any]:
        return [
            helper.make_tensor_value_info(name, ops.element(dtype), ["batch", *shape], labels.get(name, ""))
            for name, (shape, dtype) in signature.items()
        ]

    graph = helper.make_graph(ops.nodes, "policy", declared(inputs), declared(outputs), ops.constants)
    origin = {"producer_name": "es-engine", "producer_version": es_engine.__version__}
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, **origin)
    onnx.checker.check_model(model)
    path.write_bytes(model.SerializeToString())


def load(policy: Policy, path: Path) -> GraphPolicy:
    runtime = require("onnxruntime", "onnx")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 1
    session = runtime.InferenceSession(path.read_bytes(), options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]

    def run(given: Tensors) -> Tensors:
        return dict(zip(names, session.run(names, given), strict=True))

    return GraphPolicy(policy, run)


class _Nodes:
    """`Operations` on tensors that are known by name."""

    def __init__(self, onnx: Any) -> None:
        self._onnx = onnx
        self.nodes: list[Any] = []
        self.constants: list[Any] = []

    def element(self, dtype: str) -> Any:
        return self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))

    def apply(self, name: str, *operands: Any) -> str:
        return self._node(_OPERATORS.get(name, name.capitalize()), *operands)

    def cast(self, x: str, dtype: str) -> str:
        return self._node("Cast", x, to=self.element(dtype))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        if 0 in shape:  # the batch cannot be inferred from no numbers
            whole = self._node("Concat", self._node("Shape", x, end=1), np.array(shape, np.int64), axis=0)
            return self._node("Reshape", x, whole, allowzero=1)
        return self._node("Reshape", x, np.array([-1, *shape], np.int64))

    def transpose(self, x: str, axes: Sequence[int]) -> str:
        return self._node("Transpose", x, perm=axes)

    def take(self, x: str, columns: Any) -> str:
        return self._node("Gather", x, columns, axis=1)

    def join(self, rows: Sequence[str]) -> str:
        return self._node("Concat", *rows, axis=1) if len(rows) > 1 else rows[0]

    def argmax(self, x: str) -> str:
        return self._node("ArgMax", x, axis=-1, keepdims=0)

    def dense(self, x: str, kernel: Any, bias: Any = None) -> str:
        return self._node("Gemm", x, kernel, bias)

    def convolve(self, x: str, strides: Sequence[int], kernel: Any, bias: Any = None) -> str:
        planes = self._node(
            "Conv", self.transpose(x, [0, 3, 1, 2]), kernel.transpose(3, 2, 0, 1), bias, strides=strides
        )
        return self.transpose(planes, [0, 2, 3, 1])

    def _node(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands if each is not None]
        result = f"{operator}_{len(self.nodes)}"
        self.nodes.append(self._onnx.helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, array: Any) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(self._onnx.numpy_helper.from_array(array, name))
        return name
