"""Defines the graph IR that all formats share, apart from its ops. Start with `graph.py`, `op.py` and `model.py`."""

from irbridge.ir import dims, dtypes
from irbridge.ir.dims import Dim, Expr, Shape
from irbridge.ir.dtypes import Array, DType
from irbridge.ir.graph import Graph, Node, Origin, Value
from irbridge.ir.model import Model, Note, Port, State
from irbridge.ir.op import Op, SignUse
from irbridge.ir.tensors import ArrayTensor, Tensor
from irbridge.ir.types import TensorType

__all__ = [
    "Array", "ArrayTensor", "DType", "Dim", "Expr", "Graph", "Model", "Node", "Note", "Op", "Origin", "Port", "Shape",
    "SignUse", "State", "Tensor", "TensorType", "Value", "dims", "dtypes",
]  # fmt: skip
