"""The ONNX backend. It writes what the standard allows and ONNX Runtime's CPU provider can run."""

from __future__ import annotations

from irbridge.backends.backend import Backend
from irbridge.backends.onnx.backend import OnnxBackend
from irbridge.backends.onnx.registry import FORMS, LOWERINGS
from irbridge.ir import Model, Op
from irbridge.ops import Opaque
from irbridge.options import WriteOptions

__all__ = ["create_backend", "op_support"]


def create_backend(model: Model, options: WriteOptions) -> Backend:
    return OnnxBackend(model, options)


def op_support() -> dict[type[Op], str]:
    """The operator that each IR op is written as, or "" where the backend only lowers it."""
    written = {kind: form.operator for kind, form in FORMS.items()}
    support = dict.fromkeys(LOWERINGS.registered, "") | written
    public = (kind for kind in support if kind.__module__.startswith("irbridge.ops.") and kind is not Opaque)
    return {kind: support[kind] for kind in public}
