"""The attributes, types and definitions of operators.

They are what the `onnx` package says, or for an operator outside the standard, what its rule takes.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any, get_args, get_origin

import onnx
from onnx import AttributeProto, FunctionProto, NodeProto, TypeProto, helper
from onnx.defs import OpSchema

from nnkiln.frontends.onnx.registry import Rule
from nnkiln.ir.values import Value
from nnkiln.nn.lists import Datum
from nnkiln.support.errors import NnkilnError, require

_SINGLE = {
    bool: AttributeProto.INT,
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
}
_LISTS = {int: AttributeProto.INTS, float: AttributeProto.FLOATS, str: AttributeProto.STRINGS}


@cache
def find_schema(name: str, domain: str, opset: int) -> OpSchema | None:
    exists = 0 < opset < 2**31 and onnx.defs.has(name, opset, domain)
    return onnx.defs.get_schema(name, opset, domain) if exists else None


@cache
def attribute_types(schema: OpSchema) -> dict[str, int]:
    found = schema.attributes.items()
    return {name: attribute.type.value for name, attribute in found}  # type: ignore[attr-defined]


def attribute_type(schema: OpSchema | None, rule: Rule | None, name: str) -> int | None:
    """The type of an attribute, or None if the operator lacks it or its rule does not take it."""
    if schema is not None:
        return None if rule and not rule.takes(name) else attribute_types(schema).get(name)
    parameter = rule.keyword(name) if rule else None
    return _annotated_type(parameter.annotation) if parameter else None


def _annotated_type(annotation: Any) -> int:
    """Looks through `X | None` and `Annotated[X, ...]`."""
    if get_origin(annotation) is Sequence:
        return _LISTS[get_args(annotation)[0]]
    return _annotated_type(get_args(annotation)[0]) if get_args(annotation) else _SINGLE[annotation]


def check_node(
    schema: OpSchema | None,
    rule: Rule | None,
    node: NodeProto,
    attributes: Sequence[AttributeProto],
) -> None:
    """Refuse a node with too many or too few inputs, or with attributes of other types."""
    count = len(node.input)
    if schema is not None and not schema.min_input <= count <= schema.max_input:
        raise NnkilnError(f"it has {count} inputs, which is not what the operator takes")
    for attribute in attributes:
        wanted = attribute_type(schema, rule, str(attribute.name))
        require(wanted is not None, f"its attribute '{attribute.name}' is not supported")
        require(wanted == attribute.type, f"its attribute '{attribute.name}' has the wrong type")


def has_definition(schema: OpSchema) -> bool:
    """Whether the standard defines the operator as a function of others."""
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def definition(
    schema: OpSchema, opset: int, node: NodeProto, inputs: Sequence[Datum | None]
) -> FunctionProto:
    """The function that defines `node`, with the defaults of its attributes."""
    plain = schema.function_opset_versions  # type: ignore[attr-defined]
    versions = plain + schema.context_dependent_function_opset_versions  # type: ignore[attr-defined]
    version = max((number for number in versions if number <= opset), default=min(versions))
    given = {attribute.name for attribute in node.attribute}
    for name, attribute in schema.attributes.items():
        require(name in given or not attribute.required, f"its attribute '{name}' is missing")
    for formal, value in zip(schema.inputs, inputs, strict=False):
        optional = formal.option == OpSchema.FormalParameterOption.Optional
        require(optional or value is not None, f"its input '{formal.name}' is missing")
        # A function written for floats would run on integers too, with its constants cut to them.
        if isinstance(value, Value) and not value.type.is_float:
            is_allowed = f"tensor({value.dtype})" in formal.types
            require(is_allowed, f"its input '{formal.name}' cannot be {value.dtype}")
    unfit = "its inputs and attributes do not fit the operator"
    try:
        if version in plain:
            data = schema.get_function_with_opset_version(version)  # type: ignore[attr-defined]
        else:
            types = [_type_proto(value).SerializeToString() for value in inputs]
            data = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
                version, node.SerializeToString(), types
            )
    except (ValueError, RuntimeError, IndexError, onnx.shape_inference.InferenceError) as error:
        raise NnkilnError(f"{unfit}: {error}") from error
    function: FunctionProto = FunctionProto.FromString(data)
    require(function.node, unfit)
    defaults = (attribute.default_value for attribute in schema.attributes.values())
    function.attribute_proto.extend(default for default in defaults if default.type)
    return function


def _type_proto(value: Datum | None) -> TypeProto:
    if value is None:
        return TypeProto()
    if not isinstance(value, Value):
        element = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), None)
        return helper.make_sequence_type_proto(element)
    shape = [size if isinstance(size, int) else None for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
