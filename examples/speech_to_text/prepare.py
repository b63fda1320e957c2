"""Writes the tables of main.c: `python prepare.py MODEL_FOLDER > whisper_tables.h`."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "common"))

from c_tables import array, byte_level_tokens, require


def main(folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    config = json.loads((folder / "generation_config.json").read_bytes())
    require("no_timestamps_token_id" in config, "this is not a Whisper model")
    # A model for English alone has neither languages nor tasks.
    languages, tasks = config.get("lang_to_id", {}), config.get("task_to_id", {})
    print(
        f"enum {{ START_ID = {config['decoder_start_token_id']} }};",
        f"enum {{ END_ID = {config['eos_token_id']} }};",
        f"enum {{ TRANSCRIBE_ID = {tasks.get('transcribe', -1)} }};",
        f"enum {{ NO_TIMESTAMPS_ID = {config['no_timestamps_token_id']} }};",
        array("int", "LANGUAGE_IDS", sorted(languages.values())),
        array("int", "SUPPRESSED_IDS", config.get("suppress_tokens") or ()),
        array("int", "SUPPRESSED_FIRST_IDS", config.get("begin_suppress_tokens") or ()),
        byte_level_tokens(tokenizer),
        sep="\n",
    )


if __name__ == "__main__":
    require(len(sys.argv) == 2, "give the folder of tokenizer.json and generation_config.json")
    main(Path(sys.argv[1]))
