"""Runs a model in the interpreter, and as a C program under `driver.c`.

A run is a list of input arrays. State is carried from each run to the next.
"""

import io
import math
import os
import struct
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from backend import simde

from nnkiln import targets
from nnkiln.backend.package import bundle, unit
from nnkiln.driver.pipeline import compile_model
from nnkiln.frontends.builder import Declared, Result, build_model
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir.sizes import Formula, substitute, upper
from nnkiln.passes.options import CodeOptions

SSE2 = "x86-64"
"""Without `with_variants`, this target is the least of its variants."""
TARGETS = ("generic", "avx2", "avx512", "avx512-vnni", "zen4", SSE2, "avx-vnni")
"""Those that `executed` runs on any machine: through SIMDe, if not natively."""
WARNINGS = ("-Wall", "-Wextra", "-Werror")
C99 = ("-std=c99", "-pedantic", *WARNINGS)
PLAIN = ("gcc", "-O1", *C99)
SANITIZED = ("gcc", "-O0", "-fsanitize=address,undefined,float-cast-overflow", *C99)
RACE_CHECKED = ("gcc", "-O1", "-fsanitize=thread", "-pthread", *WARNINGS)

_SANITIZER_OPTIONS = {"ASAN_OPTIONS": "detect_leaks=0", "UBSAN_OPTIONS": "halt_on_error=1"}


def model_of(function, *inputs, dims=None, state=None):
    """The model of a function over values. Each input is an array, or a dtype and a shape."""
    described = [x if isinstance(x, tuple) else (x.dtype, x.shape) for x in inputs]
    declared = [Declared(f"x{at}", *pair) for at, pair in enumerate(described)]

    def compute(values, variables):
        found = function(*values)
        named = found.items() if isinstance(found, dict) else enumerate(found)
        return [Result(str(name), value) for name, value in named]

    return build_model(declared, ModelOptions(dims=dims or {}, state=state or {}), compute)


def compiled(model, target, **choices):
    """`target` is a `Target` or its name. Of one with variants, only the least is compiled."""
    options = CodeOptions(**choices)
    target = targets.find(target, options.precision) if isinstance(target, str) else target
    return compile_model(model, replace(target, variants=()), options)


def with_variants(model, target="x86-64", **choices):
    """The model for such a target, as users get it."""
    options = CodeOptions(**choices)
    return compile_model(model, targets.find(target, options.precision), options)


def write(program, folder):
    folder.mkdir(exist_ok=True)
    bundle.Bundle(unit.Unit(program, "net", False), "net").write(folder)


def interpreted(model, runs):
    """For each run, the outputs by name."""
    states, results = [state.initial for state in model.states], []
    for inputs in runs:
        outputs = model.graph.run([*inputs, *states], _given_sizes(model, inputs))
        states = outputs[len(model.outputs) :]
        results.append({port.name: y for port, y in zip(model.outputs, outputs, strict=False)})
    return results


def executed(program, runs, compiler=PLAIN):
    """As `interpreted`, from the generated C."""
    with tempfile.TemporaryDirectory() as name:
        folder, target = Path(name), program.target
        write(program, folder)
        flags = [] if "-pthread" in compiler else ["-DNET_NO_PTHREADS"]
        if target.isa.architecture == "x86_64" and not target.runs_here():
            flags += simde.rewrite(folder / "net.c")
        link_driver(program, folder, *compiler, *flags, "net.c")
        return driven(program, runs, folder)


def link_driver(program, folder, *command):
    """`command` is a compiler with its flags, and the model's source or object file."""
    (folder / "call.h").write_text(_call(program))
    driver = Path(__file__).with_name("driver.c")
    output_of(*command, "-I.", driver, "-lm", "-o", "net", cwd=folder)


def driven(program, runs, folder, emulator=()):
    """The results of the driver that has been linked in the folder."""
    model, params = program.model, (folder / "net.params").read_bytes()
    request = [_words(len(params)), params, _words(len(runs))]
    request += (part for inputs in runs for part in _request(model, inputs))
    reply = io.BytesIO(output_of(*emulator, folder / "net", input=b"".join(request)))
    return [_outputs(model, inputs, reply) for inputs in runs]


def output_of(*command, **options):
    environment = os.environ | _SANITIZER_OPTIONS | options.pop("env", {})
    done = subprocess.run(command, capture_output=True, env=environment, **options)
    said = done.stderr.decode(errors="replace")[:3000]
    assert not done.returncode, f"{Path(command[0]).name} ended with {done.returncode}\n{said}"
    return done.stdout


def differences(found, expected, tolerance=2e-4):
    """What is wrong with each output that is. Floats may be off by a part of their range."""
    faults = {}
    for number, (outputs, wanted) in enumerate(zip(found, expected, strict=True)):
        for name, want in wanted.items():
            if fault := _difference(outputs[name], want, tolerance):
                faults.setdefault(name, f"run {number}: {fault}")
    return faults


def _difference(got, want, tolerance):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)} is not {want.dtype}{list(want.shape)}"
    if want.dtype.kind == "f":
        scale = max(1, float(np.abs(want[np.isfinite(want)]).max(initial=0)))
        right = np.isclose(got, want, 0, tolerance * scale, equal_nan=True)
    else:  # by bytes, so that a bool has to be 0 or 1
        right = got.view(f"u{got.itemsize}") == want.view(f"u{got.itemsize}")
    if right.all():
        return None
    at = tuple(np.argwhere(~right)[0].tolist())
    return f"{(~right).sum()} of {list(want.shape)} differ; {got[at]} at {at} is not {want[at]}"


def _given_sizes(model, inputs):
    axes = {
        size: length
        for port, x in zip(model.inputs, inputs, strict=True)
        for size, length in zip(port.type.shape, x.shape, strict=True)
        if isinstance(size, Formula)
    }
    return {symbol: axes[symbol.size] for symbol in model.given_sizes}


def _call(program):
    model = program.model
    given, measured = len(model.given_sizes), len(model.measured_sizes)
    arguments = [f"tensors[{at}]" for at in range(len(model.inputs) + len(model.outputs))]
    arguments += (f"{'&' * (at >= given)}sizes[{at}]" for at in range(given + measured))
    defined = {"ARGUMENTS": ", ".join(arguments), "GIVEN": given, "MEASURED": measured}
    if offsets := program.input_offsets:
        defined["IN_ARENA"] = ", ".join(f"NET_INPUT{at}_ARENA_OFFSET" for at in range(len(offsets)))
    return "".join(f"#define {name} {text}\n" for name, text in defined.items())


def _words(*numbers):
    return struct.pack(f"{len(numbers)}Q", *numbers)


def _room(port, sizes):
    """The bytes that a caller has to provide: exact, but for sizes that the run measures."""
    shape = (upper(substitute(size, sizes)) for size in port.type.shape)
    return math.prod(shape) * port.type.dtype.itemsize


def _request(model, inputs):
    sizes = _given_sizes(model, inputs)
    yield _words(*sizes.values())
    for x in inputs:
        yield _words(x.nbytes) + x.tobytes()
    yield _words(*(_room(port, sizes) for port in model.outputs))


def _outputs(model, inputs, reply):
    given = _given_sizes(model, inputs)
    sizes = given | {s: struct.unpack("N", reply.read(8))[0] for s in model.measured_sizes}
    return {
        port.name: np.ndarray(
            [substitute(size, sizes) for size in port.type.shape],
            port.type.dtype,
            reply.read(_room(port, given)),
        )
        for port in model.outputs
    }
