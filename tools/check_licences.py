"""Fails unless users may ship every run-time dependency: `python tools/check_licences.py`.

It starts from pyproject.toml's dependencies and follows those of the installed distributions. A
distribution's metadata and its licence files both have to be permissive, since they can disagree.
"""

from __future__ import annotations

import re
import sys
import tomllib
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

PROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"

PERMISSIVE_NAME = re.compile(
    r"(?i)(the )?(MIT(-0|-CMU)?|ISC|Zlib|0BSD|CC0(-1\.0)?|Unlicense|BSL-1\.0|PSF(-2\.0)?"
    r"|Python Software Foundation|(new |simplified |[23]-Clause )?BSD([- ][23]-Clause)?"
    r"|Apache( Software)?( License)?(,? Version)?([- ]2(\.0)?)?)( License)?( \(\w+\))?"
)
"""An SPDX identifier, or one of its older spellings in a classifier or the License field."""

PERMISSIVE_TEXT = re.compile(
    r"(?i)permission is hereby granted, free of charge"
    r"|redistribution and use in source and binary forms"
    r"|permission to use, copy, modify,? (and/or |and )?distribute this software"
    r"|permission is granted to anyone to use this software for any purpose"
    r"|apache license,? version 2\.0|python software foundation license|public domain"
)

RESTRICTIONS = {
    "GPL": r"GNU (\w+ )?GENERAL PUBLIC LICENSE|(?i:under the terms of the GNU)",
    "MPL": r"(?i)mozilla public license",
    "other copyleft": r"(?i)(eclipse|european union|server side) public licen[cs]e",
    "evaluation only": r"(?i)(for|solely for|only for) evaluation|evaluation (licen|purposes|only)",
    "not for commercial use": r"(?i)non-?commercial (use|purposes|research) only|commons clause"
    r"|(only|solely) for (non-?commercial|research|academic)|attribution-noncommercial"
    r"|(research|academic) (use|purposes) only|business source license",
}

REVIEWED = {
    # Its wheels link GCC's run-time libraries dynamically: libgfortran has the GCC Runtime Library
    # Exception, and libquadmath is under the LGPL. Neither puts conditions on code that uses NumPy.
    "numpy": {"GPL"},
    # It is built with Eigen's headers. The MPL binds only those who change Eigen's own files.
    "ml-dtypes": {"MPL"},
}
"""Restrictions that a distribution's files state for a bundled part, and that do not bind users."""


def problems(requirements: Iterable[str], search_path: list[str]) -> Iterator[str]:
    """One line for each fault of these requirements, or of anything that they need."""
    pending = [(Requirement(text), "") for text in requirements]
    visited: set[tuple[str, str]] = set()
    while pending:
        requirement, wanted_extra = pending.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": wanted_extra}):
            continue
        name = canonicalize_name(requirement.name)
        found = next(iter(metadata.distributions(name=name, path=search_path)), None)
        if (name, "") not in visited:
            faults = _faults(found, REVIEWED.get(name, set())) if found else ["it is not installed"]
            yield from (f"{name}: {fault}" for fault in faults)
        for extra in ("", *requirement.extras):
            if found and (name, extra) not in visited:
                pending += [(Requirement(text), extra) for text in found.requires or ()]
            visited.add((name, extra))


def _faults(distribution: metadata.Distribution, reviewed: set[str]) -> Iterator[str]:
    declared, texts = _declared(distribution), _licence_texts(distribution)
    if not declared and not texts:
        yield "it states no licence"
    if texts and any(" OR " in name for name in declared):
        # Poetry adds this classifier to any choice of licences, which it cannot parse.
        declared = [name for name in declared if name != "Other/Proprietary License"]
    for expression in declared:
        if not _is_permissive(expression):
            yield f"its metadata says {expression!r}, which is not known to be permissive"
    for place, text in texts.items():
        stated = {kind for kind, words in RESTRICTIONS.items() if re.search(words, text)}
        # Files in subfolders are notices of bundled parts, in too many wordings to list.
        is_main = "/" not in place
        if stated - reviewed:
            yield f"{place} restricts its use: {', '.join(sorted(stated - reviewed))}"
        elif is_main and not stated and not PERMISSIVE_TEXT.search(text):
            yield f"{place} is not a known permissive licence"


def _declared(distribution: metadata.Distribution) -> list[str]:
    """The names of licences in the metadata."""
    fields = distribution.metadata
    classifiers = (text.split(" :: ") for text in fields.get_all("Classifier", []))
    classified = [path[-1] for path in classifiers if path[0] == "License"]
    names = (*fields.get_all("License-Expression", []), *fields.get_all("License", []), *classified)
    return [
        name for name in names if name not in ("", "UNKNOWN", "OSI Approved") and "\n" not in name
    ]


def _licence_texts(distribution: metadata.Distribution) -> dict[str, str]:
    """Each on one line, by its place in the metadata's folder."""
    texts = {
        "/".join(file.parts[1:]).removeprefix("licenses/"): file.locate().read_text("latin-1")
        for file in distribution.files or ()
        if file.parts[0].endswith(".dist-info")
        and re.search(r"(?i)licen[cs]|copying|eula", "/".join(file.parts[1:]))
        and not file.name.upper().startswith(("AUTHORS", "NOTICE"))
    }
    for text in distribution.metadata.get_all("License", []):
        if "\n" in text:
            texts["the License field"] = text
    return {place: " ".join(text.split()) for place, text in texts.items()}


def _is_permissive(expression: str) -> bool:
    """Of a name, or of an SPDX expression such as `MIT AND (Zlib OR GPL-2.0-only)`."""
    if PERMISSIVE_NAME.fullmatch(expression):
        return True
    if inner := re.search(r"\(([^()]*)\)", expression):
        verdict = "MIT" if _is_permissive(inner[1]) else "restricted"
        return _is_permissive(expression.replace(inner[0], verdict))
    return any(
        all(PERMISSIVE_NAME.fullmatch(name.split(" WITH ")[0]) for name in choice.split(" AND "))
        for choice in expression.split(" OR ")
    )


def main() -> None:
    requirements = tomllib.loads(PROJECT.read_text("utf-8"))["project"]["dependencies"]
    if found := sorted(problems(requirements, sys.path)):
        sys.exit("\n  ".join(("error: users may not be able to ship these dependencies", *found)))
    print("every run-time dependency has a permissive licence")


if __name__ == "__main__":
    main()
