"""Finds out which subgraphs an entry point reaches, and which variables each of them assigns to."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from functools import cache

from irbridge import limits
from irbridge.errors import InvalidModelError, UnsupportedError, quoted
from irbridge.formats.tflite import ethos_u
from irbridge.formats.tflite.passthrough import RecurrentLayer
from irbridge.formats.tflite.records import ABSENT, ModelRecord, Operator, Subgraph, TensorRecord
from irbridge.ir.names import UniqueNames

Variable = tuple[str, str] | tuple[int, int]
"""A resource variable is known by its container and name, and a variable tensor by its subgraph and index."""

_CALLED_SUBGRAPHS = {
    "IF": ("then_subgraph_index", "else_subgraph_index"),
    "WHILE": ("cond_subgraph_index", "body_subgraph_index"),
    "CALL_ONCE": ("init_subgraph_index",),
    "STABLEHLO_COMPOSITE": ("decomposition_subgraph_index",),
}


def called_subgraphs(operator: Operator) -> list[int]:
    return [operator.options[name] for name in _CALLED_SUBGRAPHS.get(operator.code, ())]


def passed_operands(operator: Operator) -> Sequence[int]:
    """Returns the tensors that become the inputs of the subgraphs which an operator calls."""
    return operator.inputs[1:] if operator.code == "IF" else operator.inputs


class Program:
    """The part of a file that one entry point uses. Handles of variables are resolved here, and never become values."""

    def __init__(self, file: ModelRecord, entry: int) -> None:
        self.file, self.entry = file, entry
        self.handles: dict[tuple[int, int], Variable] = {}
        """Maps the subgraph and index of each handle to its variable."""
        self.declarations: dict[Variable, TensorRecord] = {}
        """Holds a tensor with the type and shape of each variable, in the order of their first use."""
        self.assigned: dict[int, dict[Variable, None]] = {}
        """Lists, for each subgraph that is reached, the variables that it or a subgraph within it may change."""
        self.initialisers: list[int] = []
        """Lists the subgraphs that run once, before the first call."""
        self.dynamic_range_layers: dict[str, Operator] = {}
        """Holds, by their nodes' names, the operators whose kernels quantise a float input on each call."""
        self._arena_names = ethos_u.arena_variables(file)
        self.recurrent_layers: list[RecurrentLayer] = []
        self.operators_read = 0
        self.names = cache(lambda index: _tensor_names(file.subgraphs[index]))
        self._scan(entry, ())

    def operator_counts(self) -> Counter[str]:
        return Counter(operator.name for index in self.assigned for operator in self.file.subgraphs[index].operators)

    def variable_in(self, subgraph: int, tensor: int) -> Variable:
        """Returns the variable that a tensor is, if it is one. Vela gives a resource variable several tensors."""
        name = self.file.subgraphs[subgraph].tensors[tensor].name
        return ("", name.partition(":")[2]) if name in self._arena_names else (subgraph, tensor)

    def is_in_arena(self, record: TensorRecord) -> bool:
        return record.name in self._arena_names

    def variable_name(self, variable: Variable) -> str:
        first, second = variable
        return self.names(first)[second] if isinstance(second, int) else second or "variable"

    def _scan(self, index: int, callers: tuple[int, ...]) -> None:
        if index in callers or len(callers) > limits.MAX_NESTING:
            raise InvalidModelError(f"subgraph {index} calls itself, or lies deeper than {limits.MAX_NESTING} calls")
        if index in self.assigned:
            return
        subgraph, assigned = self.file.subgraphs[index], dict[Variable, None]()
        for operator in subgraph.operators:
            for tensor in operator.inputs:
                if tensor != ABSENT and subgraph.tensors[tensor].is_variable and tensor not in subgraph.inputs:
                    self.declarations[index, tensor], assigned[index, tensor] = subgraph.tensors[tensor], None
            for tensor in (*operator.inputs, *operator.outputs) if operator.name == ethos_u.OPERATOR else ():
                if tensor != ABSENT and self.is_in_arena(record := subgraph.tensors[tensor]):
                    self.declarations.setdefault(variable := self.variable_in(index, tensor), record)
                    assigned |= {variable: None} if tensor in operator.outputs else {}
            if operator.code == "VAR_HANDLE":
                for tensor in operator.outputs:
                    self._bind(index, tensor, (operator.options["container"], operator.options["shared_name"]))
            elif operator.code in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
                assigned |= self._scan_access(index, operator)
            for callee in called_subgraphs(operator):
                assigned |= self._scan_call(operator, callee, (*callers, index))
        self.assigned[index] = assigned

    def _scan_access(self, index: int, operator: Operator) -> dict[Variable, None]:
        tensors = (*operator.inputs, *operator.outputs)
        if len(tensors) != 2 or ABSENT in tensors or (variable := self.handles.get((index, tensors[0]))) is None:
            raise UnsupportedError(f"a {operator.code} in subgraph {index} has no handle that VAR_HANDLE made")
        self.declarations.setdefault(variable, self.file.subgraphs[index].tensors[tensors[1]])
        return {variable: None} if operator.code == "ASSIGN_VARIABLE" else {}

    def _scan_call(self, operator: Operator, callee: int, callers: tuple[int, ...]) -> dict[Variable, None]:
        caller, operands = callers[-1], passed_operands(operator)
        if not 0 <= callee < len(self.file.subgraphs):
            raise InvalidModelError(f"a {operator.code} in subgraph {caller} calls subgraph {callee}, which is missing")
        handles = {at: self.handles[caller, x] for at, x in enumerate(operands) if (caller, x) in self.handles}
        for at, tensor in enumerate(self.file.subgraphs[callee].inputs):
            if at in handles:
                self._bind(callee, tensor, handles[at])
        self._scan(callee, callers)
        for result, tensor in zip(self.file.subgraphs[callee].outputs, operator.outputs):
            if (callee, result) in self.handles:
                self._bind(caller, tensor, self.handles[callee, result])
        if operator.code != "CALL_ONCE":
            return self.assigned[callee]
        self.initialisers += [callee] * (callee not in self.initialisers)
        return {}

    def _bind(self, subgraph: int, tensor: int, variable: Variable) -> None:
        if self.handles.setdefault((subgraph, tensor), variable) != variable:
            raise UnsupportedError(f"the handle {quoted(self.names(subgraph)[tensor])} stands for several variables")


def _tensor_names(subgraph: Subgraph) -> list[str]:
    """Gives each tensor a name of its own, since those in a file may be empty or repeated. The ports choose first."""
    unique, names = UniqueNames(), dict[int, str]()
    for index in dict.fromkeys((*subgraph.inputs, *subgraph.outputs, *range(len(subgraph.tensors)))):
        names[index] = unique.claim(subgraph.tensors[index].name or f"tensor_{index}")
    return [names[index] for index in range(len(names))]
