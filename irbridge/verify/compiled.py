"""Verifies a model that Vela compiled, which may have lost the names, shapes, signs and scales of its ports."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from irbridge.build.builder import Builder
from irbridge.driver.reading import read_whole_model
from irbridge.errors import IRBridgeError, UsageError, quoted
from irbridge.ir import Graph, Model, TensorType, Value
from irbridge.ir.dtypes import BOOL, INT48, INT64
from irbridge.options import ReadOptions, VerifyOptions
from irbridge.passes.quantization.integer_ports import drop_boundary_quantization
from irbridge.runtimes.litert import REFERENCE_KERNELS
from irbridge.verify.comparison import Tolerance
from irbridge.verify.parts import split_like
from irbridge.verify.results import Verification
from irbridge.verify.sessions import Session, Side
from irbridge.verify.trials import Trials

Verify = Callable[[Side, Side, VerifyOptions], Verification]
_SUFFIX = "_vela"
_NOISE_BESIDE_REFERENCE = 0.05
"""Most models give the same bits. Vela rounds a few operators otherwise, such as FULLY_CONNECTED, by one step."""


def verify_compiled(source: Side, result: Side, options: VerifyOptions, verify: Verify) -> Verification:
    """Holds the compiled model to the bits of the TOSA that it came from, where that is at hand, and to the source."""
    compiled = result.model
    if source.model.format == "tflite":
        source = source._replace(runtime=REFERENCE_KERNELS)
    if (alike := with_ports_of(source.model, compiled)) is not None:
        return verify(source, Side(alike), _exact(options) if source.model.format == "tosa" else options)
    if any(port.quantization or port.declared_quantization for port in (*compiled.inputs, *compiled.outputs)):
        return verify(source, Side(compiled), options)
    for path in _tosa_files(source.model, compiled):
        with suppress(IRBridgeError):
            if (alike := with_ports_of(tosa := read_whole_model(path, ReadOptions()), compiled)) is not None:
                break
    else:
        return _by_scales_of_source(source, compiled, options, verify)
    options = options.replace(data=list(options.data)) if isinstance(options.data, Iterator) else options
    found = verify(Side(tosa), Side(alike), _exact(options_for(source.model, tosa, options)))
    found = verify(split_like(source, alike), Side(alike), options) if found else found
    warning = f"Vela keeps no scales of TOSA's ports, so they were taken from {quoted(path)}"
    return replace(found, warnings=(*found.warnings, warning))


def tolerance_beside(source: Session, usual: Tolerance) -> Tolerance:
    """Returns a narrower tolerance if the source ran on the integer kernels that Vela imitates."""
    is_narrow = source.title == REFERENCE_KERNELS.title and usual.quantised and not usual.lossy
    return replace(usual, noise=_NOISE_BESIDE_REFERENCE) if is_narrow else usual


def options_for(source: Model, other: Model, options: VerifyOptions) -> VerifyOptions:
    """Returns options whose samples describe another form of the source."""
    if options.data is None:
        return options.replace(port_map={})
    samples = [dict(zip(other.input_names, trial.inputs[1])) for trial in Trials(source, other, options).usual()]
    return options.replace(data=samples, port_map={})


def _exact(options: VerifyOptions) -> VerifyOptions:
    return options.replace(rtol=0.0, atol=0.0) if options.rtol is None and options.atol is None else options


def _tosa_files(source: Model, compiled: Model) -> list[Path]:
    """Vela writes NAME.tosa as NAME_vela.tflite, by default into a folder within the current one."""
    if not compiled.files:
        return []
    path = compiled.files[0].absolute()
    folders = path.parent, path.parent.parent, *(file.absolute().parent for file in source.files[:1])
    candidates = (folder / f"{path.stem.removesuffix(_SUFFIX)}.tosa" for folder in dict.fromkeys(folders))
    return [candidate for candidate in candidates if candidate.is_file()]


def _by_scales_of_source(source: Side, compiled: Model, options: VerifyOptions, verify: Verify) -> Verification:
    integer = source.model.clone()
    drop_boundary_quantization(integer, insists=False)
    if (alike := with_ports_of(integer, compiled)) is None:
        raise UsageError(
            f"the ports of {compiled.label} do not match those of {source.model.label}, and Vela keeps no scales of "
            "TOSA's ports; put the .tosa file that it compiled beside either of them, or verify against that file"
        )
    return verify(source, Side(alike), options)


def with_ports_of(template: Model, compiled: Model) -> Model | None:
    """Returns the compiled model with the template's interface, or None if their ports hold different bytes."""
    own, wanted = compiled.graph, template.graph
    if (len(compiled.inputs), len(compiled.outputs)) != (len(template.inputs), len(template.outputs)):
        return None
    ends = list(
        zip((*compiled.input_values, *compiled.output_values), (*template.input_values, *template.output_values))
    )
    if not all(_holds_the_same(x.type, y.type) for x, y in ends):
        return None
    own, before, after = own.clone(), Builder(), Builder()
    inputs = [before.input(x.type, x.name) for x in wanted.inputs[: len(template.inputs)]]
    replaced = {old: _viewed(before, new, old.type) for old, new in zip(own.inputs, inputs)}
    for node in own.nodes:
        node.inputs = tuple(replaced.get(x, x) for x in node.inputs)
    results = [replaced.get(y, y) for y in own.outputs]
    results[: len(template.outputs)] = (_viewed(after, y, x.type) for y, x in zip(results, template.output_values))
    graph = Graph([*inputs, *own.inputs[len(inputs) :]], [*before.nodes, *own.nodes, *after.nodes], results)
    alike = compiled.with_graph(graph)
    alike.inputs, alike.outputs = (
        [replace(port, alias=None) for port in side] for side in (template.inputs, template.outputs)
    )
    alike.metadata = compiled.metadata | template.metadata
    return alike


def _holds_the_same(own: TensorType, wanted: TensorType) -> bool:
    """Vela stores a boolean in a byte, and 48 bits in 64."""
    widths = {8 if dtype is BOOL else 64 if dtype is INT48 else dtype.bits for dtype in (own.dtype, wanted.dtype)}
    return len(widths) == 1 and own.dtype.is_float == wanted.dtype.is_float and own.size == wanted.size


def _viewed(b: Builder, x: Value, type: TensorType) -> Value:
    is_cast = {x.dtype, type.dtype} & {BOOL, INT48} or x.dtype is INT64
    return b.reshape(b.cast(x, type.dtype) if is_cast else b.bitcast(x, type.dtype), type.shape)
