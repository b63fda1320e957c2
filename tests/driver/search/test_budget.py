"""A budget gives the fastest plan that fits, or an error that names the layer in the way."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from needs import need
from runtime import models

import nnkiln
from nnkiln.driver.options import Options
from nnkiln.driver.pipeline import compile_program
from nnkiln.driver.search import budget
from nnkiln.support.options import byte_count

IMAGE = (1, 2, 32, 16)
WHOLE_TENSOR = 4 * 8 * 32 * 16


def classifier():
    text = """(float[1,2,32,16] x) => (float[1,24,1,1] y) {
        [stem] a = Conv<pads=[1,1,1,1]>(x, u)  b = Relu(a)
        [heavy] c = Conv<pads=[1,1,1,1]>(b, v)  d = Relu(c)
        [pool] y = GlobalAveragePool(d)
    }"""
    rng, shapes = np.random.default_rng(0), {"u": (8, 2, 3, 3), "v": (24, 8, 3, 3)}
    return models.from_text(text, **{x: rng.normal(size=y).astype("f") for x, y in shapes.items()})


@pytest.fixture
def build(compile, monkeypatch):
    """Gives the RAM and the flash that `compile` prints, or its error."""
    monkeypatch.setattr(budget, "_PRICES", (1, 1024))  # Each takes a compile, and a run of gcc.
    onnx.save(classifier(), "cnn.onnx")

    def build(flags, fails=False):
        said = compile(f"cnn.onnx -o {'new' if fails else 'out'} --embed {flags}", fails=fails)
        assert not Path("new").exists()
        return said if fails else [number(rf"{x}: +(\S+)", said) for x in ("RAM", "flash")]

    return build


def number(pattern, text):
    return int(re.search(pattern, text)[1].replace(",", ""))


def test_a_budget_that_the_usual_plan_meets_changes_nothing(build):
    ram, flash = build("--target avx2")
    usual = Path("out/net.c").read_bytes()
    build(f"--target avx2 --max-ram {ram} --max-flash {flash}")
    assert Path("out/net.c").read_bytes() == usual


def test_less_ram_is_met_down_to_the_least_that_the_error_gives(build):
    whole, _ = build("--target generic")
    error = build("--target generic --max-ram 1KiB --dump-ir new", fails=True)
    assert re.match(r"error: cnn.onnx: the model needs .* but --max-ram is 1,024\n", error)
    assert re.search("sets the peak.*Conv 'heavy'\n.*--inputs-in-arena", error)
    least = number(r"needs (\S+)", error)
    assert least < WHOLE_TENSOR < whole
    assert build(f"--target generic --max-ram {least}")[0] == least
    build(f"--target generic --max-ram {least - 1}", fails=True)


def test_a_microcontroller_spends_its_budget_unless_it_is_told_to_favour_memory(build, monkeypatch):
    monkeypatch.setenv("PATH", "")
    usual, _ = build("--target cortex-m4")
    assert build("--target cortex-m4 --max-ram 1M")[0] > WHOLE_TENSOR > usual
    assert build("--target cortex-m4 --max-ram 1M --optimize memory")[0] == usual


def test_a_generous_budget_takes_line_buffers_where_they_are_faster():
    """The pool reads only 12 of the 17 rows, and a chain computes no others."""
    text = """(float[1,4,19,19] x) => (float[1,8,2,2] y) {
        a = Conv(x, w)  y = MaxPool<kernel_shape=[6,6], strides=[6,6]>(a)
    }"""
    model = models.from_text(text, w=np.ones((8, 4, 3, 3), "f"))
    options = Options.of(model, {"target": "cortex-m4", "max_ram": "1M", "winograd": False})
    steps = compile_program(options.open(), options).steps
    assert sum(step.macs for step in steps) == 12 * 17 * 8 * 4 * 9


def test_flash_is_met_as_gcc_links_it(build):
    need(programs=["arm-none-eabi-gcc"])
    _, usual = build("--target cortex-m4")
    error = build("--target cortex-m4 --max-flash 4K", fails=True)
    assert re.search("gcc -O2 links it.*\n.*largest weights.*'heavy'\n.*--weights int8", error)
    least = number(r"needs (\S+)", error)
    assert build(f"--target cortex-m4 --max-flash {least}")[1] == least < usual


def test_the_lowest_price_of_flash_that_fits_is_taken():
    def attempt(price):
        limits = SimpleNamespace(max_flash=1)
        return SimpleNamespace(price=price, fits=price >= least, fits_ram=True, budget=limits)

    for least in budget._PRICES:
        assert budget._fastest_fit(attempt, 1).price == least


def test_a_budget_of_flash_gives_up_winograd(build):
    _, direct = build("--target avx2 --no-winograd")
    assert build("--target avx2")[1] > direct >= build(f"--target avx2 --max-flash {direct}")[1]


def test_the_dumps_are_those_of_the_plan_that_fits(build):
    build("--target generic --max-ram 15K --dump-ir dumps")
    (plan,) = Path("dumps").glob("*-plan.txt")
    arena = number(r"ARENA_BYTES (\d+)", Path("out/net.h").read_text())
    assert number(r"arena: (\d+)", plan.read_text()) == arena


def test_python_takes_the_same_budgets(tmp_path):
    inputs = {"x": np.random.default_rng(1).normal(size=IMAGE).astype("f")}
    runner = nnkiln.compile(classifier(), target="generic", max_ram="15K", max_flash=2**20)
    assert runner.library.layout.description.arena_bytes < 15 * 1024 - inputs["x"].nbytes
    expected = nnkiln.interpret(classifier()).run(inputs)["y"]
    np.testing.assert_allclose(runner.run(inputs)["y"], expected, 1e-4)
    with pytest.raises(nnkiln.NnkilnError, match="--max-flash is 512"):
        nnkiln.generate(models.dense(), tmp_path / "out", max_flash="0.5K")
    assert not (tmp_path / "out").exists()


def test_a_state_that_prevents_it_is_named(compile):
    error = compile("accumulator.onnx -o out --state h=h_next --max-ram 30", fails=True)
    assert "the state takes 12 bytes, of which 'h' has 12" in error


def test_the_header_says_where_an_input_may_lie(build):
    outside, _ = build("--target generic --optimize memory")
    assert "ARENA_OFFSET" not in Path("out/net.h").read_text()
    inside, _ = build("--target generic --optimize memory --inputs-in-arena")
    header = Path("out/net.h").read_text()
    arena, offset = (
        number(rf"NET_{x} (\d+)", header) for x in ("ARENA_BYTES", "INPUT0_ARENA_OFFSET")
    )
    assert offset + 4 * np.prod(IMAGE) <= arena == inside - 4 * 24
    assert inside <= outside


@pytest.mark.parametrize("size", [65536, "65536", "65,536", "65_536", "64k", "64 KiB", "0.0625MB"])
def test_sizes_as_users_type_them(size):
    assert byte_count(size) == 65536


@pytest.mark.parametrize("size", [-1, 1.5, True, "", "K", "-1K", "1.5", "1,5M", "64Kbit", "9" * 99])
def test_what_is_no_size(size):
    with pytest.raises(nnkiln.NnkilnError, match=r"max_flash is .*\n.*65536"):
        nnkiln.compile(models.dense(), max_flash=size)
