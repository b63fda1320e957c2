"""The part of Caffe's messages that inference needs, as a protobuf descriptor.

A field is written `number name kind`. A `*` after the kind repeats it. The kind `ignored` marks a
field that has no bearing on a forward pass. The number `-` marks one that forks number
differently, and that is therefore read from a prototxt alone. Defaults are not here: they are in
the signatures of the layers' rules.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# For each section of a layer: its number in `layer`, its number in the old `layers`, its fields.
_SECTIONS: dict[str, tuple[int | None, int | None, str]] = {
    "argmax_param": (103, 23, "1 out_max_val bool, 2 top_k uint32, 3 axis int32"),
    "batch_norm_param": (
        139,
        None,
        """1 use_global_stats bool, 2 moving_average_fraction ignored, 3 eps float,
        7 scale_bias bool, - scale_filler ignored, - bias_filler ignored""",
    ),
    "bias_param": (141, None, "1 axis int32, 2 num_axes int32, 3 filler Filler"),
    "bn_param": (None, None, "1 scale_filler ignored, 2 shift_filler ignored, 3 bn_mode BNMode"),
    "clip_param": (148, None, "1 min float, 2 max float"),
    "concat_param": (104, 9, "1 concat_dim uint32, 2 axis int32"),
    "convolution_param": (
        106,
        10,
        """1 num_output uint32, 2 bias_term bool, 3 pad uint32*, 4 kernel_size uint32*,
        5 group uint32, 6 stride uint32*, 7 weight_filler Filler, 8 bias_filler Filler,
        9 pad_h uint32, 10 pad_w uint32, 11 kernel_h uint32, 12 kernel_w uint32,
        13 stride_h uint32, 14 stride_w uint32, 15 engine ignored, 16 axis int32,
        17 force_nd_im2col ignored, 18 dilation uint32*, - cudnn_convolution_algo_seeker ignored""",
    ),
    "crop_param": (144, None, "1 axis int32, 2 offset uint32*"),
    "detection_output_param": (
        204,
        None,
        """1 num_classes uint32, 2 share_location bool, 3 background_label_id int32,
        4 nms_param Suppression, 5 save_output_param ignored, 6 code_type BoxCode,
        7 keep_top_k int32, 8 variance_encoded_in_target bool, 9 confidence_threshold float,
        10 visualize ignored, 11 visualize_threshold ignored, 12 save_file ignored, - clip bool""",
    ),
    "dropout_param": (108, 12, "1 dropout_ratio float, 2 scale_train bool"),
    "dummy_data_param": (
        109,
        26,
        """1 data_filler ignored, 2 num uint32*, 3 channels uint32*, 4 height uint32*,
        5 width uint32*, 6 shape Shape*""",
    ),
    "eltwise_param": (110, 24, "1 operation Eltwise, 2 coeff float*, 3 stable_prod_grad ignored"),
    "elu_param": (140, None, "1 alpha float"),
    "embed_param": (
        137,
        None,
        """1 num_output uint32, 2 input_dim uint32, 3 bias_term bool, 4 weight_filler Filler,
        5 bias_filler Filler""",
    ),
    "exp_param": (111, 41, "1 base float, 2 scale float, 3 shift float"),
    "flatten_param": (135, None, "1 axis int32, 2 end_axis int32"),
    "inner_product_param": (
        117,
        17,
        """1 num_output uint32, 2 bias_term bool, 3 weight_filler Filler, 4 bias_filler Filler,
        5 axis int32, 6 transpose bool""",
    ),
    "input_param": (143, None, "1 shape Shape*"),
    "interp_param": (
        None,
        None,
        """1 height int32, 2 width int32, 3 zoom_factor int32, 4 shrink_factor int32,
        5 pad_beg int32, 6 pad_end int32""",
    ),
    "log_param": (134, None, "1 base float, 2 scale float, 3 shift float"),
    "lrn_param": (
        118,
        18,
        """1 local_size uint32, 2 alpha float, 3 beta float, 4 norm_region Region, 5 k float,
        6 engine ignored""",
    ),
    "memory_data_param": (
        119,
        22,
        "1 batch_size uint32, 2 channels uint32, 3 height uint32, 4 width uint32",
    ),
    "mvn_param": (120, 34, "1 normalize_variance bool, 2 across_channels bool, 3 eps float"),
    "norm_param": (
        206,
        None,
        "1 across_spatial bool, 2 scale_filler Filler, 3 channel_shared bool, 4 eps float",
    ),
    "parameter_param": (145, None, "1 shape Shape"),
    "permute_param": (202, None, "1 order uint32*"),
    "pooling_param": (
        121,
        19,
        """1 pool Pool, 2 kernel_size uint32*, 3 stride uint32*, 4 pad uint32*, 5 kernel_h uint32,
        6 kernel_w uint32, 7 stride_h uint32, 8 stride_w uint32, 9 pad_h uint32, 10 pad_w uint32,
        11 engine ignored, 12 global_pooling bool, 13 round_or_ceil_mode bool,
        - round_mode Rounding, - ceil_mode bool""",
    ),
    "power_param": (122, 21, "1 power float, 2 scale float, 3 shift float"),
    "prelu_param": (131, None, "1 filler Filler, 2 channel_shared bool"),
    "prior_box_param": (
        203,
        None,
        """1 min_size float*, 2 max_size float*, 3 aspect_ratio float*, 4 flip bool, 5 clip bool,
        6 variance float*, 7 img_size uint32, 8 img_h uint32, 9 img_w uint32, 10 step float,
        11 step_h float, 12 step_w float, 13 offset float""",
    ),
    "proposal_param": (
        None,
        None,
        """1 feat_stride uint32, 2 base_size uint32, 3 min_size uint32, 4 ratio float*,
        5 scale float*, 6 pre_nms_topn uint32, 7 post_nms_topn uint32, 8 nms_thresh float""",
    ),
    "psroi_pooling_param": (
        None,
        None,
        "1 spatial_scale float, 2 output_dim int32, 3 group_size int32",
    ),
    "recurrent_param": (
        146,
        None,
        """1 num_output uint32, 2 weight_filler Filler, 3 bias_filler Filler,
        4 debug_info ignored, 5 expose_hidden bool""",
    ),
    "reduction_param": (136, None, "1 operation Reduction, 2 axis int32, 3 coeff float"),
    "relu_param": (123, 30, "1 negative_slope float, 2 engine ignored"),
    "reshape_param": (133, None, "1 shape Shape, 2 axis int32, 3 num_axes int32"),
    "roi_pooling_param": (
        8266711,
        None,
        "1 pooled_h uint32, 2 pooled_w uint32, 3 spatial_scale float",
    ),
    "scale_param": (
        142,
        None,
        "1 axis int32, 2 num_axes int32, 3 filler Filler, 4 bias_term bool, 5 bias_filler Filler",
    ),
    "shuffle_channel_param": (164, None, "1 group uint32"),
    "sigmoid_param": (124, 38, "1 engine ignored"),
    "slice_param": (126, 31, "1 slice_dim uint32, 2 slice_point uint32*, 3 axis int32"),
    "softmax_param": (125, 39, "1 engine ignored, 2 axis int32"),
    "swish_param": (147, None, "1 beta float"),
    "tanh_param": (127, 37, "1 engine ignored"),
    "threshold_param": (128, 25, "1 threshold float"),
    "tile_param": (138, None, "1 axis int32, 2 tiles int32"),
    # With a mask and a size, the window has no bearing on the result.
    "unpooling_param": (
        None,
        None,
        """- unpool Unpool, - unpool_size uint32*, - unpool_h uint32, - unpool_w uint32,
        - kernel_size ignored, - kernel_h ignored, - kernel_w ignored, - stride ignored,
        - stride_h ignored, - stride_w ignored, - pad ignored, - pad_h ignored, - pad_w ignored,
        - engine ignored""",
    ),
    "upsample_param": (
        None,
        None,
        """1 scale float, - scale_h uint32, - scale_w uint32, - pad_out_h bool, - pad_out_w bool,
        - upsample_h uint32, - upsample_w uint32""",
    ),
}

# The types of the old `layers` in the order of their numbers: the name there, and the name now.
_OLD_TYPES = """NONE:None ACCURACY:Accuracy BNLL:BNLL CONCAT:Concat CONVOLUTION:Convolution
    DATA:Data DROPOUT:Dropout EUCLIDEAN_LOSS:EuclideanLoss FLATTEN:Flatten HDF5_DATA:HDF5Data
    HDF5_OUTPUT:HDF5Output IM2COL:Im2col IMAGE_DATA:ImageData INFOGAIN_LOSS:InfogainLoss
    INNER_PRODUCT:InnerProduct LRN:LRN MULTINOMIAL_LOGISTIC_LOSS:MultinomialLogisticLoss
    POOLING:Pooling RELU:ReLU SIGMOID:Sigmoid SOFTMAX:Softmax SOFTMAX_LOSS:SoftmaxWithLoss
    SPLIT:Split TANH:TanH WINDOW_DATA:WindowData ELTWISE:Eltwise POWER:Power
    SIGMOID_CROSS_ENTROPY_LOSS:SigmoidCrossEntropyLoss HINGE_LOSS:HingeLoss MEMORY_DATA:MemoryData
    ARGMAX:ArgMax THRESHOLD:Threshold DUMMY_DATA:DummyData SLICE:Slice MVN:MVN ABSVAL:AbsVal
    SILENCE:Silence CONTRASTIVE_LOSS:ContrastiveLoss EXP:Exp DECONVOLUTION:Deconvolution"""
# Forks number their own types as they like, so these are read from a prototxt alone.
_FORKS_OLD_TYPES = {"BN": "BN", "UNPOOLING": "Unpooling"}
OLD_TYPES = dict(pair.split(":") for pair in _OLD_TYPES.split()) | _FORKS_OLD_TYPES

# The number of the first value, and the values.
_ENUMS = {
    "BNMode": (0, "LEARN INFERENCE"),
    "BoxCode": (1, "CORNER CENTER_SIZE CORNER_SIZE"),
    "Eltwise": (0, "PROD SUM MAX"),
    "OldType": (0, " ".join(OLD_TYPES)),
    "Phase": (0, "TRAIN TEST"),
    "Pool": (0, "MAX AVE STOCHASTIC"),
    "RawType": (0, "DOUBLE FLOAT FLOAT16"),
    "Reduction": (1, "SUM ASUM SUMSQ MEAN"),
    "Region": (0, "ACROSS_CHANNELS WITHIN_CHANNEL"),
    "Rounding": (0, "CEIL FLOOR"),
    "ShareMode": (0, "STRICT PERMISSIVE"),
    "Unpool": (0, "MAX AVE TILE"),
}

_MESSAGES = {
    "Net": """1 name ignored, 2 layers OldLayer*, 3 input bytes*, 4 input_dim int32*,
        5 force_backward ignored, 6 state State, 7 debug_info ignored, 8 input_shape Shape*,
        100 layer Layer*, - engine ignored, - mem_param ignored, - default_forward_type ignored,
        - default_backward_type ignored, - default_forward_math ignored,
        - default_backward_math ignored""",
    "Layer": """1 name bytes, 2 type bytes, 3 bottom bytes*, 4 top bytes*, 5 loss_weight ignored,
        6 param Param*, 7 blobs Blob*, 8 include Rule*, 9 exclude Rule*, 10 phase Phase,
        11 propagate_down ignored, 100 transform_param ignored, 101 loss_param ignored,
        - engine ignored, - forward_type ignored, - backward_type ignored, - forward_math ignored,
        - backward_math ignored""",
    "OldLayer": """1 layer Oldest, 2 bottom bytes*, 3 top bytes*, 4 name bytes, 5 type OldType,
        6 blobs Blob*, 7 blobs_lr ignored, 8 weight_decay ignored, 32 include Rule*,
        33 exclude Rule*, 35 loss_weight ignored, 36 transform_param ignored,
        42 loss_param ignored, 1001 param bytes*, 1002 blob_share_mode ShareMode*""",
    "Oldest": "1 name bytes, 50 blobs Blob*",
    "Blob": """1 num int32, 2 channels int32, 3 height int32, 4 width int32, 5 data float*,
        6 diff ignored, 7 shape Shape, 8 double_data double*, 9 double_diff ignored,
        10 raw_data_type RawType, 11 raw_diff_type ignored, 12 raw_data bytes,
        13 raw_diff ignored""",
    "Filler": "1 type bytes, 2 value float",
    "Param": "1 name bytes, 2 share_mode ShareMode",
    "Shape": "1 dim int64*",
    "State": "1 phase Phase, 2 level int32, 3 stage bytes*",
    "Rule": """1 phase Phase, 2 min_level int32, 3 max_level int32, 4 stage bytes*,
        5 not_stage bytes*""",
    "Suppression": "1 nms_threshold float, 2 top_k int32, 3 eta float",
    # `Net` with only names and weights, for when a prototxt defines the layers. It parses whatever
    # field numbers a fork uses.
    "Weights": "2 layers OldLayerWeights*, 100 layer LayerWeights*",
    "LayerWeights": "1 name bytes, 2 type bytes, 7 blobs Blob*",
    "OldLayerWeights": "1 layer Oldest, 4 name bytes, 5 type OldType, 6 blobs Blob*",
}

PARTLY_READ = ("Filler", "Param")
"""The messages whose other fields affect only training, so that unknown ones are ignored."""

_FIRST_SPARE_NUMBER = 2**28


class Field(NamedTuple):
    number: int
    kind: str
    repeated: bool = False


def _numbered(specification: str) -> dict[str, Field]:
    fields = {}
    for spare, entry in enumerate(specification.split(","), _FIRST_SPARE_NUMBER):
        number, name, kind = entry.split()
        fields[name] = Field(spare if number == "-" else int(number), kind.strip("*"), "*" in kind)
    return fields


def _all_fields() -> dict[str, dict[str, Field]]:
    messages = dict(_MESSAGES)
    for name, (number, old_number, fields) in _SECTIONS.items():
        messages[name] = fields
        messages["Layer"] += f", {number or '-'} {name} {name}"
        messages["OldLayer"] += f", {old_number or '-'} {name} {name}"
    return {name: _numbered(fields) for name, fields in messages.items()}


FIELDS = _all_fields()
"""Every field, by the name of its message and then by its own."""


def new_message(name: str) -> Any:
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(name))()


@cache
def _pool() -> Any:
    proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="caffe.proto", syntax="proto2")
    for name, (first, values) in _ENUMS.items():
        # Each is in a message of its own, since the values of sibling enums may not share names.
        enum = file.message_type.add(name=name).enum_type.add(name=name)
        for number, value in enumerate(values.split(), first):
            spare = _FIRST_SPARE_NUMBER if value in _FORKS_OLD_TYPES else 0
            enum.value.add(name=value, number=number + spare)
    for message_name, fields in FIELDS.items():
        message = file.message_type.add(name=message_name)
        for name, (number, kind, repeated) in fields.items():
            if kind == "ignored":
                continue
            label = proto.LABEL_REPEATED if repeated else proto.LABEL_OPTIONAL
            field = message.field.add(name=name, number=number, label=label)
            if kind in FIELDS:
                field.type, field.type_name = proto.TYPE_MESSAGE, f".{kind}"
            elif kind in _ENUMS:
                field.type, field.type_name = proto.TYPE_ENUM, f".{kind}.{kind}"
            else:
                field.type = getattr(proto, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool
