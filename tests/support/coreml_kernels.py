"""The MIL operators that coremltools cannot evaluate, each mapped by its documentation to ONNX Runtime or NumPy.

A kernel takes the shape that coremltools infers for the first result, and the arguments by their MIL names.
"""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper


def _onnx(operator, *operands, outputs=1, **attributes):
    """One ONNX node in float32. An operand may be None."""
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
    constants = [numpy_helper.from_array(x.astype("f") if x.dtype.kind == "f" else x, k) for k, x in arrays.items()]
    names = [f"y{i}" for i in range(outputs)]
    plain = {key: np.asarray(item).tolist() for key, item in attributes.items()}
    node = helper.make_node(operator, [f"x{i}" * (x is not None) for i, x in enumerate(operands)], names, **plain)
    graph = helper.make_graph([node], "kernel", [], list(map(helper.make_empty_tensor_value_info, names)), constants)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 19)])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, {})
    return results[0] if outputs == 1 else results


def _window(strides, pad_type, pad):
    assert pad_type == "custom" or (pad_type == "valid" and not pad.any())
    return {"strides": strides, "pads": [*pad[0::2], *pad[1::2]]}


def _convolution(operator):
    def kernel(shape, x, weight, dilations, groups, bias=None, output_shape=None, **window):
        return _onnx(operator, x, weight, bias, dilations=dilations, group=groups, **_window(**window))

    return kernel


def _pool(shape, x, kernel_sizes, ceil_mode, exclude_padding_from_average=None, **window):
    attributes = {"kernel_shape": kernel_sizes, "ceil_mode": int(ceil_mode), **_window(**window)}
    if exclude_padding_from_average is None:
        return _onnx("MaxPool", x, **attributes)
    return _onnx("AveragePool", x, count_include_pad=int(not exclude_padding_from_average), **attributes)


def _bilinear(shape, x, sampling_mode=None, align_corners=None, **_):
    modes = {"DEFAULT": "asymmetric", "UNALIGN_CORNERS": "half_pixel", "STRICT_ALIGN_CORNERS": "align_corners"}
    coordinates = modes[sampling_mode] if sampling_mode else "align_corners" if align_corners else "half_pixel"
    images, sizes = x.reshape(1, -1, *x.shape[-2:]), np.array(shape[-2:], np.int64)
    y = _onnx(
        "Resize", images, None, None, sizes, axes=[2, 3], mode="linear", coordinate_transformation_mode=coordinates
    )
    return y.reshape(shape)


def _recurrent(operator, order, activations):
    """`order` has, for each of ONNX's gates, its place among MIL's."""

    def kernel(shape, x, weight_ih, weight_hh, bias, direction, output_sequence, **rest):
        assert direction == "forward" and output_sequence
        w, r, b = (np.concatenate([np.split(y, len(order))[i] for i in order]) for y in (weight_ih, weight_hh, bias))
        states = [rest[key][None] for key in ("initial_h", "initial_c") if key in rest]
        attributes = {"hidden_size": r.shape[1], "activations": [rest[key].title() for key in activations]}
        operands = x, w[None], r[None], np.concatenate([b, 0 * b])[None], None, *states
        sequence, *last = _onnx(operator, *operands, outputs=1 + len(states), **attributes)
        return sequence[:, 0], *(state[0] for state in last)

    return kernel


def _places(indices):
    assert indices.min(initial=0) >= 0, "from iOS 17 on, a negative index is undefined"
    return indices.astype(np.int64)


def _scatter(operator):
    def kernel(shape, data, indices, updates, mode, validate_indices=False, **axis):
        return _onnx(operator, data, _places(indices), updates, reduction={"update": "none"}.get(mode, mode), **axis)

    return kernel


def _modulo(shape, x, y):
    assert min(np.min(x), np.min(y)) >= 0, "devices and coremltools disagree on negative operands"
    return np.fmod(x, y)


KERNELS = {
    "conv": _convolution("Conv"),
    "conv_transpose": _convolution("ConvTranspose"),
    "max_pool": _pool,
    "avg_pool": _pool,
    "resize_bilinear": _bilinear,
    "upsample_bilinear": _bilinear,
    "resize": lambda size, /, shape, **arguments: _bilinear(size, **arguments),
    "upsample_nearest_neighbor": lambda _, x, scale_factor_height, scale_factor_width: (
        x.repeat(scale_factor_height, -2).repeat(scale_factor_width, -1)
    ),
    "lstm": _recurrent("LSTM", (0, 2, 1, 3), ("recurrent_activation", "cell_activation", "activation")),
    "rnn": _recurrent("RNN", (0,), ("activation",)),
    "scatter_nd": _scatter("ScatterND"),
    "scatter_along_axis": _scatter("ScatterElements"),
    "gather_nd": lambda _, x, indices, validate_indices=0, **batch: _onnx("GatherND", x, _places(indices), **batch),
    "batch_norm": lambda _, x, gamma, beta, mean, variance, epsilon: (
        _onnx("BatchNormalization", x, gamma, beta, mean, variance, epsilon=epsilon)
    ),
    "instance_norm": lambda _, x, gamma, beta, epsilon: _onnx("InstanceNormalization", x, gamma, beta, epsilon=epsilon),
    "local_response_norm": lambda _, x, k, **attributes: _onnx("LRN", x, bias=k, **attributes),
    "depth_to_space": lambda _, x, block_size: _onnx("DepthToSpace", x, blocksize=block_size, mode="DCR"),
    "pixel_shuffle": lambda _, x, upscale_factor: _onnx("DepthToSpace", x, blocksize=upscale_factor, mode="CRD"),
    "space_to_depth": lambda _, x, block_size: _onnx("SpaceToDepth", x, blocksize=block_size),
    "silu": lambda _, x: x * _onnx("Sigmoid", x),
    "mod": _modulo,
}  # fmt: skip
