"""32-bit RISC-V microcontrollers."""

from __future__ import annotations

from nnkiln.targets.description import (
    CodeSize,
    InstructionSet,
    Machine,
    Operations,
    Target,
    Toolchain,
    Vector,
)

RV32IMC = Target(
    "rv32imc",
    # Of the 27 registers that code may use, the rest hold pointers and counters.
    InstructionSet(
        (Vector(1, 20, multiplies_and_adds=False, max_offset=2047),),
        architecture="riscv32",
        alignment=8,
    ),
    Machine(
        {1: 1},
        cache_bytes=64 * 1024,
        fetch_cycles=60,
        instructions_a_percent=8,
        small_memory=True,
        small_code=True,
        single_issue=True,
    ),
    Toolchain(
        ("-target", "riscv32-freestanding", "-mcpu=generic_rv32+m+c"),
        freestanding=True,
        gcc=("riscv64-unknown-elf-gcc", "-march=rv32imc", "-mabi=ilp32", "--specs=picolibc.specs"),
        code_size=CodeSize(
            Operations(56.9, 12.0, 3.9, 23.5, 3.8, 1.4), fixed=800, floats=5300, doubles=9400
        ),
    ),
)
