"""Sequences: lists of tensors within a model."""

from __future__ import annotations

from nnkiln.frontends.onnx.element_types import element_type
from nnkiln.frontends.onnx.registry import onnx_op
from nnkiln.ir.values import Value, size_value
from nnkiln.nn import lists
from nnkiln.nn.lists import TensorList
from nnkiln.support.errors import require


@onnx_op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> TensorList:
    return lists.of([], element_type(dtype))


@onnx_op("SequenceConstruct")
def sequence_construct(*items: Value) -> TensorList:
    return lists.of(items, items[0].dtype)


@onnx_op("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: bool = True
) -> TensorList:
    if split is None:
        return lists.split(x, axis, size_value(1), keepdims)
    require(split.rank <= 1 and split.dtype.kind == "i", f"{split.type} are not lengths of parts")
    # The standard ignores `keepdims` here, but PyTorch writes `unbind` so, and onnxruntime obeys.
    return lists.split(x, axis, split, keepdims or split.rank == 1)


@onnx_op("SequenceLength")
def sequence_length(sequence: TensorList) -> Value:
    return size_value(sequence.count)


@onnx_op("SequenceAt")
def sequence_at(sequence: TensorList, position: Value) -> Value:
    return lists.item(sequence, position)


@onnx_op("SequenceInsert")
def sequence_insert(sequence: TensorList, x: Value, position: Value | None = None) -> TensorList:
    return lists.inserted(sequence, x, position)


@onnx_op("SequenceErase")
def sequence_erase(sequence: TensorList, position: Value | None = None) -> TensorList:
    return lists.erased(sequence, position)


@onnx_op("ConcatFromSequence")
def concat_from_sequence(sequence: TensorList, *, axis: int, new_axis: bool = False) -> Value:
    return lists.concatenated(sequence, axis, new_axis)
