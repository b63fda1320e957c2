"""Ways to damage a file: blindly, or field by field, so that it still parses."""

import re

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

ODD_NUMBERS = [0, 1, 2, 3, -1, -2, 7, 255, 2**16, 2**30, 2**31 - 1, -(2**31)]
ODD_FLOATS = [0.0, -1.0, 1e-38, 1e-9, 1e9, 3e38, float("inf"), float("nan")]


def scratched(data, rng, within=None):
    """With a few bits, bytes or words changed among the first `within` bytes, or cut short."""
    changed, end = bytearray(data), min(within or len(data), len(data))
    for _ in range(rng.choice((1, 1, 2, 3))):
        at, way = rng.randrange(end), rng.random()
        if way < 0.3:
            changed[at] ^= 1 << rng.randrange(8)
        elif way < 0.6:
            changed[at] = rng.choice((0, 1, 2, 8, 127, 255))
        elif way < 0.95:
            at -= at % 4
            changed[at : at + 4] = rng.choice(ODD_NUMBERS).to_bytes(4, "little", signed=True)
        else:
            changed.insert(at, rng.randrange(256))
    return bytes(changed[: rng.randrange(len(data)) if rng.random() < 0.05 else None])


def reworded(text, rng):
    """A prototxt with one value replaced by an odd one, or one field dropped or doubled."""
    field = rng.choice(list(re.finditer(rb'(\w+: )(-?[\w.]+|"\w*")', text)))
    odd = field[1] + str(rng.choice([*ODD_NUMBERS, *ODD_FLOATS, '"y"'])).encode()
    new = rng.choice((b"", field[0] + b" " + field[0], odd, odd, odd, odd))
    return text[: field.start()] + new + text[field.end() :]


def odd_message(message, rng):
    """A protobuf message with an odd value in a field or two."""
    changed = type(message)()
    changed.CopyFrom(message)
    for _ in range(rng.choice((1, 1, 2))):
        places = list(_fields(changed))
        owner, field, old = rng.choices(places, [_weight(field) for _, field, _ in places])[0]
        repeated = not isinstance(old, int | float | str | bytes) and hasattr(old, "append")
        at = rng.randrange(len(old)) if repeated else None
        try:
            if repeated and (field.message_type or rng.random() < 0.3):
                old.append(old[at]) if rng.random() < 0.5 else old.pop(at)
            elif field.message_type or rng.random() < 0.05:
                owner.ClearField(field.name)
            else:
                words = [x for *_, x in places if isinstance(x, str)]
                new = _odd(old[at] if repeated else old, words, rng)
                old.__setitem__(at, new) if repeated else setattr(owner, field.name, new)
        except ValueError:  # a number that its field cannot hold
            continue
    return changed.SerializeToString()


def _weight(field):
    """Damage to names and structure is mostly refused at once. Odd numbers go deep."""
    is_structure = field.message_type or field.type in (field.TYPE_STRING, field.TYPE_ENUM)
    return 1 if is_structure else 6


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for inner in value if hasattr(value, "append") else [value]:
                yield from _fields(inner)


def _odd(old, words, rng):
    if isinstance(old, bytes):
        return scratched(old or b"x", rng, within=32)
    if isinstance(old, str):
        return rng.choice(["", *words])
    if isinstance(old, float):
        return rng.choice(ODD_FLOATS)
    return rng.choice([*ODD_NUMBERS, old - 1, old + 1, rng.randrange(17), 2**63 - 1, -(2**63)])


def odd_flatbuffer(data, rng):
    """A sound TFLite file with an odd value in a field or two."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(data))
    tensors = [tensor for graph in model.subgraphs for tensor in graph.tensors]
    operators = [operator for graph in model.subgraphs for operator in graph.operators or ()]
    encodings = [tensor.quantization for tensor in tensors if tensor.quantization]
    options = [operator.builtinOptions for operator in operators if operator.builtinOptions]
    kinds = [
        [(t, "shape") for t in tensors],
        [(t, field) for t in tensors for field in ("type", "isVariable", "buffer")],
        [(q, field) for q in encodings for field in ("scale", "zeroPoint", "quantizedDimension")],
        [(o, field) for o in operators for field in ("inputs", "outputs")],
        [(table, field) for table in options for field in vars(table)],
        [(b, "data") for b in model.buffers if b.data is not None and len(b.data)],
    ]
    for kind in rng.choices([kind for kind in kinds if kind], k=rng.choice((1, 2))):
        table, field = rng.choice(kind)
        new, number = getattr(table, field), rng.choice(ODD_NUMBERS)
        if field == "data":
            new = np.resize(new, -(-len(new) // 4) * 4)
            new.view(np.int32)[rng.randrange(len(new) // 4)] = number
        elif isinstance(new, np.ndarray):
            new, at = new.tolist(), rng.randrange(len(new) + 1)
            number = rng.choice(ODD_FLOATS) if field == "scale" else number
            new[at : at + rng.choice((0, 1, 1, 1, 99))] = [number] * rng.choice((0, 1, 1))
        elif isinstance(new, int | float):
            new = rng.randrange(10) if field == "type" else type(new)(number)
        setattr(table, field, new)
    builder = flatbuffers.Builder(1024)
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except TypeError:  # a number that its field cannot hold
        return scratched(data, rng)
    return bytes(builder.Output())
