"""Defines the op set that all formats share, with one module for each family of ops.

Each op is a class with its attributes, its type rule and its meaning in NumPy. Start with `elementwise.py`.
"""

from irbridge.ops.activations import (
    Clamp,
    Elu,
    Erf,
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    PRelu,
    Sigmoid,
    Silu,
    Softplus,
    Softsign,
)
from irbridge.ops.casts import Bitcast, Cast
from irbridge.ops.compression import BlockScaled, Densify, Dequantize, DynamicQuantize, Palette, Quantize
from irbridge.ops.control_flow import Compiled, If, Opaque, Payload, Unfoldable, While
from irbridge.ops.convolution import Conv, Convolution, ConvTranspose, IntegerConv
from irbridge.ops.detection import PickDetections
from irbridge.ops.elementwise import (
    Abs,
    Acos,
    Acosh,
    Add,
    And,
    Asin,
    Asinh,
    Atan,
    Atanh,
    Binary,
    BitAnd,
    BitNot,
    BitOr,
    BitXor,
    Ceil,
    Cos,
    Cosh,
    CountLeadingZeros,
    Div,
    Elementwise,
    Equal,
    Exp,
    Floor,
    FloorDiv,
    Greater,
    GreaterEqual,
    IsNan,
    Log,
    LogicalShiftRight,
    Maximum,
    Minimum,
    Mod,
    Mul,
    Neg,
    Not,
    Or,
    Pow,
    Reciprocal,
    Remainder,
    Round,
    Rsqrt,
    Select,
    ShiftLeft,
    ShiftRight,
    Sign,
    Sin,
    Sinh,
    Sqrt,
    Sub,
    Tan,
    Tanh,
    Trunc,
    Xor,
)
from irbridge.ops.fixed_point import FixedMul, QuantizedNegate, Rescale, Table
from irbridge.ops.indexing import Gather, GatherElements, GatherND, Indexing, ScatterElements, ScatterND, ScatterRows
from irbridge.ops.linear_algebra import Attention, Fft2d, IntegerMatMul, Linear, MatMul, Rfft2d, Stft
from irbridge.ops.movement import (
    BlockShuffle,
    Broadcast,
    Concat,
    DepthToSpace,
    Identity,
    Movement,
    Pad,
    Reshape,
    Reverse,
    Slice,
    SliceUpdate,
    SpaceToDepth,
    Tile,
    Transpose,
)
from irbridge.ops.normalization import (
    BatchNorm,
    InstanceNorm,
    LayerNorm,
    LocalResponseNorm,
    LogSoftmax,
    RmsNorm,
    Softmax,
)
from irbridge.ops.pooling import AvgPool, MaxPool, Pool
from irbridge.ops.random import Random
from irbridge.ops.recurrent import Gru, Lstm, Recurrent, Rnn
from irbridge.ops.reductions import (
    AlongAxis,
    ArgExtreme,
    ArgMax,
    ArgMin,
    CumSum,
    Reduce,
    ReduceAll,
    ReduceAny,
    ReduceMax,
    ReduceMean,
    ReduceMin,
    ReduceProd,
    ReduceSum,
    TopK,
)
from irbridge.ops.resize import RationalResize, Resize
from irbridge.ops.sizes import BindDim, DataDependent, Dims, Iota, NonMaxSuppression, NonZero
from irbridge.ops.windows import Layout, Windowed
