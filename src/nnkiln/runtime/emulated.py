"""A runner for code that this processor cannot run. Each run starts the program afresh."""

from __future__ import annotations

import io
import shutil
import tempfile
import weakref
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nnkiln.backend.emit import Program
from nnkiln.backend.package.bundle import Bundle
from nnkiln.backend.package.status import Status
from nnkiln.backend.package.templating import template
from nnkiln.backend.package.unit import Unit
from nnkiln.formats import saved_state
from nnkiln.ir.sizes import Symbol, fixed, substitute
from nnkiln.ir.types import Array
from nnkiln.runtime.interpreted import GraphRunner
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, require
from nnkiln.toolchain.emulators import emulator_for
from nnkiln.toolchain.emulators.emulator import INPUT_FILE, OUTPUT_FILE, Emulator

_WORD = np.dtype("<u8")


class Cost(NamedTuple):
    """What one call of `net_run` took. Both are 0 if the emulator cannot measure them."""

    instructions: int
    stack_bytes: int


class EmulatedRunner(GraphRunner):
    def __init__(self, program: Program, emulator: Emulator | None = None) -> None:
        emulator = emulator or emulator_for(program.target)
        missing = emulator.missing()
        require(not missing, f"cannot run code for the target '{program.target.name}'", *missing)
        super().__init__(program.model, partial(EmulatedRunner, program, emulator))
        with files.attempting("make a temporary folder"):
            self.folder = Path(tempfile.mkdtemp(prefix="nnkiln-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        exchange = template("exchange.h.j2", __package__).render(model=program.model)
        with files.attempting(f"write to {self.folder}"):
            Bundle(Unit(program, "net", embed=False), "net").write(self.folder)
            (self.folder / "exchange.h").write_text(exchange, "ascii")
        emulator.build(self.folder, program.target)
        self._start = emulator.load(self.folder)
        self.cost = Cost(0, 0)
        """What the last run took."""

    def _execute(self, inputs: list[Array], sizes: dict[Symbol, int]) -> list[Array]:
        model = self._model
        room = saved_state.HEADER.size + sum(region.bytes for region in self._regions)
        state = saved_state.pack(model.identity, self._filled()).ljust(room, b"\0")
        pairs = zip(inputs, model.inputs, strict=True)
        padded = (x.tobytes().ljust(port.type.max_bytes, b"\0") for x, port in pairs)
        sent = b"".join((np.array([*sizes.values()], _WORD).tobytes(), state, *padded))
        (self.folder / INPUT_FILE).write_bytes(sent)
        self._start()

        received = io.BytesIO(files.read(self.folder / OUTPUT_FILE))
        words = received.read((4 + len(model.measured_sizes)) * _WORD.itemsize)
        status, instructions, stack_bytes, saved, *measured = np.frombuffer(words, _WORD).tolist()
        if status:
            raise NnkilnError(Status(status).meaning)
        self.cost = Cost(instructions, stack_bytes)
        states = saved_state.unpack(received.read(room)[:saved], model.identity, self._regions)
        known = sizes | dict(zip(model.measured_sizes, measured, strict=True))
        outputs = []
        for type in (port.type for port in model.outputs):
            shape = [fixed(substitute(size, known)) for size in type.shape]
            outputs.append(np.ndarray(shape, type.dtype, bytearray(received.read(type.max_bytes))))
        return [*outputs, *states]
