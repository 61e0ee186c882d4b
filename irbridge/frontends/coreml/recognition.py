"""Describes how a Core ML model is recognised."""

from irbridge.frontends.recognition import CERTAIN, LEADING_COMMENTS, LIKELY, POSSIBLE, Recogniser

# A small version, and then the description, which as a message starts with the tag of an input, output or function.
_SPECIFICATION = rb"\x08[\x01-\x1f]\x12[\x80-\xff]{0,3}[\x01-\x7f](?:[\x0a\x6a]|\x52[\x01-\x7f]\x0a|\xa2[\x01\x06])"
# One of those tags is the letter j, with which a name in another format's field 2 may start.
_NO_NAME = rb"(?!\x08.\x12.j[ -~]{2})"

RECOGNISER = Recogniser(
    binary={_NO_NAME + _SPECIFICATION: LIKELY},
    text={LEADING_COMMENTS + r"program\s*\(": CERTAIN, r".*?\bprogram\s*\(\s*\d": POSSIBLE},
    native_class="MLModel",
    bundle_files=("Manifest.json", "model.mil", "coremldata.bin"),
)
