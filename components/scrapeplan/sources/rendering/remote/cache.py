"""Charts and rendered objects, kept between runs. A cache that cannot be used is ignored."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapeplan.sources.rendering.session import Session

# Raise this when what is stored for a render changes, so that older entries are not read.
_FORMAT = 6
_KEPT_SECONDS = 30 * 24 * 3600


def folder() -> Path:
    """Returns the cache's folder: SCRAPEPLAN_CACHE, or scrapeplan in the user's cache."""
    if chosen := os.environ.get("SCRAPEPLAN_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scrapeplan"


def read(name: str, max_age: float | None = None) -> bytes | None:
    """Returns an entry, or None if it is missing or older than `max_age` seconds."""
    with suppress(OSError):
        path = folder() / name
        if max_age is None or time.time() - path.stat().st_mtime < max_age:
            return path.read_bytes()
    return None


def write(session: Session, name: str, content: bytes) -> None:
    """Replaces an entry in one step. If that fails, it leaves no part of it, and says so."""
    path = folder() / name
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            (draft := Path(scratch, path.name)).touch(0o600)
            draft.write_bytes(content)
            draft.replace(path)
    except OSError as error:
        session.note(
            f"The cache cannot be written ({error.strerror}), so the next run downloads and "
            "renders everything again. Set SCRAPEPLAN_CACHE to a folder that can be written."
        )


def rendered(session: Session, key: str, render: Callable[[], tuple[list[Any], bool]]) -> list[Any]:
    """Returns the JSON data for a key. `render` makes it, and says whether it may be stored."""

    def load() -> list[Any]:
        name = f"renders/{_FORMAT}-{key}.json"
        with suppress(ValueError):
            if isinstance(stored := json.loads(read(name) or b""), list):
                return stored
        data, may_store = render()
        if may_store:
            session.once("expire", _delete_old_renders)
            write(session, name, json.dumps(data).encode())
        return data

    return session.once(key, load)


def _delete_old_renders() -> None:
    with suppress(OSError):
        for entry in (folder() / "renders").iterdir():
            if time.time() - entry.stat().st_mtime > _KEPT_SECONDS:
                entry.unlink()
