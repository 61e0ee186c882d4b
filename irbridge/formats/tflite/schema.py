"""Lists the facts of TFLite's wire format: its operators' numbers, its tables and their fields.

A union's member is named after its table. An option table goes by the stem of its name, such as `Conv2D`.
"""

from irbridge.formats.flatbuffer.schema import Schema

IDENTIFIER = b"TFL3"
VERSION = 3
ALIGNMENT = 16
"""Every buffer starts at a multiple of this, so that a runtime can use it where it lies."""
LARGEST_BYTE_CODE = 127
"""An operator with a greater number has this one in the old field of one byte."""

_OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE
    EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR
    ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE
    RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND
    COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE
    BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1
    UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE
    STABLEHLO_CLAMP STABLEHLO_CONCATENATE STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE
    STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER
    STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE
    STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA
    STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT
    STABLEHLO_CASE
"""
_OPTION_TAGS = """
    Conv2D DepthwiseConv2D ConcatEmbeddings LSHProjection Pool2D SVDF RNN FullyConnected Softmax Concatenation Add
    L2Norm LocalResponseNormalization LSTM ResizeBilinear Call Reshape SkipGram SpaceToDepth EmbeddingLookupSparse Mul
    Pad Gather BatchToSpaceND SpaceToBatchND Transpose Reducer Sub Div Squeeze SequenceRNN StridedSlice Exp TopKV2 Split
    LogSoftmax Cast Dequantize MaximumMinimum ArgMax Less Neg PadV2 Greater GreaterEqual LessEqual Select Slice
    TransposeConv SparseToDense Tile ExpandDims Equal NotEqual Shape Pow ArgMin FakeQuant Pack LogicalOr OneHot
    LogicalAnd LogicalNot Unpack FloorDiv Square ZerosLike Fill BidirectionalSequenceLSTM BidirectionalSequenceRNN
    UnidirectionalSequenceLSTM FloorMod Range ResizeNearestNeighbor LeakyRelu SquaredDifference MirrorPad Abs SplitV
    Unique ReverseV2 AddN GatherNd Cos Where Rank ReverseSequence MatrixDiag Quantize MatrixSetDiag HardSwish If While
    DepthToSpace NonMaxSuppressionV4 NonMaxSuppressionV5 ScatterNd SelectV2 Densify SegmentSum BatchMatMul Cumsum
    CallOnce BroadcastTo Rfft2d Conv3D Hashtable HashtableFind HashtableImport HashtableSize VarHandle ReadVariable
    AssignVariable Random Bucketize Gelu DynamicUpdateSlice UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin
    UnsortedSegmentSum ATan2 Sign Bitcast BitwiseXor RightShift
"""
_SECOND_OPTION_TAGS = """
    StablehloConcatenate StablehloBroadcastInDim StablehloSlice StablehloConvolution StablehloCustomCall StablehloReduce
    StablehloScatter StablehloCompare StablehloDynamicSlice StablehloPad StablehloIota StablehloDotGeneral
    StablehloReduceWindow StablehloSort StablehloWhile StablehloGather StablehloTranspose Dilate
    StablehloRngBitGenerator ReduceWindow StableHLOComposite StablehloShiftLeft StablehloCase
"""
_TYPES = """
    FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64 RESOURCE VARIANT UINT32
    UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
"""

_FUSED, _ASYMMETRIC = "fused_activation_function:Activation", "asymmetric_quantize_inputs:bool"
_WINDOW, _BIAS_TYPE = "padding:Padding stride_w stride_h", "quantized_bias_type:TensorType"
_DILATION, _CELL = "dilation_w_factor=1 dilation_h_factor=1", f"{_FUSED} cell_clip:float proj_clip:float"
_OPTIONS = {
    "Conv2D": f"{_WINDOW} {_FUSED} {_DILATION} {_BIAS_TYPE}",
    "Conv3D": f"padding:Padding stride_d stride_w stride_h {_FUSED} dilation_d_factor=1 {_DILATION}",
    "DepthwiseConv2D": f"{_WINDOW} depth_multiplier {_FUSED} {_DILATION}",
    "TransposeConv": f"{_WINDOW} {_FUSED} {_BIAS_TYPE}",
    "Pool2D": f"{_WINDOW} filter_width filter_height {_FUSED}",
    "FullyConnected": f"""{_FUSED} weights_format:WeightsFormat keep_num_dims:bool {_ASYMMETRIC} {_BIAS_TYPE}
                          quant_spec:[ubyte]""",
    "BatchMatMul": f"adj_x:bool adj_y:bool {_ASYMMETRIC}",
    "SVDF": f"rank {_FUSED} {_ASYMMETRIC}",
    "RNN": f"{_FUSED} {_ASYMMETRIC}",
    "SequenceRNN": f"time_major:bool {_FUSED} {_ASYMMETRIC}",
    "BidirectionalSequenceRNN": f"time_major:bool {_FUSED} merge_outputs:bool {_ASYMMETRIC}",
    "LSTM": f"{_CELL} kernel_type:LSTMKernel {_ASYMMETRIC}",
    "UnidirectionalSequenceLSTM": f"{_CELL} time_major:bool {_ASYMMETRIC} diagonal_recurrent_tensors:bool",
    "BidirectionalSequenceLSTM": f"{_CELL} merge_outputs:bool time_major:bool=1 {_ASYMMETRIC}",
    "Add Sub": f"{_FUSED} pot_scale_int16:bool=1",
    "Mul Div L2Norm": _FUSED,
    "Softmax": "beta:float",
    "Concatenation": f"axis {_FUSED}",
    "LocalResponseNormalization": "radius bias:float alpha:float beta:float",
    "ResizeBilinear": "new_height new_width align_corners:bool half_pixel_centers:bool",
    "ResizeNearestNeighbor": "align_corners:bool half_pixel_centers:bool",
    "Reshape": "new_shape:[int]",
    "SpaceToDepth DepthToSpace": "block_size",
    "Gather": "axis batch_dims",
    "Reducer": "keep_dims:bool",
    "Squeeze": "squeeze_dims:[int]",
    "Split SplitV": "num_splits",
    "StridedSlice": "begin_mask end_mask ellipsis_mask new_axis_mask shrink_axis_mask offset:bool",
    "Cast": "in_data_type:TensorType out_data_type:TensorType",
    "ArgMax ArgMin": "output_type:TensorType",
    "Shape": "out_type:TensorType",
    "Unique": "idx_out_type:TensorType=INT32",
    "SparseToDense": "validate_indices:bool",
    "FakeQuant": "min:float max:float num_bits narrow_range:bool",
    "Pack": "values_count axis",
    "Unpack": "num axis",
    "OneHot": "axis",
    "LeakyRelu": "alpha:float",
    "Gelu": "approximate:bool",
    "MirrorPad": "mode:MirrorPadMode",
    "ReverseSequence": "seq_dim batch_dim",
    "Cumsum": "exclusive:bool reverse:bool",
    "Bucketize": "boundaries:[float]",
    "Random": "seed:long seed2:long",
    "If": "then_subgraph_index else_subgraph_index",
    "While": "cond_subgraph_index body_subgraph_index",
    "CallOnce": "init_subgraph_index",
    "Call": "subgraph:uint",
    "VarHandle": "container:string shared_name:string",
    "Hashtable": "table_id key_dtype:TensorType value_dtype:TensorType",
    "ConcatEmbeddings": "num_channels num_columns_per_channel:[int] embedding_dim_per_channel:[int]",
    "LSHProjection": "type:ubyte",
    "SkipGram": "ngram_size max_skip_size include_all_ngrams:bool",
    "EmbeddingLookupSparse": "combiner:ubyte",
    "StableHLOComposite": """name:string decomposition_subgraph_index composite_attributes:bytes
                             composite_attributes_format:ubyte version""",
}
_SHARED_OPTIONS = {
    "Pool2D": "AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D",
    "Conv3D": "CONV_3D_TRANSPOSE",
    "L2Norm": "L2_NORMALIZATION",
    "Reducer": "MEAN SUM REDUCE_PROD REDUCE_MAX REDUCE_MIN REDUCE_ANY REDUCE_ALL",
    "SequenceRNN": "UNIDIRECTIONAL_SEQUENCE_RNN",
    "MaximumMinimum": "MAXIMUM MINIMUM",
    "Random": "RANDOM_STANDARD_NORMAL RANDOM_UNIFORM MULTINOMIAL",
}

_STEMS = (_OPTION_TAGS + _SECOND_OPTION_TAGS).split()
_STEM_BY_LETTERS = {stem.upper(): stem for stem in _STEMS}
OPTION_TABLES = {op: stem for op in _OPERATORS.split() if (stem := _STEM_BY_LETTERS.get(op.replace("_", "")))} | {
    op: stem for stem, ops in _SHARED_OPTIONS.items() for op in ops.split()
}
"""Names the option table of each operator that has one. `SCHEMA.defaults[table]` has its fields and their defaults."""

SCHEMA = Schema(
    {
        "BuiltinOperator": f"int {_OPERATORS}",
        "OptionTag": f"ubyte NONE {_OPTION_TAGS}",
        "SecondOptionTag": f"ubyte NONE {_SECOND_OPTION_TAGS}",
        "TensorType": f"ubyte {_TYPES}",
        "Padding": "ubyte SAME VALID",
        "Activation": "ubyte NONE RELU RELU_N1_TO_1 RELU6 TANH SIGN_BIT",
        "WeightsFormat": "ubyte DEFAULT SHUFFLED4x16INT8",
        "LSTMKernel": "ubyte FULL BASIC",
        "MirrorPadMode": "ubyte REFLECT SYMMETRIC",
        "QuantizationTag": "ubyte NONE CustomQuantization BlockwiseQuantization MultiAxisQuantization",
        "DimensionFormat": "ubyte DENSE SPARSE_CSR",
        "IndexTag": "ubyte NONE Int32Vector Uint16Vector Uint8Vector",
    },
    {
        **dict.fromkeys(_STEMS, ""),
        **{stem: fields for stems, fields in _OPTIONS.items() for stem in stems.split()},
        "Model": """version:uint operator_codes:[OperatorCode] subgraphs:[Subgraph] description:string buffers:[Buffer]
                    metadata_buffer:[int] metadata:[Metadata] signature_defs:[Signature]""",
        "OperatorCode": "deprecated_builtin_code:ubyte custom_code:string version=1 builtin_code",
        "Subgraph": "tensors:[Tensor] inputs:[int] outputs:[int] operators:[Operator] name:string",
        "Operator": """opcode_index:uint inputs:[int] outputs:[int] options_type:OptionTag options:union
                       custom_options:bytes custom_options_format:ubyte mutating_variable_inputs:[ubyte]
                       intermediates:[int] custom_options_offset:ulong custom_options_size:ulong
                       second_options_type:SecondOptionTag second_options:union debug_metadata_index""",
        "Tensor": """shape:[int] type:TensorType buffer:uint name:string quantization:Quantization is_variable:bool
                     sparsity:Sparsity shape_signature:[int] has_rank:bool variant_tensors:[Variant]
                     external_buffer:uint""",
        "Variant": "shape:[int] type:TensorType has_rank:bool",
        "Quantization": """min:[float] max:[float] scale:[float] zero_point:[long] details_type:QuantizationTag
                           details:union quantized_dimension""",
        "CustomQuantization": "custom:bytes",
        "BlockwiseQuantization": "scales zero_points block_size block_shape:[int]",
        "MultiAxisQuantization": "scales zero_points block_size quantized_dimensions:[int]",
        "Sparsity": "traversal_order:[int] block_map:[int] dimensions:[Dimension]",
        "Dimension": """format:DimensionFormat dense_size segments_type:IndexTag segments:union indices_type:IndexTag
                        indices:union""",
        "Int32Vector": "values:[int]",
        "Uint16Vector": "values:[uint16]",
        "Uint8Vector": "values:[ubyte]",
        "Buffer": "data:bytes offset:ulong size:ulong",
        "Metadata": "name:string buffer:uint",
        "Signature": "inputs:[TensorName] outputs:[TensorName] key:string deprecated_tag:string subgraph_index:uint",
        "TensorName": "name:string tensor_index:uint",
    },
)
