import runpy
from pathlib import Path

TOOL = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "operators_doc.py"))


def test_the_page_is_current():
    written = TOOL["PAGE"].read_text(encoding="utf-8")
    assert written == TOOL["page"](), "run `python tools/operators_doc.py`"


def test_operators_with_one_note_share_a_row():
    lines = TOOL["section"]("Format", {"b": "", "C": "x | y", "A": ""}).splitlines()
    assert lines[0] == "## Format (3)"
    assert lines[4:] == ["| `A`, `b` |  |", r"| `C` | x \| y |"]
