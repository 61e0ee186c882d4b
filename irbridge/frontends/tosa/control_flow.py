"""Reads COND_IF and WHILE_LOOP. A variable that their graphs assign to becomes one more result."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from irbridge.build.builder import Builder
from irbridge.errors import UnsupportedError, quoted
from irbridge.frontends.tosa.call import Call
from irbridge.frontends.tosa.program import GRAPH_FIELDS, Block
from irbridge.ir import Value
from irbridge.ir.dtypes import BOOL, UNKNOWN
from irbridge.ir.types import require

if TYPE_CHECKING:
    from irbridge.frontends.tosa.blocks import BlockReader


def _graphs(reader: BlockReader, call: Call) -> list[Block]:
    return [reader.program.find(call.attributes[key], reader.block) for key in GRAPH_FIELDS[call.op]]


def _check_outputs(call: Call, block: Block, outputs: Sequence[Value]) -> None:
    fits = all(x.dtype is UNKNOWN or declared.admits(x.type) for declared, x in zip(call.results, outputs))
    rule = f"the outputs of the graph {quoted(block['name'])} must match the output list"
    require(fits and len(outputs) == len(call.results), rule)


def _keep_variables(reader: BlockReader, written: Sequence[str], results: Sequence[Value]) -> Sequence[Value]:
    count = len(results) - len(written)
    reader.variables.update(zip(written, results[count:]))
    return results[:count]


def _cond_if(reader: BlockReader, call: Call) -> Sequence[Value]:
    require(call.operands, "it must have a condition")
    (condition, *arguments), graphs = call.operands, _graphs(reader, call)
    require(condition.dtype is BOOL and condition.size == 1, f"the condition must be one bool, not {condition.type}")
    written = sorted({name for block in graphs for name in reader.program.variables_written(block)})

    def branch(block: Block, b: Builder) -> list[Value]:
        variables = dict(reader.variables)
        outputs = reader.run_nested(b, block, arguments, variables)
        _check_outputs(call, block, outputs)
        return outputs + [variables[name] for name in written]

    results = reader.b.branch(condition, partial(branch, graphs[0]), partial(branch, graphs[1]))
    return _keep_variables(reader, written, results)


def _while_loop(reader: BlockReader, call: Call) -> Sequence[Value]:
    (test, step), count = _graphs(reader, call), len(call.operands)
    mirrors = count == len(call.results) and all(y.admits(x.type) for x, y in zip(call.operands, call.results))
    require(mirrors, "the output list must match the input list")
    if reader.program.variables_written(test):
        raise UnsupportedError(f"the loop condition {quoted(test['name'])} assigns to a variable")
    written = reader.program.variables_written(step)

    def run(block: Block, b: Builder, carried: Sequence[Value]) -> tuple[list[Value], dict[str, Value]]:
        variables = reader.variables | dict(zip(written, carried[count:]))
        return reader.run_nested(b, block, carried[:count], variables), variables

    def condition(b: Builder, *carried: Value) -> Value:
        outputs, _ = run(test, b, carried)
        require([(x.dtype, x.size) for x in outputs] == [(BOOL, 1)], "the condition graph must give one bool")
        return outputs[0]

    def body(b: Builder, *carried: Value) -> list[Value]:
        outputs, variables = run(step, b, carried)
        _check_outputs(call, step, outputs)
        return outputs + [variables[name] for name in written]

    initial = [*call.operands, *(reader.variables[name] for name in written)]
    return _keep_variables(reader, written, reader.b.loop(initial, condition, body))


READERS: dict[str, Callable[[BlockReader, Call], Sequence[Value]]] = {"COND_IF": _cond_if, "WHILE_LOOP": _while_loop}
