"""What the reader keeps of a source, so that the TFLite writer can carry over what the IR has no meaning for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from irbridge.formats.tflite.records import Operator, Quantization, TensorRecord
from irbridge.ir.tensors import Tensor


@dataclass(kw_only=True, frozen=True)
class SourceFacts:
    """The facts of a source file, which are kept in `model.native["tflite"]`."""

    signature_key: str | None
    input_quantization: Mapping[str, Quantization]
    """Gives the scale and zero point of each quantised port by its name, also where no operator uses them."""
    output_quantization: Mapping[str, Quantization]
    binary_metadata: Mapping[str, Tensor]
    """Holds the metadata entries that are not text, such as "TFLITE_METADATA". They may refer to tensor indices."""
    associated_files: Mapping[str, bytes]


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
