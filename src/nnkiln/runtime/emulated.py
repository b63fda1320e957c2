"""A runner for code that this processor cannot run. Each run starts the program afresh."""

from __future__ import annotations

import io
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nnkiln.backend.emit import Program
from nnkiln.backend.package.status import MEANINGS, Status
from nnkiln.backend.package.templating import template
from nnkiln.backend.package.unit import Unit
from nnkiln.backend.package.writing import write
from nnkiln.formats import saved_state
from nnkiln.ir.sizes import fixed, substitute
from nnkiln.ir.types import Array
from nnkiln.runtime.inputs import checked
from nnkiln.runtime.runner import Runner
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError, require
from nnkiln.toolchain.emulators.emulator import INPUT_FILE, OUTPUT_FILE, Emulator, emulator_for

_WORD = np.dtype("<u8")


class Cost(NamedTuple):
    """What one call of `net_run` took. Both are 0 if the emulator cannot measure them."""

    instructions: int
    stack_bytes: int


class EmulatedRunner(Runner):
    def __init__(self, program: Program, emulator: Emulator | None = None) -> None:
        emulator = emulator or emulator_for(program.target)
        missing = emulator.missing()
        require(not missing, f"cannot run code for the target '{program.target.name}'", *missing)
        self._model, factory = program.model, partial(EmulatedRunner, program, emulator)
        with files.attempting("make a temporary folder"):
            self.folder = Path(tempfile.mkdtemp(prefix="nnkiln-"))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        unit = Unit(program, "net", embed=False)
        write(unit, self.folder)
        exchange = template("exchange.h.j2", __package__).render(model=program.model)
        (self.folder / "exchange.h").write_text(exchange, "ascii")
        emulator.build(self.folder, program.target)
        self._start = emulator.load(self.folder)

        self._description = about = unit.layout.description
        states = [state.initial.copy() for state in self._model.states]
        super().__init__(
            about.inputs, about.outputs, about.given_sizes, states, about.identity, factory
        )
        self.cost = Cost(0, 0)
        """What the last run took."""

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        arrays, sizes = checked(inputs, self.inputs, self._sizes)
        with self._lock:
            return self._execute(arrays, sizes)

    def _execute(self, inputs: list[Array], sizes: Sequence[int]) -> dict[str, Array]:
        model, about = self._model, self._description
        state = saved_state.pack(about.identity, b"".join(x.tobytes() for x in self._states))
        pairs = zip(inputs, about.inputs, strict=True)
        padded = (x.tobytes().ljust(endpoint.bytes, b"\0") for x, endpoint in pairs)
        sent = b"".join((np.array(sizes, _WORD).tobytes(), state, *padded))
        (self.folder / INPUT_FILE).write_bytes(sent)
        self._start()

        received = io.BytesIO(files.read(self.folder / OUTPUT_FILE))
        words = received.read((3 + len(model.measured_sizes)) * _WORD.itemsize)
        status, instructions, stack_bytes, *measured = np.frombuffer(words, _WORD).tolist()
        if status:
            raise NnkilnError(MEANINGS[Status(status)])
        self.cost = Cost(instructions, stack_bytes)
        received.read(saved_state.HEADER.size)
        for array in self._states:
            array[...] = np.ndarray(array.shape, array.dtype, received.read(array.nbytes))
        symbols = (*model.given_sizes, *model.measured_sizes)
        known = dict(zip(symbols, (*sizes, *measured), strict=True))
        return {
            info.name: np.ndarray(
                [fixed(substitute(size, known)) for size in port.type.shape],
                info.dtype,
                bytearray(received.read(port.type.max_bytes)),
            )
            for info, port in zip(self.outputs, model.outputs, strict=True)
        }

    def _reset(self) -> None:
        for array, state in zip(self._states, self._model.states, strict=True):
            array[...] = state.initial
