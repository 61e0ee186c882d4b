import onnxruntime.capi.onnxruntime_pybind11_state as runtime
import pytest

from irbridge.frontends.onnx import operator_names
from irbridge.frontends.onnx.registry import MICROSOFT, RULES

KNOWN_RELEASE = (1, 32)


def test_every_attribute_of_a_contrib_operator_is_understood():
    """An exporter may write any of them, even at its default."""
    import onnxruntime

    if tuple(map(int, onnxruntime.__version__.split(".")[:2])) > KNOWN_RELEASE:
        pytest.skip("a later ONNX Runtime may have added attributes, which are rightly refused")
    assert operator_names()
    schemas = [each for each in runtime.get_all_operator_schema() if each.domain == MICROSOFT]
    read = [(each, rule) for each in schemas if (rule := RULES.find((MICROSOFT, each.name), 1))]
    assert len(read) > 30
    assert [(each.name, name) for each, rule in read for name in rule.signature.unknown(each.attributes)] == []
