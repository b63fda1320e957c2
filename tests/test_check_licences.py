"""The check of the dependencies' licences, on made-up distributions."""

import runpy
from pathlib import Path

import pytest

TOOL = runpy.run_path(str(Path(__file__).parents[1] / "tools" / "check_licences.py"))
MIT = "Permission is hereby granted,\nfree of charge, to any person"


def install(folder, name, *fields, **files):
    info = folder / f"{name}-1.dist-info"
    (info / "licenses").mkdir(parents=True)
    (info / "METADATA").write_text("\n".join((f"Name: {name}", "Version: 1", *fields, "")))
    for file, text in files.items():
        (info / "licenses" / file).write_text(text)
    (info / "RECORD").write_text("".join(f"{info.name}/licenses/{file},,\n" for file in files))


def problems(folder, *requirements):
    return sorted(TOOL["problems"](requirements, [str(folder)]))


@pytest.mark.parametrize(
    ("field", "text", "problem"),
    [
        ("License-Expression: MIT", MIT, None),
        ("License-Expression: MIT AND (GPL-2.0-only OR Zlib)", MIT, None),
        ("License: Apache 2.0", None, None),
        ("Classifier: License :: OSI Approved :: ISC License (ISCL)", None, None),
        ("License: UNKNOWN", MIT, None),
        ("License: Zlib OR MIT\nClassifier: License :: Other/Proprietary License", MIT, None),
        ("License: UNKNOWN", None, "states no licence"),
        ("License-Expression: (MIT OR Zlib) AND GPL-2.0-only", MIT, "its metadata says"),
        ("License: MIT, except for resale", MIT, "its metadata says"),
        ("Classifier: License :: Other/Proprietary License", MIT, "its metadata says"),
        ("License: MIT", "SOFTWARE LICENSE AGREEMENT FOR\nEVALUATION", "evaluation only"),
        ("License: MIT", f"{MIT}. For non-commercial use only.", "not for commercial use"),
        ("License: MIT", "GNU AFFERO GENERAL PUBLIC LICENSE", "restricts its use: GPL"),
        ("License: MIT", "All rights reserved.", "not a known permissive licence"),
        ("License: Ours.\n        Ask us first.", None, "the License field is not a known"),
    ],
)
def test_metadata_and_files_both_count(tmp_path, field, text, problem):
    install(tmp_path, "a", field, **({"LICENSE": text} if text else {}))
    found = problems(tmp_path, "a")
    assert [problem in line for line in found] == ([True] if problem else []), found


def test_dependencies_are_followed_with_their_extras_and_markers(tmp_path):
    needs = ("B.b[fast]", "unused; extra == 'dev'", "unused; python_version < '3'")
    install(tmp_path, "a", "License: MIT", *(f"Requires-Dist: {each}" for each in needs))
    needs = ("a", "gone", "c; extra == 'fast'")
    install(tmp_path, "b_b", "License: MIT", *(f"Requires-Dist: {each}" for each in needs))
    install(tmp_path, "c")
    assert problems(tmp_path, "a>=1") == ["c: it states no licence", "gone: it is not installed"]
