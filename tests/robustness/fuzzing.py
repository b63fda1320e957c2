"""Gives mutants to nnkiln. Each has to end in a result or an `NnkilnError`, and soon."""

import random
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import numpy as np
from robustness import mutants

import nnkiln
from nnkiln.driver.options import Options
from nnkiln.formats.nnmp import params
from nnkiln.frontends.options import ModelOptions
from nnkiln.ir import control, sizes

MODEL, PAIRS = mutants.GOLDEN / "accumulator.onnx", {"h": "h_next"}
TARGETS = ("generic", "avx2", "zen4")
BOUNDS = ((1, 6), (0, 4), (3, 9), (1, 1), (4, 4))
MAX_CPU_SECONDS = 10


def rounds(format, seeds, folder):
    """For each seed: the mutant's files, and "accepted", "refused" or what else was raised."""
    with FORMATS[format](folder) as (mutate, attempt):
        for seed in seeds:
            rng = random.Random(f"{format} {seed}")
            files = mutate(rng)
            try:
                with _deadline():
                    attempt(files, rng)
                outcome = "accepted"
            except nnkiln.NnkilnError:
                outcome = "refused"
            except Exception as error:
                outcome = error
            yield seed, files, outcome


@contextmanager
def _deadline():
    def expire(*_):
        raise RuntimeError(f"no answer in {MAX_CPU_SECONDS} s of CPU time")

    before = signal.signal(signal.SIGPROF, expire)
    signal.setitimer(signal.ITIMER_PROF, MAX_CPU_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


@contextmanager
def _models(mutate, folder):
    def attempt(files, rng):
        with tempfile.TemporaryDirectory(dir=folder) as own:
            for name, data in files.items():
                Path(own, name).write_bytes(data)
            path = Path(own, next(iter(files)))
            source = Options(model=path).open()
            options = _varying(source.outline(ModelOptions()), rng)
            _interpret(source.load(ModelOptions(**options)), rng)
            nnkiln.generate(path, own, target=rng.choice(TARGETS), **options)

    yield mutate, attempt


def _varying(outline, rng):
    """Options that bound each named size, and now and then let one more axis vary."""
    shapes = {entry.name: entry.shape for entry in outline.inputs if entry.shape}
    named = [size for shape in shapes.values() for size in shape if isinstance(size, str)]
    dims, input_shapes = {name: rng.choice(BOUNDS) for name in named}, {}
    if shapes and rng.random() < 0.25:
        name, shape = rng.choice(list(shapes.items()))
        size = rng.choice(shape)
        if isinstance(size, int) and None not in shape:
            input_shapes[name] = tuple("varies" if n == size else n for n in shape)
            dims["varies"] = rng.choice((0, 1, size // 2, size)), size + rng.randrange(3)
    return {"dims": dims, "input_shapes": input_shapes}


def _interpret(model, rng):
    """A sound model may ask for any amount of work, so only those that ask for little are run."""
    if _work(model.graph) < 2**24:
        chosen = {size: rng.randint(*sizes.bounds(size.size)) for size in model.given_sizes}
        inputs = [
            np.ones([sizes.substitute(n, chosen) for n in port.type.shape], port.type.dtype)
            for port in model.inputs
        ]
        with suppress(nnkiln.NnkilnError):  # of these inputs, not of the model
            model.graph.run([*inputs, *(state.initial for state in model.states)], chosen)


def _work(graph):
    """Roughly, in multiply-accumulates, with each loop at its most trips."""
    total = 0
    for node in graph.nodes:
        total += node.macs + 256 * max([4, *(value.type.max_size for value in node.results)])
        trips = sizes.upper(node.op.counter.size) + 1 if isinstance(node.op, control.Loop) else 1
        total += trips * sum(_work(body) + 1024 for body in getattr(node.op, "bodies", ()))
    return total


@contextmanager
def _own_files(kind, folder):
    """Parameters or saved states, in Python and in generated C under ASan and UBSan."""
    nnkiln.generate(MODEL, folder, state=PAIRS, target="generic")
    sanitized = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-I.")
    sources = (Path(__file__).with_name("reader.c"), "net.c", "-lm")
    subprocess.run(["gcc", *sanitized, *sources, "-o", "reader"], cwd=folder, check=True)
    runner = nnkiln.interpret(MODEL, state=PAIRS)
    whole = (folder / "net.params").read_bytes() if kind == "params" else runner.save_state()
    damage = mutants.parameters if kind == "params" else mutants.state
    command = [folder / "reader", folder / "net.params", kind]

    def attempt(files, _):
        (data,) = files.values()
        reader.stdin.write(len(data).to_bytes(4, "little") + data)
        reader.stdin.flush()
        assert reader.stdout.read(1), "the generated C crashed"
        if kind == "params":
            params.read(memoryview(data))
        else:
            runner.restore_state(data)

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        yield (lambda rng: {f"net.{kind}": damage(whole, rng)}), attempt
    assert reader.returncode == 0


FORMATS = {
    "onnx": partial(_models, mutants.onnx),
    "tflite": partial(_models, mutants.tflite),
    "caffe": partial(_models, mutants.caffe),
    "gnam": partial(_models, mutants.gnam),
    "params": partial(_own_files, "params"),
    "state": partial(_own_files, "state"),
}
