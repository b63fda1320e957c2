"""Tells the files that nnkiln generated for a model from anyone else's, by their content."""

from __future__ import annotations

import itertools
import os
import re
import struct
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from nnkiln.backend.package.bundle import TEMPLATES, Part, file_name, parts_of
from nnkiln.backend.package.templating import template
from nnkiln.backend.package.unit import BANNER_START
from nnkiln.formats.nnmp import params
from nnkiln.support import files

_ARCHIVE, _ELF, _MACH_O = b"!<arch>\n", b"\x7fELF", b"\xcf\xfa\xed\xfe"
_LINKERS_SYMBOL = re.compile(rb"_(init|fini|edata|end)|__\w+")


def recognizer(part: Part, stem: str) -> files.Recognizer:
    """For that part of the model whose file names start with `stem`."""
    match part:
        case "header":
            return _has_banner
        case "code" | "self-test":
            return partial(_is_source, stem=stem)
        case "params":
            return _is_params
        case "cmake":
            return partial(_is_cmake_lists, stem=stem)


def is_library(path: Path, stem: str) -> bool:
    """Whether it holds the model's code and no other: users link their own with ours too."""
    if not files.head(path).startswith((_ARCHIVE, _ELF, _MACH_O)):
        return False
    data, prefix = path.read_bytes(), os.fsencode(stem)
    if not all(prefix + function in data for function in (b"_restore_state", b"_status_text")):
        return False
    try:
        if data.startswith(_ARCHIVE):
            return sum(not _is_index(name) for name in _archive_members(data)) == 1
        if data.startswith(_ELF):
            ours = re.compile(rb"%s_\w+|_ZNK?\d+%s7NNModel\w+" % (prefix, prefix))
            names = _exported_symbols(data)
            if not all(ours.fullmatch(name) or _LINKERS_SYMBOL.fullmatch(name) for name in names):
                return False
    except (ValueError, IndexError, struct.error):
        return False
    return b"\0%s\0" % os.fsencode(path.name) in data  # the name that we have the linker record


def _has_banner(path: Path) -> bool:
    return files.head(path).decode("utf-8-sig", "replace").startswith(BANNER_START)


def _is_source(path: Path, stem: str) -> bool:
    """The header tells the self-test of `net` from the code of a model named `net_self_test`."""
    return _has_banner(path) and os.fsencode(f'#include "{stem}.h"') in files.head(path)


def _is_cmake_lists(path: Path, stem: str) -> bool:
    """Whether some choice of options gives these very words, so that a user has added nothing."""
    words = files.head(path).decode("utf-8-sig", "replace").split()
    for threaded, is_cpp, embed, has_test in itertools.product((False, True), repeat=4):
        names = {part: file_name(part, stem, is_cpp) for part in parts_of(embed, has_test, True)}
        text = template(TEMPLATES["cmake"]).render(net=stem, threads=1 + threaded, files=names)
        if words == text.split():
            return True
    return False


def _is_params(path: Path) -> bool:
    """Version 1 is what Samsung's nnc writes."""
    start = files.head(path)
    return start.startswith(params.MAGIC) and 1 < int.from_bytes(start[4:8], "little") < 256


def _archive_members(data: bytes) -> Iterator[bytes]:
    """Their names. Each has a header of 60 bytes; BSD's `ar` puts a long name behind that."""
    at = len(_ARCHIVE)
    while at < len(data):
        name, size = data[at : at + 16].rstrip(), abs(int(data[at + 48 : at + 58]))
        yield data[at + 60 : at + 60 + int(name[3:])] if name.startswith(b"#1/") else name
        at += 60 + size + size % 2


def _is_index(member: bytes) -> bool:
    """Whether it is a table of symbols or of long names, rather than an object file."""
    return member in (b"/", b"//", b"/SYM64/") or member.startswith(b"__.SYMDEF")


def _exported_symbols(data: bytes) -> Iterator[bytes]:
    """The global symbols that a little-endian ELF file defines. C++ templates' are weak instead."""
    dynamic_symbols, global_binding = 11, 1
    # Each layout skips the fields that are not named where it is unpacked.
    file_layout, section_layout, symbol_layout = (
        ("<40xQ10xHH", "<4xI16xQQI", "<IBxH16x")
        if data[4] == 2
        else ("<32xI10xHH", "<4xI8xIII", "<I8xBxH")
    )
    start, step, count = struct.unpack_from(file_layout, data)
    sections = [struct.unpack_from(section_layout, data, start + n * step) for n in range(count)]
    ((_, offset, size, link),) = (each for each in sections if each[0] == dynamic_symbols)
    strings = sections[link][1]
    for name, info, section in struct.iter_unpack(symbol_layout, data[offset : offset + size]):
        if section and info >> 4 == global_binding:
            yield data[strings + name : data.index(b"\0", strings + name)]
