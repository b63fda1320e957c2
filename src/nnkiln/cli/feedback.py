"""What a command tells its user, and `--quiet` and `--verbose`."""

from __future__ import annotations

import functools
import inspect
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar

import typer

from nnkiln.support import progress
from nnkiln.support.errors import NnkilnWarning
from nnkiln.support.files import attempting

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

T = TypeVar("T")

Quiet: TypeAlias = Annotated[
    bool, typer.Option("--quiet", "-q", help="Print only errors, and what was asked for.")
]
Verbose: TypeAlias = Annotated[
    bool, typer.Option("--verbose", "-v", help="Name each stage and its time, on stderr.")
]


@dataclass
class _Settings:
    quiet: bool = False
    verbose: bool = False
    bars: Progress | None = None
    """The progress display, while one is on the terminal."""

    @property
    def shows_bars(self) -> bool:
        return sys.stderr.isatty() and not (self.quiet or self.verbose)


_settings = _Settings()


def choose(quiet: bool, verbose: bool) -> None:
    """Set the verbosity. The flags may come before the command's name as well as after it."""
    _settings.quiet, _settings.verbose = quiet, verbose


def with_feedback(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--quiet` and `--verbose`, and show its stages."""

    @functools.wraps(command, assigned=("__name__", "__doc__"))
    def wrapper(quiet: bool, verbose: bool, **arguments: Any) -> None:
        choose(quiet or _settings.quiet, verbose or _settings.verbose)
        if _settings.quiet and _settings.verbose:
            raise typer.BadParameter("give --quiet or --verbose, not both")
        with ExitStack() as undo:
            undo.callback(choose, False, False)
            undo.callback(lambda: _settings.bars.stop() if _settings.bars else None)
            undo.callback(progress.display.reset, progress.display.set(_stage))
            # Treat SIGTERM as Ctrl-C, so that unfinished files are removed as the stack unwinds.
            handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            undo.callback(signal.signal, signal.SIGTERM, handler)
            try:
                command(**arguments)
            except KeyboardInterrupt:
                print("error: interrupted; no file is left half written", file=sys.stderr)
                raise

    flags = (
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=flag)
        for name, flag in (("quiet", Quiet), ("verbose", Verbose))
    )
    shown = [*inspect.signature(command, eval_str=True).parameters.values(), *flags]
    wrapper.__signature__ = inspect.Signature(shown)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {each.name: each.annotation for each in shown}
    return wrapper


@contextmanager
def showing_warnings() -> Iterator[None]:
    """Print each `NnkilnWarning` once, on stderr, although a command may import a model often."""
    shown, show_other = set[str](), warnings.showwarning

    def show(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, NnkilnWarning):
            show_other(message, category, *place, **more)
        elif not (_settings.quiet or str(message) in shown):
            shown.add(str(message))
            print("warning:", "\n".join(map(printable, str(message).split("\n"))), file=sys.stderr)

    with warnings.catch_warnings(action="always", category=NnkilnWarning):
        warnings.showwarning = show
        yield


def answer(text: str) -> None:
    """Print a command's result, which `--quiet` does not suppress."""
    encoding = sys.stdout.encoding
    with attempting("write to standard output"):
        try:
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
        except OSError as error:
            # What is left in the buffer would fail again, when Python exits.
            with suppress(OSError):
                sys.stdout.close()
            if isinstance(error, BrokenPipeError):
                raise typer.Exit(1) from error
            raise


def say(text: str) -> None:
    """Print a message about what the command has done, unless `--quiet` is given."""
    if not _settings.quiet:
        answer(text)


def printable(text: str) -> str:
    """Escape control characters, so that a name in a model cannot drive the terminal."""
    return (
        text
        if text.isprintable()
        else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    )


def tracked(items: Sequence[T], title: str) -> Iterable[T]:
    """The items, with a progress bar if there is a terminal to show it."""
    with _stage(title, len(items)) as advance:
        for item in items:
            yield item
            advance()


@contextmanager
def _stage(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show the progress or the time of a stage. Yields a function to call after each item."""
    start, title = time.perf_counter(), printable(title)
    if _settings.shows_bars:
        with _bar(title, total) as (bars, task):
            yield functools.partial(bars.advance, task)
    else:
        yield lambda: None
    if _settings.verbose:
        print(f"{time.perf_counter() - start:7.2f} s  {title}", file=sys.stderr)


@contextmanager
def _bar(title: str, total: int | None) -> Iterator[tuple[Progress, TaskID]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    with ExitStack() as undo:
        if not _settings.bars:
            columns = (TextColumn("{task.description}", markup=False), BarColumn())
            _settings.bars = Progress(
                *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True
            )
            undo.callback(setattr, _settings, "bars", None)
            undo.enter_context(_settings.bars)
        bars = _settings.bars
        task = bars.add_task(title, total=total)
        undo.callback(bars.remove_task, task)
        yield bars, task
