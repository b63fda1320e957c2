"""The numbers and the tables of the TFLite file format, as of LiteRT 2.4.

A test compares all of this with LiteRT's own schema.
"""

from __future__ import annotations

from enum import IntEnum

from nnkiln.frontends.tflite.flatbuffer import Schema


def _numbered(names: str) -> dict[int, str]:
    return dict(enumerate(names.split()))


TENSOR_TYPES = _numbered("""
    FLOAT32 FLOAT16 INT32 UINT8 INT64 STRING BOOL INT16 COMPLEX64 INT8 FLOAT64 COMPLEX128 UINT64
    RESOURCE VARIANT UINT32 UINT16 INT4 BFLOAT16 INT2 UINT4 FLOAT8_E4M3FN FLOAT8_E5M2
""")

OPERATORS = _numbered("""
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE
    EMBEDDING_LOOKUP FLOOR FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D
    LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1
    RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH CONCAT_EMBEDDINGS SKIP_GRAM
    CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER BATCH_TO_SPACE_ND
    SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM
    CAST PRELU MAXIMUM ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE
    SIN TRANSPOSE_CONV SPARSE_TO_DENSE TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW
    ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK
    REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD RANGE RESIZE_NEAREST_NEIGHBOR
    LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N GATHER_ND COS
    WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM
    BATCH_MATMUL PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG
    REAL COMPLEX_ABS HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL
    CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL
    BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2 UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR
    RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE STABLEHLO_MULTIPLY
    STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL
    STABLEHLO_REDUCE STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL
    STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER
    STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT STABLEHLO_SUBTRACT STABLEHLO_TANH
    STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL
    STABLEHLO_REDUCE_WINDOW STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE
    DILATE STABLEHLO_RNG_BIT_GENERATOR REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT
    STABLEHLO_CBRT STABLEHLO_CASE
""")


class ActivationFunctionType(IntEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGN_BIT = 5


class Padding(IntEnum):
    SAME = 0
    VALID = 1


class MirrorPadMode(IntEnum):
    REFLECT = 0
    SYMMETRIC = 1


class DimensionType(IntEnum):
    DENSE = 0
    SPARSE_CSR = 1


_STRUCTURE = {
    "Model": """version:u32 operator_codes:[OperatorCode] subgraphs:[SubGraph] description:string
        buffers:[Buffer] metadata_buffer:[i32] metadata:[Metadata] signature_defs:[SignatureDef]""",
    "OperatorCode": "deprecated_builtin_code:i8 custom_code:string version:i32=1 builtin_code:i32",
    "SubGraph": "tensors:[Tensor] inputs:[i32] outputs:[i32] operators:[Operator]",
    "Buffer": "data:[u8] offset:u64 size:u64",
    "SignatureDef": """inputs:[TensorMap] outputs:[TensorMap] signature_key:string
        deprecated_tag:string subgraph_index:u32""",
    "TensorMap": "name:string tensor_index:u32",
    "Operator": """opcode_index:u32 inputs:[i32] outputs:[i32]
        builtin_options_type:u8 builtin_options:BuiltinOptions
        custom_options:[u8] custom_options_format:i8 mutating_variable_inputs:[bool]
        intermediates:[i32] large_custom_options_offset:u64 large_custom_options_size:u64
        builtin_options_2_type:u8 builtin_options_2:BuiltinOptions2 debug_metadata_index:i32=-1""",
    "Tensor": """shape:[i32] type:i8 buffer:u32 name:string quantization:QuantizationParameters
        is_variable:bool sparsity:SparsityParameters shape_signature:[i32] has_rank:bool
        variant_tensors:[VariantSubType] external_buffer:u32""",
    "QuantizationParameters": """min:[f32] max:[f32] scale:[f32] zero_point:[i64]
        details_type:u8 details:QuantizationDetails quantized_dimension:i32""",
    "BlockwiseQuantization": "scales:i32 zero_points:i32 block_size:i32 block_shape:[i32]",
    "SparsityParameters": "traversal_order:[i32] block_map:[i32] dim_metadata:[DimensionMetadata]",
    "DimensionMetadata": """format:i8 dense_size:i32
        array_segments_type:u8 array_segments:SparseIndexVector
        array_indices_type:u8 array_indices:SparseIndexVector""",
    "Int32Vector": "values:[i32]",
    "Uint16Vector": "values:[u16]",
    "Uint8Vector": "values:[u8]",
}

_ACTIVATION = "fused_activation_function:i8"
_ASYMMETRIC = "asymmetric_quantize_inputs:bool"
_WINDOW = "padding:i8 stride_w:i32 stride_h:i32"
_DILATIONS = "dilation_w_factor:i32=1 dilation_h_factor:i32=1"
_LSTM = f"{_ACTIVATION} cell_clip:f32 proj_clip:f32"
_RESIZE = "align_corners:bool half_pixel_centers:bool"

_OPTIONS = {
    1: ("Conv2DOptions", f"{_WINDOW} {_ACTIVATION} {_DILATIONS} quantized_bias_type:i8"),
    2: ("DepthwiseConv2DOptions", f"{_WINDOW} depth_multiplier:i32 {_ACTIVATION} {_DILATIONS}"),
    5: ("Pool2DOptions", f"{_WINDOW} filter_width:i32 filter_height:i32 {_ACTIVATION}"),
    6: ("SVDFOptions", f"rank:i32 {_ACTIVATION} {_ASYMMETRIC}"),
    7: ("RNNOptions", f"{_ACTIVATION} {_ASYMMETRIC}"),
    8: (
        "FullyConnectedOptions",
        f"{_ACTIVATION} weights_format:i8 keep_num_dims:bool {_ASYMMETRIC} "
        "quantized_bias_type:i8 quant_spec:[u8]",
    ),
    9: ("SoftmaxOptions", "beta:f32"),
    10: ("ConcatenationOptions", f"axis:i32 {_ACTIVATION}"),
    11: ("AddOptions", f"{_ACTIVATION} pot_scale_int16:bool=1"),
    12: ("L2NormOptions", _ACTIVATION),
    13: ("LocalResponseNormalizationOptions", "radius:i32 bias:f32 alpha:f32 beta:f32"),
    14: ("LSTMOptions", f"{_LSTM} kernel_type:i8 {_ASYMMETRIC}"),
    15: ("ResizeBilinearOptions", f"new_height:i32 new_width:i32 {_RESIZE}"),
    17: ("ReshapeOptions", "new_shape:[i32]"),
    19: ("SpaceToDepthOptions", "block_size:i32"),
    21: ("MulOptions", _ACTIVATION),
    23: ("GatherOptions", "axis:i32 batch_dims:i32"),
    27: ("ReducerOptions", "keep_dims:bool"),
    28: ("SubOptions", f"{_ACTIVATION} pot_scale_int16:bool=1"),
    29: ("DivOptions", _ACTIVATION),
    30: ("SqueezeOptions", "squeeze_dims:[i32]"),
    31: ("SequenceRNNOptions", f"time_major:bool {_ACTIVATION} {_ASYMMETRIC}"),
    32: (
        "StridedSliceOptions",
        "begin_mask:i32 end_mask:i32 ellipsis_mask:i32 new_axis_mask:i32 shrink_axis_mask:i32 "
        "offset:bool",
    ),
    35: ("SplitOptions", "num_splits:i32"),
    37: ("CastOptions", "in_data_type:i8 out_data_type:i8"),
    40: ("ArgMaxOptions", "output_type:i8"),
    49: ("TransposeConvOptions", f"{_WINDOW} {_ACTIVATION} quantized_bias_type:i8"),
    50: ("SparseToDenseOptions", "validate_indices:bool"),
    55: ("ShapeOptions", "out_type:i8"),
    57: ("ArgMinOptions", "output_type:i8"),
    58: ("FakeQuantOptions", "min:f32 max:f32 num_bits:i32 narrow_range:bool"),
    59: ("PackOptions", "values_count:i32 axis:i32"),
    61: ("OneHotOptions", "axis:i32"),
    64: ("UnpackOptions", "num:i32 axis:i32"),
    69: (
        "BidirectionalSequenceLSTMOptions",
        f"{_LSTM} merge_outputs:bool time_major:bool=1 {_ASYMMETRIC}",
    ),
    70: (
        "BidirectionalSequenceRNNOptions",
        f"time_major:bool {_ACTIVATION} merge_outputs:bool {_ASYMMETRIC}",
    ),
    71: (
        "UnidirectionalSequenceLSTMOptions",
        f"{_LSTM} time_major:bool {_ASYMMETRIC} diagonal_recurrent_tensors:bool",
    ),
    74: ("ResizeNearestNeighborOptions", _RESIZE),
    75: ("LeakyReluOptions", "alpha:f32"),
    77: ("MirrorPadOptions", "mode:i8"),
    79: ("SplitVOptions", "num_splits:i32"),
    87: ("ReverseSequenceOptions", "seq_dim:i32 batch_dim:i32"),
    92: ("IfOptions", "then_subgraph_index:i32 else_subgraph_index:i32"),
    93: ("WhileOptions", "cond_subgraph_index:i32 body_subgraph_index:i32"),
    94: ("DepthToSpaceOptions", "block_size:i32"),
    101: ("BatchMatMulOptions", f"adj_x:bool adj_y:bool {_ASYMMETRIC}"),
    102: ("CumsumOptions", "exclusive:bool reverse:bool"),
    103: ("CallOnceOptions", "init_subgraph_index:i32"),
    106: (
        "Conv3DOptions",
        f"padding:i8 stride_d:i32 stride_w:i32 stride_h:i32 {_ACTIVATION} "
        f"dilation_d_factor:i32=1 {_DILATIONS}",
    ),
    111: ("VarHandleOptions", "container:string shared_name:string"),
    114: ("RandomOptions", "seed:i64 seed2:i64"),
    115: ("BucketizeOptions", "boundaries:[f32]"),
    116: ("GeluOptions", "approximate:bool"),
}
"""The options of the operators that nnkiln implements, by their numbers in `BuiltinOptions`.

Many operators have an empty table, which needs no entry. A field that is set in a table that is not
listed, or past the listed fields, is refused.
"""
_OPTIONS_2 = {
    21: (
        "StableHLOCompositeOptions",
        "name:string decomposition_subgraph_index:i32 composite_attributes:[u8] "
        "composite_attributes_format:i8 version:i32",
    ),
}

SCHEMA = Schema(
    tables=_STRUCTURE | dict([*_OPTIONS.values(), *_OPTIONS_2.values()]),
    unions={
        "BuiltinOptions": {code: kind for code, (kind, _) in _OPTIONS.items()},
        "BuiltinOptions2": {code: kind for code, (kind, _) in _OPTIONS_2.items()},
        "QuantizationDetails": {
            1: "CustomQuantization",
            2: "BlockwiseQuantization",
            3: "MultiAxisQuantization",
        },
        "SparseIndexVector": {1: "Int32Vector", 2: "Uint16Vector", 3: "Uint8Vector"},
    },
)
