"""A model is a graph together with its inputs, outputs, state and metadata."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import KW_ONLY, dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from irbridge.errors import counted, quoted
from irbridge.ir.dtypes import DType
from irbridge.ir.graph import Graph, Value
from irbridge.ir.tensors import Tensor

if TYPE_CHECKING:
    from irbridge.ir.loss import Quantization

LABELS_KEY = "class_labels"
"""The key in `Model.metadata` that holds the labels of the classes, as a JSON list."""


@dataclass(frozen=True, kw_only=True)
class Pixels:
    """An input takes pixels of 0..255 where the original took `(pixel / 255 - mean) / std`."""

    axis: int
    """The channel axis of the original input, after leading axes of size 1 have brought it to rank 4."""
    mean: tuple[float, ...]
    std: tuple[float, ...]

    @property
    def is_identity(self) -> bool:
        """Says whether the original input took the same pixels, so that nothing is normalised."""
        return not any(self.mean) and set(self.std) == {1 / 255}


@dataclass(frozen=True)
class Port:
    """An input or output. Its type is that of its value in the graph.

    The other fields say how it differs from the port of the model that it was first converted from.
    """

    name: str
    _: KW_ONLY
    original_dtype: DType | None = None
    """The original element type, if it was changed. With `quantization`, it is that of the quantised values."""
    was_scalar: bool = False
    """A scalar became shape [1]."""
    perm: tuple[int, ...] | None = None
    """This port is `original.transpose(perm)`."""
    quantization: tuple[float, int] | None = None
    """The scale and zero point of an integer port. The original was the float `scale * (this - zero point)`."""
    image: str | None = None
    """The colour layout of a port that the source describes as an image, such as "RGB" or "GRAYSCALE"."""
    alias: str | None = None
    """The port's name in the file that was read, if `name` was restored from that file's metadata."""
    former_name: str | None = None
    """The port's original name, if the user renamed it."""
    pixels: Pixels | None = None
    softmax: bool = False
    """This output is the softmax of the original."""
    role: Literal["probabilities", "label"] | None = None
    """Marks a classifier's output as the probabilities of `Model.labels`, or as the best label (a string's index)."""
    capacity: int | None = None
    """This input gives the tokens' consecutive positions in a cache that holds so many."""
    counts: tuple[tuple[str, int], ...] = ()
    """This output is the true size of these padded axes, each given as (the original output's name, its axis)."""
    declared_quantization: tuple[float, int] | None = None
    """The scale and zero point that the original gives an integer port. Unlike `quantization`, it was no float."""
    part_of: tuple[str, int] | None = None
    """This output is one of the consecutive parts of the original output of this name, along this axis of that."""

    def plain(self) -> Port:
        """Returns the port without the fields that a subclass adds."""
        return Port(**{field.name: getattr(self, field.name) for field in fields(Port)})

    @property
    def image_axis(self) -> int:
        """The channel axis of an image, counted as in `Pixels.axis`."""
        axis = self.pixels.axis if self.pixels else 1
        return self.perm.index(axis) if self.perm and axis in self.perm else axis


STARTED_STATE = "started"
"""The name of the state that says whether the others have been written yet, in a target without initial values."""


class State(NamedTuple):
    """A tensor that persists between calls. Without `initial`, it starts as zeros."""

    name: str
    initial: Tensor | None = None
    is_shared: bool = False
    """Another function of the result has a state of this name, and the two are one."""


class Note(NamedTuple):
    """Something that the user should know about a conversion. `kind` is a short fixed word, for programs to match."""

    kind: str
    subject: str
    detail: str


class Model:
    """A model in irbridge's IR, as `load` returns it. Weights stay in their files until they are needed.

    The graph's inputs are those of `inputs` and then each state's old value;
    its outputs are those of `outputs` and then each state's new value.
    """

    def __init__(
        self, graph: Graph, inputs: Sequence[Port], outputs: Sequence[Port], states: Sequence[State] = ()
    ) -> None:
        self.graph = graph
        self.inputs, self.outputs, self.states = list(inputs), list(outputs), list(states)
        self.format = ""
        """The format that it was read from: "onnx", "tosa", "coreml" or "tflite"."""
        self.version = ""
        """The version or opset of that format, for people to read."""
        self.function = ""
        """The function that was read, if the source has several."""
        self.functions: tuple[str, ...] = ()
        """The names of all of them, with the default first."""
        self.label = "the model"
        """The name that messages use for the model, which is usually that of its file."""
        self.files: list[Path] = []
        """The file or bundle that it was read from, and then the other files that it needs."""
        self.metadata: dict[str, str] = {}
        self.operators: Counter[str] = Counter()
        """How often the source uses each of its own operators."""
        self.dim_ranges: dict[str, tuple[int, int | None]] = {}
        """The declared bounds of each symbol. An upper bound of None means that there is none."""
        self.dim_defaults: dict[str, int] = {}
        self.dim_choices: list[dict[str, int]] = []
        """If the source enumerates its shapes, these are the only combinations of sizes that it allows."""
        self.notes: list[Note] = []
        self.noted_nodes: list[tuple[str, Note]] = []
        self.quantization: Quantization | None = None
        """The accuracy that quantisation cost, once the quantiser has run."""
        self.float_graph: Graph | None = None
        """The graph that the quantiser rounded. It may have rescaled the source's channels, so layers compare to it."""
        self.initializer: Graph | None = None
        """The graph from which the states' initial values come, if it holds code for a device and so cannot fold."""
        self.defects: list[str] = []
        """The reasons why a damaged source can be inspected, but not converted or run."""
        self.lacks_only_weights = False
        """The graph is whole, and zeros stand in for the weights that the defects concern."""
        self.module_paths: Callable[[], Mapping[str, tuple[str, ...]]] | None = None
        """Maps each node's name to the path of source modules that hold it. It is computed only for a report."""
        self.native: dict[str, Any] = {}
        """Facts that only the writer of the source's own format can use, under that format's name."""

    @property
    def input_values(self) -> list[Value]:
        return self.graph.inputs[: len(self.inputs)]

    @property
    def output_values(self) -> list[Value]:
        return self.graph.outputs[: len(self.outputs)]

    @property
    def state_values(self) -> list[Value]:
        """The value of each state at the start of a call."""
        return self.graph.inputs[len(self.inputs) :]

    def port_values(self) -> Iterator[tuple[str, Value]]:
        """Yields the value of each input and output, with the words that name its port in a message."""
        yield from ((f"input {quoted(port.name)}", x) for port, x in zip(self.inputs, self.graph.inputs))
        yield from ((f"output {quoted(port.name)}", y) for port, y in zip(self.outputs, self.graph.outputs))

    @property
    def input_names(self) -> list[str]:
        """The names of the graph's inputs: first the ports, and then the states."""
        return [port.name for port in self.inputs] + [state.name for state in self.states]

    @property
    def output_names(self) -> list[str]:
        return [port.name for port in self.outputs] + [state.name for state in self.states]

    @property
    def labels(self) -> tuple[str | int, ...]:
        """The names of the classes, all strings or all integers. They are kept in the metadata, and travel with it."""
        try:
            found = json.loads(self.metadata.get(LABELS_KEY, "[]"))
            "".join(map(str, found)).encode()  # JSON can spell half of a surrogate pair.
        except (ValueError, TypeError, RecursionError):  # Another tool's entry under the same key.
            return ()
        return tuple(found) if isinstance(found, list) and set(map(type, found)) in ({str}, {int}) else ()

    @labels.setter
    def labels(self, labels: Sequence[str | int]) -> None:
        self.metadata[LABELS_KEY] = json.dumps(labels)

    def note(self, kind: str, subject: str, detail: str, nodes: Iterable[str] = ()) -> None:
        """Adds a note for the user. `nodes` lists the source nodes that it concerns, if the subject does not."""
        self.notes.append(note := Note(kind, subject, detail))
        self.noted_nodes += [(name, note) for name in nodes]

    def withdraw_notes(self, kind: str, nodes: Container[str]) -> None:
        """Takes the notes of this kind off these source nodes. A note that then concerns no node is dropped."""
        self.noted_nodes = [(name, note) for name, note in self.noted_nodes if note.kind != kind or name not in nodes]
        still_true = {note for _, note in self.noted_nodes}
        self.notes = [note for note in self.notes if note.kind != kind or note in still_true]

    def with_graph(self, graph: Graph) -> Model:
        """Returns a copy of the model that has another graph, and its own lists and dictionaries."""
        other = Model.__new__(Model)
        other.__dict__.update({name: copy(item) for name, item in self.__dict__.items()}, graph=graph)
        other.inputs, other.outputs = (list(map(Port.plain, side)) for side in (self.inputs, self.outputs))
        return other

    def clone(self) -> Model:
        """Returns an independent copy. Only the weights, which are immutable, are shared."""
        return self.with_graph(self.graph.clone())

    def __repr__(self) -> str:
        inputs = ", ".join(f"{p.name!r}: {v.type}" for p, v in zip(self.inputs, self.graph.inputs))
        outputs = ", ".join(f"{p.name!r}: {v.type}" for p, v in zip(self.outputs, self.graph.outputs))
        return f"<Model ({inputs}) -> ({outputs}), {counted(len(self.graph.nodes), 'node')}>"
