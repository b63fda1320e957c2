"""Tiny language models with caches, written as PyTorch and Optimum export them."""

import numpy as np
import onnxruntime
from runtime.models import from_text

STATE = {"past.*": "present.*"}
VOCABULARY, GROUPS, HEADS, DEPTH = 200, 2, 4, 16
WIDTH = HEADS * DEPTH

_CACHE = f"float[1,{GROUPS},past,{DEPTH}]"
_NUMBERS = {
    "split": [0, 0, -1, DEPTH],
    "joined": [0, 0, -1],
    "repeats": [1, 1, HEADS // GROUPS, 1, 1],
    "heads": [1, HEADS, -1, DEPTH],
    "at1": [1],
    "at2": [2],
    "zero": 0,
    "one": 1,
    "two": 2,
}


def dims(tokens=8, past=15):
    return {"seq": (1, tokens), "past": (0, past)}


def _weights(seed):
    random = np.random.default_rng(seed)
    shapes = {"wq": WIDTH, "wk": GROUPS * DEPTH, "wv": GROUPS * DEPTH, "wo": WIDTH}
    weights = {name: random.standard_normal((WIDTH, n), "f4") / 8 for name, n in shapes.items()}
    table = random.standard_normal((VOCABULARY, WIDTH), "f4")
    numbers = {"gain": DEPTH**-0.25, "none": 0, "hidden": -np.inf}
    return {
        **weights,
        "table": table,
        "head": table.T.copy(),
        **{name: np.array(n, np.float32) for name, n in numbers.items()},
        **{name: np.array(n) for name, n in _NUMBERS.items()},
    }


def _projected(name, source, weights, result):
    return f"""{name}0 = MatMul({source}, {weights})  {name}1 = Reshape({name}0, split)
        {result} = Transpose<perm=[0,2,1,3]>({name}1)"""


def _attended(n, q, k, v, offsets=None):
    """Gives `{n}y`. Keys and values are repeated for each head of their group."""
    repeated = (
        f"""{n}{x}0 = Unsqueeze({cache}, at2)  {n}{x}1 = Expand({n}{x}0, repeats)
        {n}{x}2 = Reshape({n}{x}1, heads)"""
        for x, cache in (("K", k), ("V", v))
    )
    return f"""{" ".join(repeated)}
        {n}kt = Transpose<perm=[0,1,3,2]>({n}K2)  {n}ks = Mul({n}kt, gain)  {n}qs = Mul({q}, gain)
        {n}s = MatMul({n}qs, {n}ks)  {n}m = Add({n}s, {offsets or "none"})  {n}p = Softmax({n}m)
        {n}bad = IsNaN({n}p)  {n}w = Where({n}bad, none, {n}p)  {n}a = MatMul({n}w, {n}V2)
        {n}t = Transpose<perm=[0,2,1,3]>({n}a)  {n}y = Reshape({n}t, joined)"""


def _self_attention(n, key, value, has_past=True, mask=None):
    """Gives `{n}h`, and the next caches under these names."""
    new = (f"{n}k", f"{n}v") if has_past else (key, value)
    appended = f"""{key} = Concat<axis=2>(past_key, {n}k)
        {value} = Concat<axis=2>(past_value, {n}v)"""
    padding = f"{n}real = Cast<to=9>({mask})  {n}seen = And({n}causal, {n}real)"
    return f"""{n}x = Gather(table, ids)  {_projected(f"{n}q", f"{n}x", "wq", f"{n}q")}
        {_projected(f"{n}k", f"{n}x", "wk", new[0])}  {_projected(f"{n}v", f"{n}x", "wv", new[1])}
        {appended if has_past else ""}
        {n}ids = Shape(ids)  {n}count = Gather({n}ids, one)
        {n}keys = Shape({key})  {n}total = Gather({n}keys, two)  {n}first = Sub({n}total, {n}count)
        {n}i = Range({n}first, {n}total, one)  {n}rows = Unsqueeze({n}i, at1)
        {n}j = Range(zero, {n}total, one)  {n}causal = LessOrEqual({n}j, {n}rows)
        {padding if mask else ""}
        {n}offsets = Where({n}{"seen" if mask else "causal"}, none, hidden)
        {_attended(n, f"{n}q", key, value, f"{n}offsets")}
        {n}o = MatMul({n}y, wo)  {n}h = Add({n}x, {n}o)"""


def _with_dots(model):
    """The parser has no dots in names."""

    def rename(graph):
        for names in (side for node in graph.node for side in (node.input, node.output)):
            names[:] = map(dotted, names[:])
        for entry in (*graph.input, *graph.output):
            entry.name = dotted(entry.name)
        for inner in (a.g for node in graph.node for a in node.attribute if a.HasField("g")):
            rename(inner)

    def dotted(name):
        return name.replace("past_", "past.").replace("present_", "present.")

    rename(model.graph)
    return model


def decoder(seed=0):
    """Grouped heads, a causal and a padding mask, and tied embeddings."""
    model = from_text(
        f"""(int64[1,seq] ids, int64[1,total] mask, {_CACHE} past_key, {_CACHE} past_value)
        => (float[1,seq,{VOCABULARY}] logits, float[1,{GROUPS},?,{DEPTH}] present_key,
            float[1,{GROUPS},?,{DEPTH}] present_value) {{
            {_self_attention("d", "present_key", "present_value", mask="mask")}
            logits = MatMul(dh, head)
        }}""",
        **_weights(seed),
    )
    model.graph.input[1].type.tensor_type.shape.dim[1].dim_param = "past + seq"
    return _with_dots(model)


def merged_decoder(seed=0):
    """Its first step fills a cross-attention cache from `source`, and later ones read that."""

    def branch(n, has_past):
        cross = ("past_cross_key", "past_cross_value") if has_past else (f"{n}ck", f"{n}cv")
        filling = (_projected(f"{n}c{x}", "source", f"w{x}", f"{n}c{x}") for x in "kv")
        unchanged = (f"{n}c{x} = Constant<value=float[0,{GROUPS},1,{DEPTH}] {{}}>()" for x in "kv")
        results = (f"float[?,?,?,?] {n}{x}" for x in ("key", "value", "ck", "cv"))
        return f"""{n} () => (float[?,?,?] {n}logits, {", ".join(results)}) {{
            {_self_attention(n, f"{n}key", f"{n}value", has_past)}
            {" ".join(unchanged if has_past else filling)}
            {_projected(f"{n}r", f"{n}h", "wq", f"{n}r")}  {_attended(f"{n}c_", f"{n}r", *cross)}
            {n}z = Add({n}h, {n}c_y)  {n}logits = MatMul({n}z, head)
        }}"""

    names = ("key", "value", "cross_key", "cross_value")
    caches = [_CACHE] * 2 + [_CACHE.replace("past", "frames")] * 2
    inputs = (f"{type} past_{name}" for type, name in zip(caches, names, strict=True))
    outputs = [f"present_{name}" for name in names]
    model = from_text(
        f"""(int64[1,seq] ids, float[1,frames,{WIDTH}] source, {", ".join(inputs)}, bool[1] cached)
        => (float[1,seq,?] logits, {", ".join(f"float[?,?,?,?] {x}" for x in outputs)}) {{
            logits, {", ".join(outputs)} =
                If<then_branch={branch("a", True)}, else_branch={branch("b", False)}>(cached)
        }}""",
        **_weights(seed),
    )
    return _with_dots(model)


def tokens(count, past, seed=0):
    ids = np.random.default_rng((seed, past)).integers(VOCABULARY, size=(1, count))
    return {"ids": ids, "mask": np.ones((1, past + count), np.int64)}


class Reference:
    """onnxruntime, with the caches fed back by hand."""

    def __init__(self, model):
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
        names = (x.name for x in self.session.get_inputs() if x.name.startswith("past."))
        self.caches = dict.fromkeys(names, np.zeros((1, GROUPS, 0, DEPTH), np.float32))

    def run(self, inputs):
        logits, *present = self.session.run(None, inputs | self.caches)
        self.caches |= {name: x for name, x in zip(self.caches, present, strict=True) if len(x)}
        return logits
