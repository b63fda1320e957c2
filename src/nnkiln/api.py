"""The functions that the package exports. Each imports only the stages that it needs."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from nnkiln.driver.options import TO_COMPILE, TO_IMPORT, TO_PACKAGE, ModelLike, Options, PathLike
from nnkiln.runtime.runner import Runner
from nnkiln.support import files
from nnkiln.support.options import declared

F = TypeVar("F", bound=Callable[..., Any])


def _listing(groups: tuple[type, ...]) -> Callable[[F], F]:
    """A decorator that lists the options of `groups` at the end of a function's docstring."""

    def add(function: F) -> F:
        lines = (
            f"- `{x.name}={x.example or repr(x.default)}`: {x.help}" for x in declared(*groups)
        )
        function.__doc__ = "\n".join((inspect.getdoc(function) or "", "", *lines))
        return function

    return add


@_listing(TO_COMPILE)
def compile(model: ModelLike, **options: Any) -> Runner:
    """Compile a model to C, build that, and load it into this process. Builds are cached.

    `model` is the path of an ONNX, TFLite, Caffe or GNAM file, or an `onnx.ModelProto`.
    """
    from nnkiln.driver import engines

    return engines.compiled(Options.of(model, options, TO_COMPILE))


@_listing(TO_IMPORT)
def interpret(model: ModelLike, **options: Any) -> Runner:
    """Like `compile`, but the model runs in NumPy, as it was imported, with no C compiler."""
    from nnkiln.driver import engines

    return engines.interpreted(Options.of(model, options, TO_IMPORT))


@_listing(TO_PACKAGE)
def generate(model: ModelLike, out_dir: PathLike, name: str = "net", **options: Any) -> list[Path]:
    """Write `<name>.h`, `<name>.c` and `<name>.params` into `out_dir`, and give their paths.

    A file that nnkiln did not write is replaced only with `force`, and an input never is. Files of
    an earlier call that do not fit the new code, such as its library, are removed. `self_test` may
    be a dict of the test's inputs.
    """
    from nnkiln.driver.generate import generate

    with files.session():
        return generate(Options.of(model, options | {"name": name}), Path(out_dir))[1]
