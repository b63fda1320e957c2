"""How our commands look, and how they report mistakes."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated, NoReturn, TypeAlias

import typer

from nnkiln import files
from nnkiln.cli.feedback import printable
from nnkiln.errors import NnkilnError
from nnkiln.limits import out_of_memory

Force: TypeAlias = Annotated[
    bool, typer.Option("--force", help="Replace files that nnkiln did not write, but no input.")
]


def new_app() -> typer.Typer:
    return typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )


def launch(app: typer.Typer, name: str, arguments: Sequence[str] | None, usage: str) -> NoReturn:
    """`usage` says where to find help."""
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
