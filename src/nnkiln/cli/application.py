"""The Typer set-up that `nnkiln` and `nnc` share, and how they report errors."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import typer
from typer.core import TyperCommand, TyperOption

from nnkiln.cli.feedback import printable
from nnkiln.support import files
from nnkiln.support.errors import NnkilnError
from nnkiln.support.limits import out_of_memory


class Command(TyperCommand):
    """Reads `-o=out` as `-o out`. Typer alone would take the `=` for the start of the value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        options = [each for each in self.get_params(ctx) if isinstance(each, TyperOption)]
        switches = {flag for each in options if each.is_flag for flag in each.opts}
        with_value = {flag for each in options for flag in each.opts} - switches
        letters = "".join(flag[1] for flag in switches if len(flag) == 2)
        split: list[str] = []
        words = iter(args)
        for word in words:
            # Switches may come first, as in -qo=out.
            short = re.fullmatch(rf"(?s)(-[{letters}]*([A-Za-z]))(?:=(.*))?", word)
            takes_value = (f"-{short[2]}" if short else word) in with_value
            if takes_value and short and short[3] is not None:
                split += [short[1], short[3]]
            elif word == "--":
                split += [word, *words]
            else:
                split += [word, *itertools.islice(words, takes_value)]
        return super().parse_args(ctx, split)


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def launch(app: typer.Typer, name: str, arguments: Sequence[str] | None, usage: str) -> NoReturn:
    """Run the command and exit. `usage` points to help, after a wrong command line."""
    try:
        with files.session():
            status = app(arguments, prog_name=name, standalone_mode=False)
    except NnkilnError as error:
        _fail(str(error), 1)
    except MemoryError:
        _fail(str(out_of_memory()), 1)
    except typer.TyperException as error:
        _fail(f"{error.format_message()}\n  {usage}", 2)
    sys.exit(status or 0)


def _fail(message: str, status: int) -> NoReturn:
    print("error:", "\n".join(map(printable, message.split("\n"))), file=sys.stderr)
    sys.exit(status)
