"""Charts and rendered objects, kept between runs. A cache that cannot be used is passed over."""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from scrapeplan.sources.rendering.session import Session

_KEPT_SECONDS = 30 * 24 * 3600


def folder() -> Path:
    if chosen := os.environ.get("SCRAPEPLAN_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "scrapeplan"


def read(name: str, max_age: float | None = None) -> bytes | None:
    with suppress(OSError):
        path = folder() / name
        if max_age is None or time.time() - path.stat().st_mtime < max_age:
            return path.read_bytes()
    return None


def write(name: str, content: bytes) -> None:
    with suppress(OSError):
        path = folder() / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(content)
        Path(file.name).replace(path)


def rendered(session: Session, key: str, render: Callable[[], tuple[list[Any], bool]]) -> list[Any]:
    """Returns the JSON data for a key. `render` makes it, and says whether it may be stored."""

    def load() -> list[Any]:
        name = f"renders/{key}.json"
        with suppress(ValueError):
            if isinstance(stored := json.loads(read(name) or b""), list):
                return stored
        found, may_store = render()
        if may_store:
            session.once("expire", _expire)
            write(name, json.dumps(found).encode())
        return found

    return session.once(key, load)


def _expire() -> None:
    with suppress(OSError):
        for each in (folder() / "renders").iterdir():
            if time.time() - each.stat().st_mtime > _KEPT_SECONDS:
                each.unlink()
