"""Our description of the file format, against LiteRT's own schema."""

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from frontends.tflite.nets import Net, differences, options
from frontends.tflite.test_files import refusal

from nnkiln.frontends.tflite import file_format
from nnkiln.frontends.tflite.file_format import SCHEMA

RETIRED = {"new_height", "new_width", "deprecated_tag"}


def members(enumeration):
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}


def camel_case(name):
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)


def packed(table):
    builder = flatbuffers.Builder()
    builder.Finish(table.Pack(builder))
    return SCHEMA.root(bytes(builder.Output()), type(table).__name__.removesuffix("T"))


def example(type):
    """A number that needs all the bits and the sign of its type."""
    if type in ("bool", "f32"):
        return {"bool": True, "f32": 1.5}[type]
    limits = np.iinfo(f"{type[0]}{int(type[1:]) // 8}")
    return limits.min + 1 if limits.min else limits.max - 1


def test_enumerations():
    assert members(schema.BuiltinOperator).items() >= file_format.OPERATORS.items()
    assert members(schema.TensorType).items() >= file_format.TENSOR_TYPES.items()
    for name in ("ActivationFunctionType", "Padding", "MirrorPadMode", "DimensionType"):
        ours = {member.value: member.name for member in getattr(file_format, name)}
        assert members(getattr(schema, name)).items() >= ours.items()
    for name, ours in SCHEMA.unions.items():
        assert members(getattr(schema, name)).items() >= ours.items()


@pytest.mark.parametrize("kind", SCHEMA.tables)
def test_each_field_reads_what_litert_wrote(kind):
    blank = getattr(schema, f"{kind}T")
    fields = {name: field for name, field in SCHEMA.tables[kind].items() if name not in RETIRED}
    assert list(map(camel_case, fields)) == list(vars(blank()))[: len(fields)]
    for name, field in fields.items():
        table = blank()
        assert (packed(table)[name] or 0) == (getattr(table, camel_case(name)) or 0)
        if field.type in SCHEMA.unions:
            code, member = next(iter(SCHEMA.unions[field.type].items()))
            setattr(table, camel_case(f"{name}_type"), code)
            value = getattr(schema, f"{member}T")()
        elif field.type[0].isupper():
            member, value = field.type, getattr(schema, f"{field.type}T")()
        else:
            member, value = None, "text" if field.type == "string" else example(field.type)
            value = not field.default if value is True else value
        setattr(table, camel_case(name), [value, value] if field.is_vector else value)
        found = packed(table)[name]
        found = list(found) if field.is_vector else [found, found]
        assert [x.kind if member else x for x in found] == [member or value] * 2


@pytest.mark.parametrize("unset", ["builtinCode", "deprecatedBuiltinCode"])
def test_either_code_names_the_operator(unset, tmp_path):
    net = Net()
    net.op("MUL", [net.input((3,)), net.input((3,))], options("Mul"))
    setattr(net.model.operatorCodes[0], unset, 0)
    assert differences(net, tmp_path) == []


def test_what_is_newer_is_refused_by_name(tmp_path):
    net = Net()
    for name in ("BFLOAT16", "FLOAT8_E5M2"):
        net.input((1,)).table.type = getattr(schema.TensorType, name)
    net.input((1,)).table.type = 100
    net.input((1,)).table.externalBuffer = 1
    quantization = net.input((1,), scale=1.0).table.quantization
    quantization.detailsType = schema.QuantizationDetails.MultiAxisQuantization
    quantization.details = schema.MultiAxisQuantizationT()
    net.op("STABLEHLO_CASE", [net.input((1,))])
    net.op("NEG", [net.input((1,))])
    net.model.operatorCodes[-1].builtinCode = 1000
    message = refusal(net, tmp_path)
    for part in (
        "bfloat16",
        "float8_e5m2",
        "type 100 of a newer schema",
        "external_buffer",
        "MultiAxisQuantization",
        "STABLEHLO_CASE",
        "builtin 1000 of a newer schema",
    ):
        assert part in message


@pytest.mark.parametrize("slot", [1, 40])
def test_an_option_that_no_schema_has_yet(slot, tmp_path):
    class SoftmaxOptionsT:
        def Pack(self, builder):  # noqa: N802
            builder.StartObject(slot + 1)
            builder.PrependInt32Slot(slot, 7, 0)
            return builder.EndObject()

    net = Net()
    net.op("SOFTMAX", [net.input((1, 2))], SoftmaxOptionsT())
    assert f"field {slot} of SoftmaxOptions" in refusal(net, tmp_path)
