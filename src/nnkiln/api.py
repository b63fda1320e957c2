"""The functions that the package exports. Each imports only the stages that it needs."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from nnkiln.driver.options import TO_COMPILE, TO_IMPORT, TO_PACKAGE, ModelLike, Options, PathLike
from nnkiln.runtime.runner import Runner
from nnkiln.support import files
from nnkiln.support.errors import short_list, warn
from nnkiln.support.options import declared

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from nnkiln.driver.quantize import Quantized
    from nnkiln.verification.session import Agreement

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


@_listing(TO_IMPORT)
def quantize(
    model: ModelLike,
    calibration: PathLike | ArrayLike | Mapping[str, ArrayLike],
    output: PathLike | None = None,
    *,
    bits: int = 8,
    keep_float: str | Sequence[str] = (),
    keep_outliers: bool = False,
    integer_io: bool = False,
    **options: Any,
) -> Quantized:
    """Quantise a float model to QDQ ONNX, and write it to `output` if that is given.

    `calibration` has typical inputs, each with an extra leading axis of samples: a file, a dict of
    arrays by name, or an array for the only input. The result has the `model` and its errors.
    """
    from nnkiln.driver import quantize as driver

    data: driver.Calibration
    if isinstance(calibration, str | os.PathLike):
        data = Path(calibration)
    else:
        data = calibration if isinstance(calibration, Mapping) else {"": calibration}
    layers = [keep_float] if isinstance(keep_float, str) else list(map(str, keep_float or ()))
    settings = driver.Settings(
        bits=bits, keep_float=layers, keep_outliers=keep_outliers, integer_io=integer_io
    )
    request, path = Options.of(model, options, TO_IMPORT), None if output is None else Path(output)
    with files.session():
        result = driver.quantize(request, data, path, settings)
    for message in result.warnings():
        warn(message)
    if result.float_layers:
        warn(f"these layers still compute in float: {short_list(result.float_layers)}")
    return result


@_listing(TO_COMPILE)
def verify(
    model: ModelLike,
    inputs: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    *,
    samples: int = 3,
    seed: int = 0,
    tolerance: float | None = None,
    **options: Any,
) -> list[Agreement]:
    """Check the compiled C against the interpreter and the format's own runtime.

    `inputs` is what a runner's `run` takes, or a list of those. Without it, so many `samples` are
    seeded. It raises `NnkilnError` if the code differs, or if there was too little to compare.
    """
    from nnkiln.verification import session

    session.check_tolerance(tolerance)
    request = Options.of(model, options, TO_COMPILE).canonical()
    data = (
        session.seeded_samples(request, samples, seed).samples
        if inputs is None
        else session.given_samples(request, inputs)
    )
    verdicts = list(session.verdicts(request, data, tolerance))
    session.conclude(request.open().label, verdicts, inputs is not None)
    return list(map(session.Agreement.of, verdicts))
