"""Users' compilers and flags. `make compilers` runs the whole matrix, of which this is a corner."""

import re
import subprocess

import numpy as np
import pytest
from backend import harness
from compilers import matrix
from needs import need

from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.unit import Unit
from nnkiln.ir import ops, tensor
from nnkiln.ir.types import F16, F32, F64, I8, I32, U16
from nnkiln.ir.values import apply, elementwise

AVR = ("avr-gcc", "-std=gnu11", "-mmcu=atmega1284p", "-Os", *harness.WARNINGS)
ON_AVR = """
#include <avr/interrupt.h>
#include <avr/io.h>
#include <avr/sleep.h>
#include "net.h"
static _Alignas(NET_ALIGN) unsigned char arena[NET_ARENA_BYTES + NET_ALIGN];
static const int32_t a[] = {%s}, b[] = {%s};
static int32_t y[NET_OUTPUT0_ELEMENTS];
static void put(char c) { while (!(UCSR0A & 1 << UDRE0)) {} UDR0 = c; }
int main(void)
{
    net_model m;
    UCSR0B = 1 << TXEN0;
    if (!net_init(&m, NULL, 0, arena, sizeof arena) && !net_run(&m, a, b, y))
        for (unsigned i = 0; i < NET_OUTPUT0_ELEMENTS; i++) {
            put('<');
            for (int at = 28; at >= 0; at -= 4) put("0123456789abcdef"[y[i] >> at & 15]);
            put('\\n');
        }
    cli();
    sleep_enable();
    sleep_cpu();
}
"""


@pytest.mark.parametrize(
    ("compiler", "language", "target"),
    [("gcc", "c", "x86-64"), ("clang", "c++", "x86-64"), ("clang", "c", "generic")],
)
def test_fast_math_changes_no_result(compiler, language, target):
    need(programs=[compiler, "qemu-x86_64"])
    assert matrix.faults_here((compiler,), "-Ofast", language, target) == {}


def built_for_avr(model, folder, *arguments):
    need(programs=["avr-gcc", "simavr"])
    Bundle(Unit(harness.compiled(model, "generic"), "net", embed=True), "net").write(folder)
    return subprocess.run((*AVR, "net.c", *arguments), cwd=folder, capture_output=True, text=True)


def test_integers_keep_their_bits_where_int_has_16(tmp_path):
    def arithmetic(a, b):
        places = b & 31
        halves = apply(ops.Bitcast(F16), (a & 0x77FF).astype(U16))
        results = [
            *(elementwise(name, a, b) for name in ("mul", "mul_high", "div")),
            *(elementwise(name, a, places) for name in ("shl", "shr", "shr_round")),
            elementwise("mul_shr", a, b, places + 20),
            elementwise("mul_add_high", a, b, b, a),
            elementwise("clz", elementwise("shr", a, places)),
            a.astype(U16).astype(I32) * b.astype(I8).astype(I32),
            (halves.astype(F32) * 1024).astype(I32),
        ]
        return [tensor.concat(results, 0)]

    inputs = list(np.random.default_rng(0).integers(-(2**31), 2**31, (2, 24)).astype(I32))
    model = harness.model_of(arithmetic, *inputs)
    (tmp_path / "main.c").write_text(ON_AVR % tuple(", ".join(map(str, x)) for x in inputs))
    assert built_for_avr(model, tmp_path, "main.c", "-lm", "-o", "a.elf").stderr == ""
    simulate = ("simavr", "-m", "atmega1284p", "-f", "16000000", "a.elf")
    done = subprocess.run(simulate, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    words = [int(word, 16) for word in re.findall(r"<(\w{8})", done.stdout + done.stderr)]
    assert words == harness.interpreted(model, [inputs])[0]["0"].view(np.uint32).tolist()


@pytest.mark.parametrize(
    ("x", "cause"), [((I8, (40_000,)), "more memory in one piece"), ((F64, (4,)), "float64")]
)
def test_what_a_small_machine_cannot_do_is_refused(x, cause, tmp_path):
    done = built_for_avr(harness.model_of(lambda x: [x + x], x), tmp_path, "-c")
    assert done.returncode
    assert re.search(f"#error .*{cause}", done.stderr)
