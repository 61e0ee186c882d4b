import io

import numpy as np
import pytest
from onnx import helper, numpy_helper

from irbridge.errors import InvalidModelError
from irbridge.ir import dtypes
from irbridge.ir.source_file import SourceFile
from irbridge.ir.tensors import ArrayTensor, FileTensor


@pytest.mark.parametrize("dtype", [d for d in dtypes.BY_NAME.values() if d.is_integer], ids=str)
def test_packing_is_lossless_and_tight(dtype):
    low, high = dtype.range
    values = np.array([low, high, 0, 1, high, low, high // 2], dtype.numpy)
    packed = dtypes.pack(values, dtype)
    assert packed.size == -(-7 * dtype.bits // 8)
    np.testing.assert_array_equal(dtypes.unpack(packed, dtype, 7), values)


def test_four_bits_pack_as_onnx_does():
    values = np.array([-8, 7, -1, 3, 2], np.int8)
    theirs = numpy_helper.from_array(values.astype(helper.tensor_dtype_to_np_dtype(22))).raw_data
    assert ArrayTensor(values, dtypes.INT4).tobytes() == theirs


@pytest.fixture
def stored(tmp_path):
    array = np.arange(70 * 90 * 110, dtype=np.float32).reshape(70, 90, 110)
    (tmp_path / "weights").write_bytes(b"head" + array.tobytes())
    return array, FileTensor(SourceFile(tmp_path / "weights"), 4, dtypes.FLOAT32, array.shape)


@pytest.mark.parametrize("perm", [(0, 1, 2), (2, 0, 1), (1, 2, 0), (0, 2, 1), (2, 1, 0)])
def test_views_stream_the_right_bytes(stored, perm):
    array, tensor = stored
    tensor.transpose(perm).map(dtypes.FLOAT64, np.negative).write_to(file := io.BytesIO())
    assert file.getvalue() == (-array.transpose(perm)).astype(np.float64).tobytes()


def test_inverse_transposes_cancel_across_unit_axes(stored):
    array, tensor = stored
    view = tensor.transpose((2, 0, 1)).reshape((110, 1, 70, 90)).transpose((2, 3, 1, 0))
    assert view.keeps_order
    assert view.tobytes() == array.tobytes()


def test_a_file_that_changes_is_noticed(stored, tmp_path):
    (tmp_path / "weights").write_bytes(b"shorter")
    with pytest.raises(InvalidModelError, match="changed after the model was loaded"):
        stored[1].array()


def test_a_large_matrix_is_transposed_tile_by_tile(stored):
    array, tensor = stored
    assert tensor.reshape((630, 1100)).transpose((1, 0)).tobytes() == array.reshape(630, 1100).T.tobytes()
