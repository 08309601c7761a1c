"""file_sd: a file for each monitor, in a folder that may hold other files."""

import hashlib
import json
import os
import re
import secrets
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scrapeplan.errors import InputError
from scrapeplan.features.sd import groups
from scrapeplan.features.sd.records import Discovery
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json, Ref

_SUFFIX = ".scrapeplan.json"
# With a kind, a namespace and the suffix, a name must fit into 255 bytes.
_LONGEST_NAME = 140


class FileCounts(NamedTuple):
    changed: int
    removed: int


def source(folder: Path) -> Json:
    """Returns the `file_sd_configs` with which a scrape job reads the folder."""
    return {"file_sd_configs": [{"files": [str(folder.absolute() / f"*{_SUFFIX}")]}]}


def refuse_among_sources(folder: Path, sources: Iterable[str]) -> None:
    """Raises InputError if the folder is in a source, which would read its files as manifests."""
    place = folder.resolve()
    for path in sources:
        if place.is_relative_to(root := Path(path).resolve()):
            is_hidden = any(part.startswith(".") for part in place.relative_to(root).parts)
            if not is_hidden:
                raise InputError(f"--dir: {folder} is within the source {path}. Choose another.")


def write(folder: Path, discovery: Discovery, namespace: str | None = None) -> FileCounts:
    """Writes each monitor's file, removes stale ones, and returns both counts.

    It removes only files that are named as `file_name` names them, and only those of `namespace`
    if one is given.
    """
    wanted = {
        file_name(ref): groups.as_json(target_groups)
        for ref, target_groups in discovery.groups.items()
    }
    kept = {*wanted, *map(file_name, discovery.held)}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        changed = sum(
            _write_if_changed(folder / name, text.encode()) for name, text in wanted.items()
        )
        # Remove after writing, so that a target which moves to another monitor is always in a file.
        stale = [path for path in _our_files(folder, namespace) if path.name not in kept]
        for path in stale:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise InputError(
            f"--dir: {folder} cannot be written ({error.strerror}). Check the path and its rights."
        ) from error
    return FileCounts(changed, len(stale))


def addresses(folder: Path, namespace: str | None) -> dict[str, frozenset[str]]:
    """Returns the addresses in each file that `write` may replace. A broken file has none."""
    by_file = {}
    for path in _our_files(folder, namespace):
        with suppress(OSError, ValueError, KeyError, TypeError):
            written = json.loads(path.read_bytes())
            by_file[path.name] = frozenset(
                address for group in written for address in group["targets"]
            )
    return by_file


def monitor_of(name: str) -> str:
    """Returns `kind/namespace/name` for a file's name."""
    return name.removesuffix(_SUFFIX).replace("_", "/")


def file_name(monitor: Ref) -> str:
    """Returns the name of the file_sd file that holds the monitor's targets."""
    namespace, name = _safe_name(monitor.namespace), _safe_name(monitor.name)
    return f"{monitor.kind.lower()}_{namespace}_{name}{_SUFFIX}"


def _our_files(folder: Path, namespace: str | None) -> list[Path]:
    """Returns the files in the folder that `sd` wrote, for one namespace or for all."""
    scope = "[^_]+" if namespace is None else re.escape(_safe_name(namespace))
    ours = re.compile(rf"({'|'.join(kinds.MONITORS).lower()})_{scope}_[^_]+{re.escape(_SUFFIX)}")
    return [path for path in folder.glob("*") if ours.fullmatch(path.name) and path.is_file()]


def _safe_name(name: str) -> str:
    """Returns the name as part of a file name. An unsafe one gets a hash, to keep it unique."""
    if re.fullmatch(rf"[-a-z0-9.]{{1,{_LONGEST_NAME}}}", name):
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:12]
    return f"{re.sub('[^a-z0-9]', '-', name.lower())[:60]}+{digest}"


def _write_if_changed(path: Path, content: bytes) -> bool:
    """Writes the file atomically if its content differs, and returns whether it did."""
    if path.is_file() and path.read_bytes() == content:
        return False
    # tempfile is not used: a Prometheus that runs as another user could not read its files.
    draft = path.with_name(f".scrapeplan-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return True
