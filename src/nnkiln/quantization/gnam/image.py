"""Lays out the memory image."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from nnkiln.formats.gnam import records
from nnkiln.formats.gnam.records import Tensor
from nnkiln.ir.sizes import round_up
from nnkiln.ir.types import I16, Array, DType
from nnkiln.quantization.gnam.signals import Signal

_ROW_STEP = records.ALIGNMENT // I16.itemsize
"""Signals are padded to a multiple of this many elements, to keep the next one aligned."""


class Image:
    """The memory image. Signals are interleaved int16, start as zeros, and share no buffer."""

    def __init__(self, vectors: int) -> None:
        self._vectors, self._data = vectors, bytearray()
        self._constants: dict[bytes, int] = {}
        self.homes: dict[Signal, int] = {}
        """The byte offset at which each signal is computed: its home."""
        self.groups: dict[frozenset[Signal], dict[Signal, int]] = {}
        """Adjacent offsets for the signals that one affine layer reads as a single input.

        A signal whose home is elsewhere has to be copied there first.
        """

    def place(self, groups: Iterable[Sequence[Signal]], spans: Mapping[Signal, range]) -> None:
        """Allocate the signals. `spans` has the positions of each that layers read, padding too."""
        for group in (*groups, *([signal] for signal in spans)):
            if frozenset(group) in self.groups:
                continue
            places = self.groups[frozenset(group)] = {}
            for signal in group:
                if len(group) == 1 and signal in self.homes:
                    places[signal] = self.homes[signal]
                    continue
                span = range(signal.size) if signal in self.homes else spans[signal]
                self.reserve((-span.start, self._vectors), I16)
                rows = round_up(span.stop, _ROW_STEP)
                places[signal] = self.reserve((rows, self._vectors), I16).offset
                self.homes.setdefault(signal, places[signal])

    def reserve(self, shape: tuple[int, ...], dtype: DType) -> Tensor:
        tensor = Tensor(len(self._data), shape, dtype)
        self._data += bytes(round_up(tensor.end, records.ALIGNMENT) - tensor.offset)
        return tensor

    def constant(self, array: Array) -> Tensor:
        """Add a constant to the image. Equal constants are stored once."""
        data = array.tobytes()
        if data not in self._constants:
            self._constants[data] = self.reserve(array.shape, array.dtype).offset
            self.fill(self._constants[data], array)
        return Tensor(self._constants[data], array.shape, array.dtype)

    def fill(self, offset: int, array: Array) -> None:
        self._data[offset : offset + array.nbytes] = array.tobytes()

    def __bytes__(self) -> bytes:
        return bytes(self._data).ljust(round_up(len(self._data), records.PAGE), b"\0")
