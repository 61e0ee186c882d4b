"""Reads branches, loops, composites and variables. A variable that a nested graph changes is one more result."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError
from irbridge.frontends.operands import as_scalar
from irbridge.frontends.tflite.call import Call
from irbridge.frontends.tflite.program import Variable, called_subgraphs, passed_operands
from irbridge.frontends.tflite.registry import reads
from irbridge.ir import Value
from irbridge.ir.dtypes import BOOL, UNKNOWN
from irbridge.ir.types import require


def _arguments(call: Call) -> list[Value]:
    reader, tensors = call.reader, passed_operands(call.operator)
    require(None not in call.input_records, "an input is missing")
    return [reader.at_run_time(tensor) for tensor in tensors if not reader.is_handle(tensor)]


def _keep_variables(call: Call, changed: Sequence[Variable], results: Sequence[Value]) -> Sequence[Value]:
    count = len(results) - len(changed)
    call.reader.variables.update(zip(changed, results[count:]))
    return results[:count]


def _as_condition(b: Builder, x: Value) -> Value:
    if x.dtype is UNKNOWN:
        raise UnsupportedError(_first_cause(b))
    require(x.dtype is BOOL, f"the condition must be one bool, not {x.type}")
    return as_scalar(b, x, "the condition")


def _first_cause(b: Builder) -> str:
    """Returns why a nested graph has a value of unknown type, since that graph is dropped with its opaque nodes."""
    return next((node.op.cause for node in b.nodes if isinstance(node.op, ops.Opaque) and node.op.cause), "")


@reads("IF", stored=True)
def branch(call: Call) -> Sequence[Value]:
    reader, arguments, subgraphs = call.reader, _arguments(call), called_subgraphs(call.operator)
    changed = list({variable: None for index in subgraphs for variable in reader.program.assigned[index]})

    def run(index: int, b: Builder) -> list[Value]:
        variables = dict(reader.variables)
        return reader.run_nested(b, index, arguments, variables) + [variables[variable] for variable in changed]

    results = call.b.branch(_as_condition(call.b, call.stored(0)), *(partial(run, index) for index in subgraphs))
    return _keep_variables(call, changed, results)


@reads("WHILE", stored=True)
def loop(call: Call) -> Sequence[Value]:
    reader, arguments, (test, step) = call.reader, _arguments(call), called_subgraphs(call.operator)
    if reader.program.assigned[test]:
        raise UnsupportedError("the loop's condition assigns to a variable")
    changed, count = list(reader.program.assigned[step]), len(arguments)

    def run(index: int, b: Builder, carried: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        variables = reader.variables | dict(zip(changed, carried[count:]))
        return reader.run_nested(b, index, carried[:count], variables), [variables[variable] for variable in changed]

    def condition(b: Builder, *carried: Value) -> Value:
        outputs, _ = run(test, b, carried)
        require(len(outputs) == 1, "the condition must give one bool")
        return _as_condition(b, outputs[0])

    def body(b: Builder, *carried: Value) -> list[Value]:
        outputs, variables = run(step, b, carried)
        if any((old.dtype is UNKNOWN) != (new.dtype is UNKNOWN) for old, new in zip(carried, outputs)):
            raise UnsupportedError(_first_cause(b))
        return outputs + variables

    initial = [*arguments, *(reader.variables[variable] for variable in changed)]
    return _keep_variables(call, changed, call.b.loop(initial, condition, body))


@reads("STABLEHLO_COMPOSITE", stored=True)
def composite(call: Call) -> Sequence[Value]:
    """A composite names a function for accelerators, and its subgraph says what that computes."""
    (index,) = called_subgraphs(call.operator)
    return call.reader.run_nested(call.b, index, _arguments(call), call.reader.variables)


@reads("VAR_HANDLE", "CALL_ONCE", stored=True)
def resolved_beforehand(call: Call) -> Sequence[Value]:
    """Handles and initial values are known before the first operator is read."""
    return ()


def _variable(call: Call) -> Variable:
    return call.reader.program.handles[call.subgraph_index, call.operator.inputs[0]]


@reads("READ_VARIABLE", stored=True)
def read_variable(call: Call) -> Value:
    require(_variable(call) in call.reader.variables, "the variable is read before it has a value")
    return call.reader.variables[_variable(call)]


@reads("ASSIGN_VARIABLE", stored=True)
def assign_variable(call: Call) -> Sequence[Value]:
    new, old = call.stored(1), call.reader.variables.get(_variable(call))
    if old is not None and not old.type.fits(new.type):
        raise UnsupportedError(f"a variable changes from {old.type} to {new.type}, and a state has one type")
    call.reader.variables[_variable(call)] = call.b.reshape(new, old.shape) if old else new
    return ()
