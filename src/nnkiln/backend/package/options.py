"""What a user can choose about the files that hold a model's code."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from nnkiln.support.options import option


def _test_inputs(given: Any) -> bool | Callable[..., Mapping[str, Any]]:
    return (lambda _: given) if isinstance(given, Mapping) else bool(given)


@dataclass(frozen=True, kw_only=True)
class PackageOptions:
    name: str = option("net", "Starts each file name and C identifier.", "NAME")
    lang: Literal["c", "c++", "rust"] = option("c", "C++ adds a class, and Rust a crate.")
    embed: bool = option(False, "Put the weights in the code.")
    cmake: bool = option(False, "Add a CMakeLists.txt, and a microcontroller's manifests.")
    library: Literal["shared", "static"] | None = option(None, "Build a library too.")
    self_test: bool | Callable[..., Mapping[str, Any]] = option(
        False, "Add a program that checks stored vectors.", convert=_test_inputs
    )
    """A function takes the model's list of inputs, and returns the test's data for them."""
    dump_ir: Path | None = option(
        None, "Write the graph after each pass, the plan and the kernel IR.", "DIR", convert=Path
    )
    force: bool = option(False, "Replace files that nnkiln did not write, but no input.")

    @property
    def is_cpp(self) -> bool:
        return self.lang == "c++"
