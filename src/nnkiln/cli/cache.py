"""`nnkiln cache`."""

from __future__ import annotations

import json
from typing import Annotated

import typer

from nnkiln.cli import feedback
from nnkiln.cli.options import AsJson


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every build first.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show or clear the cache of built models.

    NNKILN_CACHE_DIR says where it is, and NNKILN_CACHE_MB how large it may grow.

    Example: nnkiln cache --clear
    """
    from nnkiln.toolchain import cache

    if clear:
        removed = cache.clear()
        if not as_json:
            freed = sum(entry.bytes for entry in removed)
            feedback.say(f"removed {len(removed):,} builds ({freed:,} bytes)")
            return
    entries, folder, limit = cache.entries(), cache.folder(), cache.limit()
    size = sum(entry.bytes for entry in entries)
    about = {"folder": str(folder), "builds": len(entries), "bytes": size, "limit_bytes": limit}
    text = f"folder  {folder}\nbuilds  {len(entries):,}\nsize    {size:,} of {limit:,} bytes"
    feedback.answer(json.dumps(about, indent=2) if as_json else text)
