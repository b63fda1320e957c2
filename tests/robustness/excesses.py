"""Models that ask for too much, with what nnkiln has to say. Run as a script, it tries them all
under caps on memory and CPU time, and prints what was said."""

import json
import resource
import sys
import tempfile

import numpy as np
from onnx import helper, parser

import nnkiln

MAX_MEMORY, MAX_CPU_SECONDS = 1 << 30, 30
SUMMED = "a = Constant<value_int = 0>() s = CumSum(wide, a) y = ReduceMax(s)"


def parsed(text):
    return parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "local": 1]> net {text}')


def calls(depth, each):
    """Functions that each call the next `each` times."""
    text = "(float[2] x) => (float[2] y) { y = local.f0(x) }"
    for level in range(depth):
        callee = f"local.f{level + 1}" if level + 1 < depth else "Tanh"
        body = " ".join(f"v{at + 1} = {callee}(v{at})" for at in range(each))
        text += ' <domain: "local", opset_import: ["": 17, "local": 1]>'
        text += f" f{level} (v0) => (v{each}) {{ {body} }}"
    return parsed(text)


def chain(length):
    model = parsed(f"(float[2] v0) => (float[2] v{length}) {{}}")
    model.graph.node.extend(
        helper.make_node("Neg", [f"v{i}"], [f"v{i + 1}"]) for i in range(length)
    )
    return model


def spread(*sizes, then="y = Tanh(wide)"):
    return parsed(
        f"(float[1] x) => (float[] y) <int64[{len(sizes)}] shape = {{{str(list(sizes))[1:-1]}}}>"
        f"{{ wide = Expand(x, shape) {then} }}"
    )


def doubled(times):
    """A few bytes that fold to as many weights as a tensor may have."""
    steps = " ".join(f"w{i + 1} = Concat<axis = 0>(w{i}, w{i})" for i in range(times))
    return parsed(
        f"(float[1] x) => (float[] y) <float[2] w0 = {{1, 2}}> {{ {steps} y = Add(x, w{times}) }}"
    )


def generated(model):
    with tempfile.TemporaryDirectory() as folder:
        nnkiln.generate(model, folder, target="generic")


def ran(runner):
    runner.run({"x": np.ones(1, np.float32)})


def compiled(model):
    return nnkiln.compile(model, target="generic")


EXCESSES = {
    "elements": (lambda: generated(spread(2**16, 2**15)), "is too large"),
    "rank": (lambda: generated(spread(*[1] * 33)), "is too large"),
    "nodes": (lambda: generated(chain(100_001)), "more than 100,000 nodes"),
    "expansion": (lambda: generated(calls(30, 2)), "more than 100,000 nodes"),
    "nesting": (lambda: generated(calls(32, 1)), "nest more than 32 deep"),
    "weights": (lambda: generated(doubled(29)), "not enough memory"),
    "arena": (
        lambda: compiled(spread(2**29, then=SUMMED)),
        "one piece",
    ),
    "outputs": (lambda: ran(compiled(spread(2**29))), "not enough memory"),
    "interpreter": (lambda: ran(nnkiln.interpret(spread(2**29))), "not enough memory"),
}

if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY, MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CPU, (MAX_CPU_SECONDS, MAX_CPU_SECONDS))
    said = dict.fromkeys(EXCESSES, "accepted")
    for name, (attempt, _) in EXCESSES.items():
        try:
            attempt()
        except nnkiln.NnkilnError as error:
            said[name] = str(error)
    json.dump(said, sys.stdout)
