"""Holds what the readers of all graphs of one model share."""

from __future__ import annotations

from irbridge import limits
from irbridge.errors import InvalidModelError, UnsupportedError
from irbridge.formats.onnx.protos import Message
from irbridge.frontends.onnx.containers import CONTAINERS
from irbridge.frontends.onnx.nodes import SourceNode, plain_domain
from irbridge.frontends.onnx.operators import find_rule
from irbridge.frontends.onnx.registry import NEWEST_OPSET, Rule
from irbridge.frontends.onnx.schemas import is_unchanged
from irbridge.frontends.onnx.tensors import TensorStore
from irbridge.ir import Dim, Value

_READS_OF_ANY_MODEL = 100_000
_READS_FOR_EACH_NODE = 1200


def opsets_of(proto: Message) -> dict[str, int]:
    """Returns the opsets of a model or a function. Of a domain that is imported twice, the higher version counts."""
    return dict(sorted((plain_domain(entry.domain), entry.version) for entry in proto.opset_import))


class ModelContext:
    def __init__(self, proto: Message, tensors: TensorStore, node_count: int, has_pins: bool) -> None:
        self.tensors: TensorStore = tensors
        self.has_pins = has_pins
        self.opsets = opsets_of(proto)
        self.functions = {(plain_domain(f.domain), f.name, f.overload): f for f in proto.functions}
        self.sizes: dict[str, Dim] = {}
        """This maps the name of each dimension of an input to its size or symbol."""
        self.unknown_inputs: dict[Value, str] = {}
        """This says why each of these inputs has no type in the IR."""
        self._rules: dict[tuple[str, str, int], Rule | None] = {}
        size = node_count + len(proto.graph.initializer)
        self._most_reads = min(_READS_OF_ANY_MODEL + _READS_FOR_EACH_NODE * size, limits.MAX_EXPANDED_NODES + size)
        self._reads = 0

    def spend(self, nodes: int) -> None:
        """Counts nodes against a limit. Calls and loops are read repeatedly, so a tiny file could take for ever."""
        self._reads += nodes
        if self._reads > self._most_reads:
            raise InvalidModelError(f"functions and loops expand beyond the limit of {self._most_reads} nodes")

    def function_for(self, node: SourceNode) -> Message | None:
        return self.functions.get((node.domain, node.origin.operator, node.proto.overload))

    def rule(self, domain: str, operator: str, opset: int) -> Rule | None:
        key = domain, operator, opset
        if key not in self._rules:
            may_have_changed = not domain and opset > NEWEST_OPSET and not is_unchanged(operator, opset)
            self._rules[key] = None if may_have_changed else find_rule(*key)
        return self._rules[key]

    def refusal_of(self, operand: Value) -> UnsupportedError:
        """Returns the error for an operand of unknown type. If an opaque node made it, that node has the cause."""
        if isinstance(operand, CONTAINERS):
            return UnsupportedError("it is given a sequence or an optional, and only tensors are supported")
        return UnsupportedError(self.unknown_inputs.get(operand, ""))
