"""Rewrites a command line in nnc's flag syntax into the syntax that Typer parses."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import typer

_SWITCHES = ("--caffe", "--caffe2", "--onnx", "--tflite", "-O", "--dump", "-D")
_TRUTH = {
    **dict.fromkeys(("", "1", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "false", "False", "FALSE"), False),
}
_WITH_DEFAULT = ("--output", "-o", "--output-dir", "-d", "--input-data-dir")


def normalized(arguments: Sequence[str]) -> Iterator[str]:
    """To nnc, the word after any flag is its value, unless that word looks like a flag.

    So a switch may be given `true` or `false`, and a flag whose value is missing or empty, as with
    `-d $UNSET`, keeps its default.
    """
    words = list(reversed(arguments))
    while words:
        word = words.pop()
        flag, equals, value = word.partition("=")
        if word.startswith("-d:"):
            raise typer.BadParameter(f"write {word} as -d={word[3:]}")
        if word not in _SWITCHES and flag not in _WITH_DEFAULT:
            yield word
            continue
        if not equals and words and not re.match(r"-\D", words[-1]):
            value = words.pop()
        if flag in _WITH_DEFAULT:
            yield from (flag, value) if value else ()
        elif value not in _TRUTH:
            raise typer.BadParameter(f"{flag} takes true, false or nothing, not {value!r}")
        elif _TRUTH[value]:
            yield flag
