"""The opset of a file allows each type that its operators are used with."""

import onnx
import pytest

import irbridge


def model_of(signature, body, opset):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]> g {signature} {{ {body} }}')


@pytest.mark.parametrize(("dtype", "stays"), [("bfloat16", True), ("float", False)])
def test_a_copied_operator_keeps_a_later_opset_where_it_needs_it(dtype, stays):
    written = irbridge.export(model_of(f"({dtype}[6] x) => ({dtype}[n] y)", "y = Unique(x)", 28), "onnx")
    if stays or onnx.defs.onnx_opset_version() >= 28:
        assert written.opset_import[0].version == 28
    else:
        onnx.checker.check_model(written, full_check=True)


def test_an_opset_that_lacks_the_type_is_refused():
    with pytest.raises(irbridge.UnsupportedError, match="only be copied as opset 28"):
        irbridge.export(model_of("(bfloat16[6] x) => (bfloat16[n] y)", "y = Unique(x)", 28), "onnx", opset=21)
