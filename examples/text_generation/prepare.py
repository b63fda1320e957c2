"""Writes the tables of bpe.c: `python prepare.py tokenizer.json > bpe_tables.h`."""

import json
import sys
import unicodedata
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "common"))

from c_tables import array, byte_alphabet, byte_level_tokens, is_space, ranges, require


def splits_digits(tokenizer: dict[str, Any]) -> bool:
    """Whether each digit is a word of its own. Refuses a tokeniser that bpe.c would get wrong."""
    model, splitter = tokenizer["model"], tokenizer["pre_tokenizer"] or {}
    *first, last = splitter.get("pretokenizers", [splitter])
    unusual = ("byte_fallback", "ignore_merges", "unk_token", "end_of_word_suffix")
    spacing = ("single_word", "lstrip", "rstrip")
    require(
        "merges" in model
        and not tokenizer["normalizer"]
        and "SpecialToken" not in json.dumps(tokenizer["post_processor"])
        and first in ([], [{"type": "Digits", "individual_digits": True}])
        and last.get("type") == "ByteLevel"
        and last.get("use_regex", True)
        and not last["add_prefix_space"]
        and not any(map(model.get, unusual))
        and not any(token[key] for token in tokenizer["added_tokens"] for key in spacing),
        "this is not a byte-level BPE tokeniser in the manner of GPT-2 or SmolLM2",
    )
    return bool(first)


def main(path: Path) -> None:
    tokenizer = json.loads(path.read_bytes())
    print(f"enum {{ SPLITS_DIGITS = {splits_digits(tokenizer):d} }};")
    ids, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    pairs = (x.split(" ") if isinstance(x, str) else x for x in tokenizer["model"]["merges"])
    merges = {(ids[a], ids[b]): (rank, ids[a + b]) for rank, (a, b) in enumerate(pairs)}
    rows = (f"{{{a}, {b}, {rank}, {id}}}" for (a, b), (rank, id) in sorted(merges.items()))
    alphabet = byte_alphabet()
    longest_first = sorted(added, key=lambda token: -len(token["content"]))
    print(
        byte_level_tokens(tokenizer),
        array("merge", "MERGES", rows),
        array(
            "int", "BYTE_IDS", (ids.get(x, -1) for x in sorted(alphabet, key=alphabet.__getitem__))
        ),
        array("int", "ADDED_IDS", (token["id"] for token in longest_first)),
        array("int", "SPECIAL_IDS", (token["id"] for token in added if token["special"])),
        ranges("LETTERS", lambda x: unicodedata.category(x).startswith("L")),
        ranges("NUMBERS", lambda x: unicodedata.category(x).startswith("N")),
        ranges("SPACES", is_space),
        sep="\n",
    )


if __name__ == "__main__":
    require(len(sys.argv) == 2, "give the path of a tokenizer.json")
    main(Path(sys.argv[1]))
