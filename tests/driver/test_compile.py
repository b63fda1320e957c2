"""What `nnkiln compile` prints, and what it can write besides the code."""

import ctypes
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from driver.shell import STRICT, names_in, need, sh
from runtime import models

import nnkiln


def commands_in(report):
    return [line.strip() for line in report.splitlines() if line.startswith("  ")]


def macro(name, header="out/net.h"):
    return int(re.search(rf"#define NET_{name} (\d+)", Path(header).read_text())[1])


@pytest.mark.parametrize("lang", ["c", "c++"])
def test_the_report_and_its_commands(compile, lang):
    need("cc", "c++")
    folder = "-it's $HOME"
    flags = f"--lang {lang} --self-test --threads 2 --target generic"
    report = compile(f'dense.onnx "--output-dir={folder}" {flags}')
    arena, params = (macro(name, f"{folder}/net.h") for name in ("ARENA_BYTES", "PARAMS_BYTES"))
    assert f"RAM:    {arena + 56:,} bytes (arena {arena:,}, inputs 32, outputs 24)" in report
    assert f"(parameters {params:,}, code " in report
    assert report.count("wrote") == len(names_in(folder)) == 4
    assert sh("\n".join(commands_in(report))) == "self-test passed\n"
    assert "net.o" in names_in(folder)


def test_a_part_alone_goes_to_standard_output(compile):
    before = names_in(".")
    parts = [compile(f"dense.onnx --stdout {part}") for part in ("header", "code", "params")]
    assert names_in(".") == before
    written = nnkiln.generate("dense.onnx", "out")
    assert [p.encode(errors="surrogateescape") for p in parts] == [p.read_bytes() for p in written]


@pytest.mark.parametrize(
    "line",
    [
        "accumulator.onnx --state h=h_next --embed",
        "varying.onnx --dim n=1..8",
        "odd.onnx",
        "dense.onnx --weights float16",
    ],
)
def test_the_self_test_passes(compile, line):
    need("cc")
    text = """(float[8] x, bool[0] e, int64 n) => (float[8] l, float16[8] h, bool[0] f, int64 m) {
        l = Log(x)  h = Cast<to = 10>(l)  f = Not(e)  m = Neg(n)
    }"""
    onnx.save(models.from_text(text), "odd.onnx")
    test = commands_in(compile(f"{line} -o . --self-test --target generic"))[-1]
    assert sh(test.replace("-O2", f"-std=c99 {STRICT}")) == "self-test passed\n"


def test_the_self_test_fails_on_other_weights_and_damage(tmp_path):
    need("cc")
    x = np.full((2, 4), 1234.5, np.float32)
    nnkiln.generate(models.dense(), tmp_path, target="generic", self_test={"x": x})
    assert "1234.5f" in (tmp_path / "net_self_test.c").read_text()
    assert "passed" in sh("cc net_self_test.c net.c -lm && ./a.out", tmp_path)
    *_, other = nnkiln.generate(models.dense(seed=1), tmp_path / "other", target="generic")
    assert "output 0 is wrong in run 0" in sh("./a.out other/net.params", tmp_path, status=1)
    other.write_bytes(other.read_bytes()[:-1] + b"?")
    assert "damaged" in sh("./a.out other/net.params", tmp_path, status=1)
    assert "cannot open" in sh("./a.out missing", tmp_path, status=1)


def test_the_self_test_takes_inputs_from_files(compile):
    assert "no file for it" in compile("dense.onnx -o out --self-test --input-dir .", fails=True)
    np.save("x.npy", np.full((2, 4), 1234.5, np.float32))
    compile("dense.onnx -o out --self-test --input-dir .")
    assert "1234.5f" in Path("out/net_self_test.c").read_text()


def test_cmake_builds_and_tests_it(compile):
    need("cmake", "make", "cc")
    for _ in range(2):
        compile("dense.onnx -o 'a b' --cmake --self-test --threads 2 --target generic")
    script = "cmake -S 'a b' -B build && cmake --build build && cd build && ctest"
    assert "100% tests passed" in sh(script)


def test_libraries(compile):
    need("cc", "ar")
    compile("dense.onnx -o out --library static --embed --self-test --target generic")
    assert names_in("out") == ["libnet.a", "net.c", "net.h", "net_self_test.c"]
    assert "passed" in sh("cc out/net_self_test.c out/libnet.a -lm && ./a.out")
    *_, library = nnkiln.generate(
        "dense.onnx", "so", target="generic", embed=True, library="shared"
    )
    assert ctypes.CDLL(str(library.resolve())).net_check_params(None, ctypes.c_size_t(0)) == 0


def test_the_command_for_another_processor_builds(compile):
    need("arm-none-eabi-gcc")
    [build] = commands_in(compile("dense.onnx -o out --target cortex-m4 --self-test"))
    sh(build)
    assert Path("out/net.o").read_bytes()[18] == 40  # ELF's number for 32-bit Arm
    sh(build.replace("net.c", "net_self_test.c -DNET_SELF_TEST_NO_MAIN"))


def test_a_failing_compiler_leaves_the_old_files(compile, monkeypatch):
    compile("dense.onnx -o out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    monkeypatch.setenv("CC", "false")
    assert "set CC" in compile("accumulator.onnx -o out --library shared", fails=True)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "either --output-dir"),
        ("-o out --stdout code", "either --output-dir"),
        ("--stdout params --embed", "in the code"),
        ("--stdout code --cmake", "need -o"),
        ("-o out --input-dir .", "add --self-test"),
        ("-o out --target cortex-m4 --library shared", "use --library static"),
        ("-o out --target wasm --library static --lang c++", "use --lang c"),
        ("-o out --max-ram lots", "like 65536"),
        ("-o out --optimize size", "speed or memory"),
    ],
)
def test_mistakes(compile, flags, message):
    assert message in compile(f"dense.onnx {flags}", fails=True)
