"""Holds what the reader keeps of a source, so that the writer can carry over what the IR has no meaning for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from irbridge.formats.tflite.records import Operator, TensorRecord
from irbridge.ir import Model, Origin, Port, Tensor


@dataclass(kw_only=True, frozen=True)
class SourceFacts:
    """The facts of a source file, which are kept in `model.native["tflite"]`."""

    signature_key: str | None
    description: Tensor | None
    """Holds the entry "TFLITE_METADATA", which describes the ports by their positions."""
    associated_files: Mapping[str, bytes]
    described_inputs: Sequence[str]
    """Names the file's inputs, in their order."""
    described_outputs: Sequence[str]
    recurrent_layers: Sequence[RecurrentLayer]
    dynamic_range_layers: Mapping[str, Operator]
    """Holds, by their nodes' names, the operators whose kernels quantise a float input on each call."""

    def describes(self, model: Model) -> bool:
        """Says whether the ports are still those of the description, apart from their names."""
        sides = model.inputs, model.outputs
        names = [[port.former_name or port.name for port in ports] for ports in sides]
        return names == [self.described_inputs, self.described_outputs] and all(
            replace(port, alias=None, former_name=None, declared_quantization=None) == Port(port.name)
            for ports in sides
            for port in ports
        )


@dataclass(kw_only=True, frozen=True)
class ForeignOperator:
    """The content of an Opaque node's payload.

    The node's operands are the stored values, not dequantised, of the inputs that are not None. Its results are the
    stored values of the outputs. The indices in `operator` belong to the source, and mean nothing elsewhere.
    """

    operator: Operator
    inputs: Sequence[TensorRecord | None]
    outputs: Sequence[TensorRecord]
    intermediates: Sequence[TensorRecord] = ()


@dataclass(kw_only=True, frozen=True)
class RecurrentLayer(ForeignOperator):
    """An operator that updates variable tensors, and the names of the values around the nodes that it was read as.

    As a payload, its node takes the operands and then the states, and gives the results and then the new states.
    """

    origin: Origin
    operands: Sequence[str]
    """Names the inputs that are neither variables nor constants. The constants are in their records."""
    states: Sequence[str]
    results: Sequence[str]
    """Each of these is made by an Identity, so that no later node depends on a value within the layer."""
