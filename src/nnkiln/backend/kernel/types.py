"""The types of the kernel IR."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import TypeAlias, TypeGuard

import numpy as np

from nnkiln.ir.types import DType, short_name


class Builtin(enum.Enum):
    """The types that hold no tensor's elements."""

    INDEX = "index"
    """A signed offset, length or loop counter."""
    SIZE = "size"
    """A length as the caller of the model gives it."""
    INT = "int"
    ADDRESS = "address"
    """A pointer as a number. It may leave its buffer, as that of a prefetch does."""
    BYTE = "byte"
    VOID = "void"
    THREADS = "threads"
    """What the package needs to run a task on several threads."""
    FRAME = "frame"
    """The struct through which tasks get their caller's variables."""


@dataclass(frozen=True, slots=True)
class VectorType:
    """One register. Narrow lanes are packed, so `i8x32` is as wide as `i32x8`.

    Only the operands of a dot product have narrow lanes. Everywhere else a narrow integer is
    widened as it is loaded, and float16 becomes float32.
    """

    element: DType
    lanes: int


@dataclass(frozen=True, slots=True)
class PointerType:
    element: Type
    is_const: bool = False
    is_restrict: bool = False


@dataclass(frozen=True, slots=True)
class ArrayType:
    element: Type
    length: int


Type: TypeAlias = DType | Builtin | VectorType | PointerType | ArrayType


def is_element(type: Type) -> TypeGuard[DType]:
    """Whether it is the type of a tensor's elements."""
    return isinstance(type, np.dtype)


def type_name(type: Type) -> str:
    """For dumps and messages, such as `f32x8` or `*const i8`."""
    match type:
        case Builtin():
            return type.value
        case VectorType(dtype, lanes):
            return f"{short_name(dtype)}x{lanes}"
        case PointerType(element, is_const):
            return f"*{'const ' * is_const}{type_name(element)}"
        case ArrayType(element, length):
            return f"[{length}]{type_name(element)}"
    return short_name(type)
