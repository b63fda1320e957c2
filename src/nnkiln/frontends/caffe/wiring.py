"""Converts Caffe's mutable blobs to static single assignment (SSA) form.

In Caffe a layer may overwrite its bottom, and a layer such as Flatten gives a view that aliases its
bottom. An in-place layer on one view therefore changes all the others. Here each value gets its own
`Blob`, and a `Reread` step gives a stale view its new contents.
"""

from __future__ import annotations

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from nnkiln.frontends.caffe.reader import Layer
from nnkiln.support.errors import located, require

_RENAME = "give the top a name of its own"


@dataclass(eq=False)
class _Memory:
    """The storage that a blob and all its views alias."""

    writes: list[tuple[Layer, Blob]] = field(default_factory=list)
    """Each layer that worked in place on it, and the result."""
    invalid_write: int = -1
    """The index in `writes` of the last write that Caffe itself would refuse, or -1."""
    holds_weights: bool = False


@dataclass(eq=False)
class Blob:
    """One SSA version of a blob. An in-place layer makes a new one with the same name."""

    name: str
    is_learned: bool = False
    """Whether it depends on any weights. A loss's bottom that does not is a label."""
    memory: _Memory = field(default_factory=_Memory)

    def __post_init__(self) -> None:
        self.writes_seen = len(self.memory.writes)


@dataclass(frozen=True)
class WiredLayer:
    layer: Layer
    bottoms: tuple[Blob, ...]
    tops: tuple[Blob, ...]


class Reread(WiredLayer):
    """Gives a view the values that `layer` wrote over it, in place on another view.

    The bottoms are what the layer wrote and the outdated view, which has the top's shape.
    """


class Wiring:
    """Renames the layers' blobs to SSA form, one layer at a time, and collects the `steps`."""

    def __init__(self, inputs: Iterable[Blob], learned: Container[Layer]) -> None:
        self.steps: list[WiredLayer] = []
        self.read: set[Blob] = set()
        """The blobs that cannot be outputs: those that a layer reads, and labels."""
        self._learned = learned
        self._current = {blob.name: blob for blob in inputs}
        self._names_read: set[str] = set()
        """The names that a layer has read since one last wrote them."""

    def add(self, layer: Layer) -> None:
        with located(str(layer)):
            bottoms = tuple(map(self._find, layer.bottoms))
            if _is_for_training(layer):
                self.read.update(blob for blob in bottoms if not blob.is_learned)
                tops = tuple(map(Blob, layer.tops))
            elif _is_inserted_split(layer):
                tops = bottoms * len(layer.tops)
            else:
                tops = tuple(self._top(layer, bottoms, at) for at in range(len(layer.tops)))
                self.steps.append(WiredLayer(layer, bottoms, tops))
                self.read.update(bottoms)
        self._current.update(zip(layer.tops, tops, strict=True))
        self._names_read.update(layer.bottoms)
        self._names_read.difference_update(layer.tops)

    def up_to_date(self, blob: Blob) -> Blob:
        """The current version of `blob`, rereading it if an in-place layer wrote to an alias."""
        memory = blob.memory
        if blob.writes_seen == len(memory.writes):
            return blob
        writer, written = memory.writes[memory.invalid_write]
        require(
            memory.invalid_write < blob.writes_seen,
            f"'{blob.name}' shares its memory with '{written.name}', which {writer} overwrites "
            "after another layer has read it",
            f"Caffe refuses that too; {_RENAME}",
        )
        writer, written = memory.writes[-1]
        fresh = Blob(blob.name, written.is_learned, memory)
        self.steps.append(Reread(writer, (written, blob), (fresh,)))
        self.read.add(blob)
        return fresh

    def _find(self, name: str) -> Blob:
        require(
            name in self._current,
            f"it reads '{name}', which is neither an input nor the top of an earlier layer of the "
            "TEST phase",
        )
        blob = self._current[name] = self.up_to_date(self._current[name])
        return blob

    def _top(self, layer: Layer, bottoms: tuple[Blob, ...], at: int) -> Blob:
        name = layer.tops[at]
        is_learned = layer in self._learned or any(blob.is_learned for blob in bottoms)
        if _gives_views(layer):
            return Blob(name, is_learned, bottoms[0].memory)
        if layer.bottoms[at : at + 1] != (name,):
            return Blob(name, is_learned, _Memory(holds_weights=layer.type == "Parameter"))

        memory = bottoms[at].memory
        _check_in_place(layer, memory)
        # Caffe inserts a Split that renames a blob for each reader. If an earlier layer read this
        # name, the bottom is renamed, the layer is no longer in place, and Caffe refuses the
        # duplicate top.
        if name in self._names_read:
            memory.invalid_write = len(memory.writes)
        top = Blob(name, is_learned, memory)
        memory.writes.append((layer, top))
        top.writes_seen += 1
        return top


def _check_in_place(layer: Layer, memory: _Memory) -> None:
    require(
        not memory.holds_weights,
        "it works in place on a Parameter, so in Caffe each run would change the weights",
        _RENAME,
    )
    operation = layer.fields.get("eltwise_param", {}).get("operation", "SUM")
    require(
        layer.type != "Eltwise" or operation == "PROD",
        "it works in place, where Caffe loses its first bottom and other runtimes do not",
        _RENAME,
    )


def _gives_views(layer: Layer) -> bool:
    """Whether the tops share the memory of the one bottom."""
    if len(layer.bottoms) != 1:
        return False
    if layer.type == "Permute":
        order = layer.fields.get("permute_param", {}).get("order", ())
        return list(order) == list(range(len(order)))
    is_whole_slice = layer.type == "Slice" and len(layer.tops) == 1
    return is_whole_slice or layer.type in ("Flatten", "Reshape", "Split", "Concat")


def _is_for_training(layer: Layer) -> bool:
    return layer.type.endswith(("Loss", "Accuracy", "Evaluate")) or layer.type == "HDF5Output"


def _is_inserted_split(layer: Layer) -> bool:
    """Whether Caffe added this Split, as it does for a blob with several readers, and saved it."""
    return layer.type == "Split" and layer.name.endswith("_split") and len(layer.bottoms) == 1
