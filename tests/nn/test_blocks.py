"""The packing of block-quantised weights."""

import numpy as np
import pytest

from nnkiln.ir import ops
from nnkiln.ir.static import known
from nnkiln.ir.values import constant
from nnkiln.nn import blocks


@pytest.mark.parametrize(("bits", "block"), [(2, 16), (4, 8), (4, 32), (8, 4), (8, 64)])
def test_packed_codes_decode_to_their_values(bits, block):
    random = np.random.default_rng(bits + block)
    codes = random.integers(1 << bits, size=(5, 3 * block), dtype=np.uint8)
    zero_point, scale = random.integers(4, size=(5, 3), dtype=np.uint8), random.random((5, 3), "f4")
    weights = blocks.decoded(ops.Blocks(bits, block), codes, constant(zero_point), constant(scale))
    assert weights.args[0].type.max_bytes == codes.size * bits // 8
    centred = codes - zero_point.repeat(block, 1).astype(np.float32)
    np.testing.assert_array_equal(known(weights), centred * scale.repeat(block, 1))
