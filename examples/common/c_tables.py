"""Writes a tokeniser's tables as C. Their types are in text.h."""

import itertools
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any


def require(condition: object, message: str) -> None:
    if not condition:
        sys.exit(f"error: {message}")


def characters() -> Iterator[str]:
    """All but surrogates, which UTF-8 cannot encode, and Unicode's empty planes."""
    return map(
        chr, itertools.chain(range(0xD800), range(0xE000, 0x40000), range(0xE0000, 0x110000))
    )


def is_space(character: str) -> bool:
    """Unicode's White_Space. Python counts four separators of ASCII as well."""
    return character.isspace() and character not in "\x1c\x1d\x1e\x1f"


def string(data: bytes) -> str:
    """A literal. `?` is escaped too, since it could start a trigraph."""
    plain = (chr(n) if 32 <= n < 127 and n not in b'"\\?' else f"\\{n:03o}" for n in data)
    return f'"{"".join(plain)}"'


def array(type: str, name: str, items: Iterable[object]) -> str:
    """An array, and its length as `<name>_COUNT`. C has no empty arrays, so a zero follows."""
    lines = [f"    {item}," for item in items]
    head = f"enum {{ {name}_COUNT = {len(lines)} }};\nstatic const {type} {name}[] = {{"
    return "\n".join((head, *lines, "    0" if type == "int" else "    {0}", "};"))


def ranges(name: str, is_member: Callable[[str], bool]) -> str:
    """A set of characters, as its runs of consecutive code points."""
    runs = (list(run) for inside, run in itertools.groupby(characters(), is_member) if inside)
    return array("code_range", name, (f"{{{ord(run[0])}, {ord(run[-1])}}}" for run in runs))


def byte_alphabet() -> dict[str, int]:
    """A byte-level vocabulary writes each byte as a visible character. This maps them back."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    return {chr(byte): byte for byte in visible} | {chr(256 + n): b for n, b in enumerate(hidden)}


def byte_level_tokens(tokenizer: dict[str, Any]) -> str:
    """`TOKENS`, with the bytes of each id in a tokenizer.json."""
    alphabet, added = byte_alphabet(), tokenizer["added_tokens"]
    tokens = {token["id"]: token["content"].encode() for token in added}
    for text, id in tokenizer["model"]["vocab"].items():
        if id not in tokens:
            require(set(text) <= alphabet.keys(), f"the token {text!r} is not byte-level")
            tokens[id] = bytes(alphabet[character] for character in text)
    in_order = (tokens.get(id, b"") for id in range(max(tokens) + 1))
    return array("text_span", "TOKENS", (f"{{{string(x)}, {len(x)}}}" for x in in_order))
