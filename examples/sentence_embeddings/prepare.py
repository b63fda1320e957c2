"""Writes the tables of wordpiece.c: `python prepare.py tokenizer.json > wordpiece_tables.h`."""

import json
import sys
import unicodedata
from pathlib import Path
from string import punctuation
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "common"))

from c_tables import array, characters, is_space, ranges, require, string

IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2B81F),
    (0x2B920, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)
"""The blocks of Chinese characters that BERT takes as a word each."""


def is_dropped(character: str) -> bool:
    is_control = unicodedata.category(character) in ("Cc", "Cf", "Co")
    return (is_control and character not in "\t\n\r") or character == "\ufffd"


def stands_alone(character: str) -> bool:
    if character in punctuation or unicodedata.category(character).startswith("P"):
        return True
    return any(first <= ord(character) <= last for first, last in IDEOGRAPHS)


def normalized(character: str, settings: dict[str, Any]) -> str:
    """Without its accents and in lower case, as far as the settings say so."""
    text, strips = character, settings["strip_accents"]
    if settings["lowercase"] if strips is None else strips:
        parts = unicodedata.normalize("NFD", text)
        text = "".join(part for part in parts if unicodedata.category(part) != "Mn")
    return text.lower() if settings["lowercase"] else text


def main(path: Path) -> None:
    tokenizer = json.loads(path.read_bytes())
    model, settings = tokenizer["model"], tokenizer["normalizer"] or {}
    require(
        model.get("continuing_subword_prefix") == "##"
        and {"[CLS]", "[SEP]"} <= model["vocab"].keys()
        and tokenizer["pre_tokenizer"] == {"type": "BertPreTokenizer"}
        and settings.get("clean_text")
        and settings["handle_chinese_chars"]
        and all(token["special"] for token in tokenizer["added_tokens"]),
        "this is not a WordPiece tokeniser in the manner of BERT",
    )
    ids = model["vocab"]
    pieces = sorted((text.encode(), id) for text, id in ids.items())
    changes = ((x, new) for x in characters() if (new := normalized(x, settings)) != x)
    print(
        f"enum {{ START_ID = {ids['[CLS]']}, END_ID = {ids['[SEP]']} }};",
        f"enum {{ UNKNOWN_ID = {ids[model['unk_token']]} }};",
        f"enum {{ MAX_WORD_CHARACTERS = {model['max_input_chars_per_word']} }};",
        array("piece", "PIECES", (f"{{{string(text)}, {id}}}" for text, id in pieces)),
        array("change", "CHANGES", (f"{{{ord(x)}, {string(new.encode())}}}" for x, new in changes)),
        ranges("DROPPED", is_dropped),
        ranges("SPACES", is_space),
        ranges("ALONE", stands_alone),
        sep="\n",
    )


if __name__ == "__main__":
    require(len(sys.argv) == 2, "give the path of a tokenizer.json")
    main(Path(sys.argv[1]))
