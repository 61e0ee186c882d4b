"""Does what all readers share: it keeps the source's names, pins shapes, and cuts the graph where the user asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

from irbridge.build.builder import Builder
from irbridge.errors import InvalidModelError, Remedy, UsageError, quoted
from irbridge.ir import Dim, DType, Graph, Model, Port, Shape, State, TensorType, Value, dims
from irbridge.ir.dtypes import UNKNOWN
from irbridge.ir.graph import ModelInput
from irbridge.ir.liveness import remove_dead_nodes, symbols_in_graph, symbols_of
from irbridge.ir.types import UNKNOWN_TYPE, shapes_fit
from irbridge.options import ReadOptions

_Item = TypeVar("_Item")


class DeclaredInput(NamedTuple):
    """Describes an input under the source's name. A `shape` of None is unranked. Each unnamed size needs its symbol."""

    name: str
    port: Port
    dtype: DType
    shape: Shape | None


class Namespace(Generic[_Item]):
    """Looks a name up among its own, and then in the namespaces around it."""

    parent: Namespace[_Item] | None

    def own(self, name: str) -> _Item | None:
        raise NotImplementedError

    def find(self, name: str) -> _Item | None:
        item = self.own(name)
        return self.parent.find(name) if item is None and self.parent else item

    def __getitem__(self, name: str) -> _Item:
        if (item := self.find(name)) is None:
            raise InvalidModelError(f"{quoted(name)} is used, but not defined before that")
        return item


class Scope(Namespace[Value]):
    """Maps the source's names to the values of one graph. A nested scope also sees the scopes around it."""

    def __init__(self, b: Builder, parent: Scope | None = None) -> None:
        self.b, self.parent = b, parent
        self.values: dict[str, Value] = {}

    def define(self, name: str, value: Value) -> Value:
        """Returns the value that the name stands for from now on, which is another if the graph is cut here."""
        if name in self.values:
            raise InvalidModelError(f"{quoted(name)} is defined twice")
        value.name = value.name or name
        self.values[name] = value
        return value

    def own(self, name: str) -> Value | None:
        return self.values.get(name)


class ModelScope(Scope):
    """Builds the outermost graph. Call `declare_inputs`, `declare_state` for each state, `define`, then `finish`."""

    def __init__(self, options: ReadOptions, *, literal: bool = False) -> None:
        super().__init__(Builder(literal=literal))
        self.options = options
        self.sizes: dict[str, Dim] = dict(options.pinned)
        """This maps the source's symbols to the sizes that the user pinned. Apply it to every declared shape."""
        self._ports: dict[Value, Port] = {}
        self._states: dict[Value, State] = {}
        self._cuts: dict[str, Value] = {}
        self._pinned_shapes: dict[str, tuple[int, ...]] = {}
        self._declared_symbols: list[str] = []
        self._unused_shapes, self._unused_constants = dict(options.shapes), dict(options.constants)

    def declare_inputs(self, inputs: Sequence[DeclaredInput]) -> list[Value]:
        self._declared_symbols = dims.symbols_in(size for declared in inputs for size in declared.shape or ())
        for name in self._declared_symbols:
            self.b.symbols.claim(name)
        pins = [self._pin(x.shape, x.port.name, x.name, x.port.alias) for x in inputs]
        constants, values = [self._frozen(x) for x in inputs], []
        for (name, port, dtype, shape), pin, constant in zip(inputs, pins, constants):
            if constant is not None:
                values.append(Scope.define(self, name, constant))
                continue
            shape = pin if pin is not None or shape is None else self.pinned(shape)
            type = UNKNOWN_TYPE if shape is None or dtype is UNKNOWN else TensorType(dtype, shape)
            values.append(value := Scope.define(self, name, self.b.input(type, name, ModelInput)))
            self._ports[value] = port
            self._cuts.update((given, value) for given in (name, port.name) if given in (self.options.inputs or ()))
        return values

    def _frozen(self, declared: DeclaredInput) -> Value | None:
        """Returns the constant that replaces an input, if any. Its shape pins the input's named dimensions."""
        names = declared.port.name, declared.name, declared.port.alias
        if (name := next((name for name in names if name in self._unused_constants), None)) is None:
            return None
        from irbridge.frontends.frozen_inputs import frozen_value

        shape = declared.shape and self.pinned(declared.shape)
        array = frozen_value(name, self._unused_constants.pop(name), declared.dtype, shape)
        self.sizes.update(
            (symbol, n) for size, n in zip(shape or (), array.shape) if (symbol := dims.symbol_name(size))
        )
        return self.b.constant(array, declared.dtype, declared.name)

    def declare_state(self, state: State, type: TensorType) -> Value:
        """Declares a state, and returns its value at the start of a call."""
        value = self.b.input(type.with_shape(self.pinned(type.shape)), state.name)
        self._states[value] = state
        return value

    def pinned(self, shape: Shape) -> Shape:
        return tuple(dims.substitute(size, self.sizes) for size in shape)

    def _pin(self, declared: Shape | None, *names: str | None) -> tuple[int, ...] | None:
        name = next((name for name in names if name in self._unused_shapes), None)
        if name is None:
            return None
        given = self._unused_shapes.pop(name)
        if declared != given:
            self._pinned_shapes[name] = given
        if declared is not None and not shapes_fit(declared, given):
            raise UsageError(
                f"{Remedy('shapes')} gives {quoted(name)} the shape {list(given)}, but it is {list(declared)}"
            )
        for size, pin in zip(declared or (), given):
            symbol = dims.symbol_name(size)
            if symbol and self.sizes.setdefault(symbol, pin) != pin and symbol in self.options.pinned:
                raise UsageError(
                    f"{Remedy('shapes')} makes dimension {quoted(symbol)} {pin}, "
                    f"but {Remedy('dims')} makes it {self.sizes[symbol]}"
                )
        return given

    def define(self, name: str, value: Value) -> Value:
        if self.options.inputs and name in self.options.inputs:
            value = self._cuts[name] = self._cut_input(name, value)
        return super().define(name, value)

    def _cut_input(self, name: str, value: Value) -> Value:
        if value.dtype is UNKNOWN:
            raise UsageError(f"cannot cut at {quoted(name)}, since its type is not known")
        shape: Shape | None = self._pin(value.shape, name)
        if shape is None:  # An input's sizes are plain names.
            shape = tuple(
                size if isinstance(size, int) or dims.symbol_name(size) in self._declared_symbols
                else dims.symbol(self.b.symbols.claim(f"{name}_{axis}"))
                for axis, size in enumerate(value.shape)
            )  # fmt: skip
        self._declared_symbols += [new for new in dims.symbols_in(shape) if new not in self._declared_symbols]
        cut = self.b.input(TensorType(value.dtype, self.pinned(shape)), name)
        self._ports[cut] = Port(name)
        return cut

    def finish(self, outputs: Sequence[tuple[Port, Value]], new_states: Sequence[Value] = ()) -> Model:
        """Builds the model. `new_states` has the value of each declared state at the end of a call."""
        self._check_options()
        names = tuple(port.name for port, _ in outputs)
        is_cut = bool(self.options.inputs) or tuple(self.options.outputs or names) != names
        if self.options.outputs:
            known = {name: (port, value) for port, value in outputs for name in (port.alias, port.name)}
            outputs = [known.get(name) or (Port(name), self._cut_output(name)) for name in self.options.outputs]
        graph = Graph([*self._ports, *self._states], self.b.nodes, [*(value for _, value in outputs), *new_states])
        if self.options.inputs or self.options.outputs:
            graph.inputs = [*self._needed_inputs(graph), *self._states]
        ports = [self._ports[value] for value in graph.inputs if value in self._ports]
        model = Model(graph, ports, [port for port, _ in outputs], list(self._states.values()))
        model.dim_ranges.update(self.options.ranges)
        model.dim_choices = self.options.choices
        self._note_options(model, is_cut)
        return model

    def _note_options(self, model: Model, is_cut: bool) -> None:
        options = self.options
        if is_cut:
            ends = (("starts at", options.inputs), ("ends at", options.outputs))
            detail = " and ".join(f"{verb} {', '.join(map(quoted, names))}" for verb, names in ends if names)
            model.note("cut", "the graph", f"is cut so that it {detail}")
        for name in options.constants:
            model.note("frozen", f"input {quoted(name)}", "became a constant")
        for name, shape in self._pinned_shapes.items():
            model.note("pinned", f"input {quoted(name)}", f"has the fixed shape {list(shape)}")
        for name, size in options.pinned.items():
            model.note("pinned", f"dimension {quoted(name)}", f"is fixed at {size}")
        for name, (low, high) in options.ranges.items():
            sizes = sorted({choice[name] for choice in options.choices if name in choice})
            detail = f"is one of {', '.join(map(str, sizes))}" if sizes else f"is bounded to {low}..{high}"
            model.note("bounded", f"dimension {quoted(name)}", detail)

    def _cut_output(self, name: str) -> Value:
        if (value := self.find(name)) is None:
            raise UsageError(f"{Remedy('outputs')} names {quoted(name)}, which is no tensor of the model")
        return value

    def _needed_inputs(self, graph: Graph) -> list[Value]:
        """Returns the inputs that were asked for, then any other whose data or sizes the remaining nodes use."""
        remove_dead_nodes(graph)
        used = {*graph.outputs, *(value for node in graph.nodes for value in node.inputs)}
        asked = [self._cuts[name] for name in self.options.inputs or ()]
        needed = list(dict.fromkeys([*asked, *(value for value in self._ports if value in used)]))
        missing = set(symbols_in_graph(Graph([], graph.nodes, []))) - set(symbols_of(needed))
        for value in self._ports:
            if not missing.isdisjoint(names := symbols_of([value])):
                needed.append(value)
                missing.difference_update(names)
        return needed

    def _check_options(self) -> None:
        def listed(names: Sequence[str]) -> str:
            return ", ".join(map(quoted, names[:20])) or "none"

        for option, unused in (("shapes", self._unused_shapes), ("constants", self._unused_constants)):
            for name in unused:
                inputs = listed([port.name for port in self._ports.values()])
                raise UsageError(f"{Remedy(option)} names {quoted(name)}, which is no input; the inputs are {inputs}")
        for name in self.options.dims:
            if name not in self._declared_symbols:
                known = listed(self._declared_symbols)
                raise UsageError(
                    f"{Remedy('dims')} names {quoted(name)}, which no input has; the named dimensions are {known}"
                )
        for name in self.options.inputs or ():
            if name not in self._cuts:
                raise UsageError(f"{Remedy('inputs')} names {quoted(name)}, which is no tensor of the model")


def adopt_flexibility(
    model: Model,
    sizes: Mapping[str, Dim],
    ranges: Mapping[str, tuple[int, int | None]],
    defaults: Mapping[str, int],
    choices: Sequence[Mapping[str, int]],
) -> None:
    """Gives the model the source's ranges, defaults and enumerated sizes, where the user's options leave them open."""
    bounded = dict(model.dim_ranges)

    def allowed(name: str, size: int) -> bool:
        low, high = bounded.get(name, (0, None))
        return sizes.get(name, size) == size and low <= size <= (size if high is None else high)

    model.dim_ranges = {name: bounds for name, bounds in ranges.items() if name not in sizes} | bounded
    model.dim_defaults = {name: size for name, size in defaults.items() if name not in sizes and allowed(name, size)}
    fitting = [choice for choice in choices if all(allowed(*item) for item in choice.items())]
    remaining = [{name: size for name, size in choice.items() if name not in sizes} for choice in fitting]
    if not bounded:
        model.dim_choices = [choice for choice in remaining if choice]
