"""Text-in, text-out tests of passes, in the syntax of irbridge.ir.printer. Nested graphs are not parsed."""

import re
import zlib
from textwrap import dedent

import numpy as np

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.ir import TensorType, dims, dtypes
from irbridge.ir.evaluator import evaluate
from irbridge.ir.printer import format_graph
from irbridge.ir.validator import validate
from tests.support.graphs import as_model, assert_results

_TYPE = r"\w+\[[^\]]*\]"
_DECLARED = re.compile(rf"%(\w+): ({_TYPE})")
_OPERAND = re.compile(rf"const %(\w+): ({_TYPE})|({_TYPE})\(([^)]*)\)|%(\w+)")
_NODE = re.compile(rf"(.*?) = (\w+(?:\(.*?\))?) ((?:const |%|{_TYPE}).*)")
_WORDS = *ops.Layout, *(item for item in vars(dtypes).values() if isinstance(item, dtypes.DType))
_NAMES = vars(ops) | {repr(word): word for word in _WORDS}


def _type(text):
    name, sizes = text[:-1].split("[")
    shape = (int(size) if size.isdigit() else dims.symbol(size) for size in re.findall(r"\w+", sizes))
    return TensorType(dtypes.named(name), tuple(shape))


def _noise(name, type):
    """Positive, so that it can be a variance or a divisor."""
    shape = [size if isinstance(size, int) else 3 for size in type.shape]
    return np.random.default_rng(zlib.crc32(name.encode())).uniform(0.5, 3, shape).astype(type.dtype.numpy)


def _operands(b, text, values):
    for constant, its_type, literal_type, numbers, name in _OPERAND.findall(text):
        if literal_type:
            type = _type(literal_type)
            yield b.constant(np.reshape([float(number) for number in numbers.split(",")], type.shape), type.dtype)
        elif constant:
            type = _type(its_type)
            yield values.setdefault(constant, b.constant(_noise(constant, type), type.dtype, constant))
        else:
            yield values[name]


def parse_graph(text):
    """Exactly these nodes. A named constant holds noise, and a declared type must be the one that the op gives."""
    head, *body, tail, _ = map(str.strip, text.strip().splitlines())
    b = Builder(literal=True)
    values = {name: b.input(_type(type), name) for name, type in _DECLARED.findall(head)}
    for line in body:
        results, op, operands = _NODE.fullmatch(line).groups()
        made = b.emit(eval(op if "(" in op else f"{op}()", dict(_NAMES)), *_operands(b, operands, values))
        for value, (name, type) in zip(made, _DECLARED.findall(results), strict=True):
            assert value.type == _type(type), line
            value.name, values[name] = name, value
    return b.finish(list(_operands(b, tail, values)))


def assert_becomes(run_pass, before, after, tolerance=1e-5):
    """`run_pass(model)` turns one text into the other. It keeps the results too, unless `tolerance` is None."""
    model = as_model(parse_graph(before))
    feeds = [_noise(x.name, x.type) for x in model.graph.inputs]
    expected = evaluate(model.graph, feeds)
    assert not run_pass(model)
    validate(model.graph)
    assert format_graph(model.graph) == dedent(after).strip()
    if tolerance is not None:
        assert_results(evaluate(model.graph, feeds), expected, tolerance, tolerance)
