"""This pass rebuilds a graph with padded tensors, and adds the true sizes of its outputs as further outputs."""

from __future__ import annotations

from collections.abc import Sequence

from irbridge import ops
from irbridge.build.builder import Builder
from irbridge.build.replay import Replay, builder_after
from irbridge.errors import Problem, Remedy, UnsupportedError, quoted
from irbridge.ir import Dim, Expr, Graph, Model, Node, Note, Origin, Port, Value, dims
from irbridge.ir.dtypes import INT32
from irbridge.ir.liveness import remove_dead_nodes, symbols_of
from irbridge.ir.names import UniqueNames
from irbridge.lowering.decompositions.suppression import picked_detections
from irbridge.passes import obstacles
from irbridge.passes.static_shapes.rules import pads
from irbridge.passes.static_shapes.sizes import PaddedNode, Sizes


class _UnpaddableError(Exception):
    """Carries the Problem that stops the pass."""


class _Padder(Replay):
    def __init__(self, trusts_declarations: bool) -> None:
        super().__init__()
        self._trusts_declarations = trusts_declarations
        self.sizes, self.notes = Sizes(), list[Note]()
        self._listed: dict[tuple[Builder, Value], tuple[Dim, Value]] = {}
        """Exporters list the set elements of one mask anew for each tensor that it picks from."""

    def step(self, b: Builder, node: Node, operands: list[Value], sizes: dict[str, Dim]) -> Sequence[Value]:
        op, at = node.op, PaddedNode(b, node, self.sizes)
        try:
            if isinstance(op, ops.BindDim):
                return self._bind(at, op, operands[0])
            if isinstance(op, ops.PickDetections):
                return self._detections(at, op, operands)
            if isinstance(op, ops.If):
                return self._branch(at, op, operands)
            if isinstance(op, ops.While):
                if not all(old is new or old.type.is_static for old, new in zip(op.body.inputs, op.body.outputs)):
                    raise UnsupportedError("the loop changes a size, and nothing bounds that")
                return super().step(b, node, operands, {})
            return self._plain(at, operands)
        except UnsupportedError as error:
            raise _UnpaddableError(Problem(str(node.origin), str(error))) from None

    def _plain(self, at: PaddedNode, operands: list[Value]) -> Sequence[Value]:
        op, key = at.node.op, (at.b, *operands[:1])
        if not (symbols_of([*at.node.inputs, *at.node.outputs]) or (op.fields and op.symbols())):
            return at.b.emit(op, *operands)
        if isinstance(op, ops.NonZero) and key in self._listed:
            size, listed = self._listed[key]  # type: ignore[index]
            self.sizes.equate(op.size, size)
            return [at.b.cast(listed, op.dtype)]
        resolved = op.map_dims(self.sizes.resolved)
        if not (op.defines or resolved.symbols() or dims.symbols_in(size for shape in at.shapes for size in shape)):
            return at.b.emit(resolved, *operands)
        if (results := pads.first(at, op, operands)) is None:
            raise UnsupportedError(f"{op.name} cannot work on a tensor that is padded to a fixed size")
        results = [results] if isinstance(results, Value) else results
        if isinstance(op, ops.NonZero):
            self._listed[key] = op.size, results[0]  # type: ignore[index]
        return [at.fitted(new, old.shape) for new, old in zip(results, at.node.outputs)]

    def _bind(self, at: PaddedNode, op: ops.BindDim, size: Value) -> Sequence[Value]:
        if (known := size.scalar()) is not None:
            self.sizes.equate(op.size, int(known))
        elif op.declared is not None and self._trusts_declarations:
            self.sizes.equate(op.size, op.declared)
            detail = f"always takes the {op.declared} elements that the source declares for its result"
            self.notes.append(Note("warning", str(at.node.origin), detail))
        else:
            self.sizes.define(op.size, at.b.cast(size, INT32))
        return [size]

    def _detections(self, at: PaddedNode, op: ops.PickDetections, operands: list[Value]) -> Sequence[Value]:
        inner = Builder(symbols=at.b.symbols)
        inner.origin = at.node.origin
        graph = inner.finish(picked_detections(inner, op, *(inner.input(x.type) for x in at.node.inputs)))
        results = self.run(at.b, graph, operands)
        self.sizes.equate(op.size, graph.outputs[0].shape[0])
        return results

    def _branch(self, at: PaddedNode, op: ops.If, operands: list[Value]) -> Sequence[Value]:
        """Each branch also gives the true value of every size that differs between them."""
        if (choice := operands[0].scalar()) is not None:
            results = self.run(at.b, graph := op.graphs[not choice], operands[1:])
            for place, axis in _differing_axes(op):
                self.sizes.equate(op.results[place].shape[axis], graph.outputs[place].shape[axis])
            return results
        axes, count = _differing_axes(op), len(op.results)
        for graph in op.graphs if axes else ():  # A trial finds the bounds.
            self.run(at.b.nested(), graph, operands[1:])
        true = {(i, a): {self.sizes.resolved(graph.outputs[i].shape[a]) for graph in op.graphs} for i, a in axes}
        most = {key: max(map(self.sizes.bound, sizes)) for key, sizes in true.items()}

        def arm(b: Builder, graph: Graph) -> list[Value]:
            results, branch = self.run(b, graph, operands[1:]), PaddedNode(b, at.node, self.sizes)
            shapes = [[most.get((i, a), size) for a, size in enumerate(y.shape)] for i, y in enumerate(results)]
            true_sizes = (branch.true_size(graph.outputs[i].shape[a]) for i, a in axes)
            return [*map(branch.fitted, results, shapes), *true_sizes]

        made = at.b.branch(operands[0], lambda b: arm(b, op.then), lambda b: arm(b, op.otherwise))
        for (i, a), size in zip(axes, made[count:]):
            if true[i, a] == {most[i, a]}:
                self.sizes.equate(op.results[i].shape[a], most[i, a])
            else:
                self.sizes.define(op.results[i].shape[a], size, most[i, a])
        return made[:count]


def _differing_axes(op: ops.If) -> list[tuple[int, int]]:
    pairs = enumerate(zip(op.results, op.then.outputs))
    return [(i, a) for i, (type, y) in pairs for a, size in enumerate(type.shape) if size != y.shape[a]]


def fix_sizes(model: Model, pads_outputs: bool) -> list[Problem]:
    """Without `pads_outputs`, the model changes only if each output has a fixed size as it is.

    Sizes are followed at run time where that is possible. Only otherwise is a size that the source declares relied on.
    """
    graph = model.graph
    if any(isinstance(node.op, ops.BindDim) and node.op.declared is not None for node in graph.walk()):
        _fix_sizes(model, False, _Padder(trusts_declarations=False))
    return _fix_sizes(model, pads_outputs, _Padder(trusts_declarations=True)) if model.graph is graph else []


def _fix_sizes(model: Model, pads_outputs: bool, padder: _Padder) -> list[Problem]:
    graph, b = model.graph, builder_after(model.graph)
    if symbols_of(graph.inputs) or graph.has(ops.Opaque):
        return obstacles.unfixed_inputs(model) if pads_outputs else []
    try:
        outputs = padder.run(b, graph, [b.input(x.type, x.name) for x in graph.inputs])
    except _UnpaddableError as error:
        problem: Problem = error.args[0]
        return [problem, *obstacles.unfixed_sizes(model)] if pads_outputs else []
    shapes = [tuple(map(padder.sizes.resolved, y.shape)) for y in graph.outputs]
    unfixed = [name for name, shape in zip(model.output_names, shapes) if dims.symbols_in(shape)]
    if unfixed and not pads_outputs:
        cause = f"has no fixed size; pass {Remedy('fixed_size', True)} to pad it to its upper bound"
        return [*(Problem(f"output {quoted(name)}", cause) for name in unfixed), *obstacles.unfixed_sizes(model)]
    at, ports = PaddedNode(b, Node(ops.Identity(), (), (), Origin("")), padder.sizes), len(model.outputs)
    counts = _count_outputs(model, at, shapes)
    for index, port in enumerate(model.outputs[:ports]):
        b.origin = Origin(port.name)
        outputs[index] = at.masked(outputs[index], shapes[index], 0)
    model.graph = b.finish([*outputs[:ports], *counts, *outputs[ports:]])
    remove_dead_nodes(model.graph)
    model.notes += dict.fromkeys(padder.notes)
    return []


def _count_outputs(model: Model, at: PaddedNode, shapes: Sequence[Sequence[Dim]]) -> list[Value]:
    """Adds an output for each true size, named after the first output that has that size."""
    names, axes = UniqueNames((*model.input_names, *model.output_names)), dict[Dim, list[tuple[Port, int]]]()
    for port, shape in zip(model.outputs, shapes):
        for axis, size in enumerate(shape):
            if isinstance(size, Expr):
                axes.setdefault(size, []).append((port, axis))
    counts = []
    for size, padded in axes.items():
        name = names.claim(f"{padded[0][0].name}_count")
        at.b.origin = Origin(name)
        counts.append(at.b.reshape(at.true_size(size), (1,)))
        model.outputs.append(Port(name, counts=tuple((port.former_name or port.name, axis) for port, axis in padded)))
        for port, axis in padded:
            detail = f"axis {axis} is padded with zeros to {at.sizes.bound(size)}; {quoted(name)} has its true size"
            model.note("padded", f"output {quoted(port.name)}", detail)
    return counts
