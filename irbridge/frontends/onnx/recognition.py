"""Describes how an ONNX file is recognised."""

from irbridge.frontends.recognition import LIKELY, POSSIBLE, Recogniser

RECOGNISER = Recogniser(
    # A small IR version and the tag of another field. Other protobuf messages may start in the same way.
    binary={rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]": POSSIBLE},
    text={r".*?\b(?:ir_version\s*:|opset_import\s*:?\s*\{|graph\s*:?\s*\{|op_type\s*:)": LIKELY},
    native_class="ModelProto",
)
