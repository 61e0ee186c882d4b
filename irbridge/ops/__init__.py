"""The one op set that all formats share. Each op has its attributes, type rule and NumPy meaning in one class."""

from irbridge.ops.activations import Clamp, Elu, Erf, Gelu, HardSigmoid, HardSwish, LeakyRelu, PRelu, Sigmoid, Silu, Softplus, Softsign
from irbridge.ops.casts import Bitcast, Cast
from irbridge.ops.compression import BlockScaled, Densify, Dequantize, DynamicQuantize, Palette, Quantize
from irbridge.ops.control_flow import If, Opaque, Payload, Unfoldable, While
from irbridge.ops.convolution import Conv, ConvTranspose, Convolution, IntegerConv
from irbridge.ops.elementwise import Abs, Acos, Acosh, Add, And, Asin, Asinh, Atan, Atanh, Binary, BitAnd, BitNot, BitOr, BitXor, Ceil, Cos, Cosh, CountLeadingZeros, Div, Elementwise, Equal, Exp, Floor, FloorDiv, Greater, GreaterEqual, IsNan, Log, LogicalShiftRight, Maximum, Minimum, Mod, Mul, Neg, Not, Or, Pow, Reciprocal, Remainder, Round, Rsqrt, Select, ShiftLeft, ShiftRight, Sign, Sin, Sinh, Sqrt, Sub, Tan, Tanh, Trunc, Xor
from irbridge.ops.fixed_point import FixedMul, QuantizedNegate, Rescale, Table
from irbridge.ops.indexing import Gather, GatherElements, GatherND, Indexing, ScatterElements, ScatterND, ScatterRows
from irbridge.ops.linear_algebra import Attention, Fft2d, IntegerMatMul, Linear, MatMul, Rfft2d
from irbridge.ops.movement import BlockShuffle, Broadcast, Concat, DepthToSpace, Identity, Movement, Pad, Reshape, Reverse, Slice, SpaceToDepth, Tile, Transpose
from irbridge.ops.normalization import BatchNorm, InstanceNorm, LayerNorm, LocalResponseNorm, LogSoftmax, RmsNorm, Softmax
from irbridge.ops.pooling import AvgPool, MaxPool, Pool
from irbridge.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from irbridge.ops.reductions import AlongAxis, ArgExtreme, ArgMax, ArgMin, CumSum, Reduce, ReduceAll, ReduceAny, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum, TopK
from irbridge.ops.resize import RationalResize, Resize
from irbridge.ops.sizes import BindDim, DataDependent, Dims, Iota, NonMaxSuppression, NonZero
from irbridge.ops.windows import Layout, Windowed

__all__ = ["Abs", "Acos", "Acosh", "Add", "AlongAxis", "And", "ArgExtreme", "ArgMax", "ArgMin", "Asin", "Asinh", "Atan", "Atanh", "Attention", "AvgPool", "BatchNorm", "Binary", "BindDim", "BitAnd", "BitNot", "BitOr", "BitXor", "Bitcast", "BlockScaled", "BlockShuffle", "Broadcast", "Cast", "Ceil", "Clamp", "Concat", "Conv", "ConvTranspose", "Convolution", "Cos", "Cosh", "CountLeadingZeros", "CumSum", "DataDependent", "Densify", "DepthToSpace", "Dequantize", "Dims", "Div", "DynamicQuantize", "Elementwise", "Elu", "Equal", "Erf", "Exp", "Fft2d", "FixedMul", "Floor", "FloorDiv", "Gather", "GatherElements", "GatherND", "Gelu", "Greater", "GreaterEqual", "Gru", "HardSigmoid", "HardSwish", "Identity", "If", "Indexing", "InstanceNorm", "IntegerConv", "IntegerMatMul", "Iota", "IsNan", "LayerNorm", "Layout", "LeakyRelu", "Linear", "LocalResponseNorm", "Log", "LogSoftmax", "LogicalShiftRight", "Lstm", "MatMul", "MaxPool", "Maximum", "Minimum", "Mod", "Movement", "Mul", "Neg", "NonMaxSuppression", "NonZero", "Not", "Opaque", "Or", "PRelu", "Pad", "Palette", "Payload", "Pool", "Pow", "Quantize", "QuantizedNegate", "RationalResize", "Reciprocal", "Recurrent", "Reduce", "ReduceAll", "ReduceAny", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Remainder", "Rescale", "Reshape", "Resize", "Reverse", "Rfft2d", "RmsNorm", "Rnn", "Round", "Rsqrt", "ScatterElements", "ScatterND", "ScatterRows", "Select", "ShiftLeft", "ShiftRight", "Sigmoid", "Sign", "Silu", "Sin", "Sinh", "Slice", "Softmax", "Softplus", "Softsign", "SpaceToDepth", "Sqrt", "Sub", "Table", "Tan", "Tanh", "Tile", "TopK", "Transpose", "Trunc", "Unfoldable", "While", "Windowed", "Xor"]
