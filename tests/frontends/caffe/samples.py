"""One small classifier, in the new syntax and in the old."""

import re

from frontends.caffe.nets import layer, random

SHAPE = (2, 3, 6, 6)
BODY = (
    layer(
        "conv", "Convolution", "data", "conv", "convolution_param { num_output: 4 kernel_size: 3 }"
    )
    + layer("relu", "ReLU", "conv", "conv")
    + layer(
        "pool", "Pooling", "conv", "pool", "pooling_param { pool: AVE kernel_size: 3 stride: 2 }"
    )
    + layer("fc", "InnerProduct", "pool", "fc", "inner_product_param { num_output: 5 }")
    + layer("drop", "Dropout", "fc", "fc")
    + layer("prob", "Softmax", "fc", "prob")
)
NET = 'input: "data"\ninput_dim: 2 input_dim: 3 input_dim: 6 input_dim: 6\n' + BODY
OLD_NET = re.sub(
    r'type: "(\w+)"',
    lambda found: f"type: {found[1].upper().replace('INNER', 'INNER_')} blobs_lr: 1",
    NET.replace("layer {", "layers {"),
)
WEIGHTS = {
    "conv": [random((4, 3, 3, 3), 1) / 4, random(4, 2)],
    "fc": [random((5, 16), 3) / 4, random(5, 4)],
}
