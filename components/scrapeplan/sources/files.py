"""Finding files, and reading them however an editor or shell saved them."""

import errno
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from scrapeplan.errors import CHART_FIX, InputError
from scrapeplan.parsing import documents
from scrapeplan.sources import confinement

STDIN = "-"
MAX_BYTES = 512 * 2**20

_CHUNK_BYTES = 2**20
# A longer file is not read again to see whether it is blank.
_BLANK_BYTES = 64
_SUFFIXES = (".yaml", ".yml", ".json")


def find(path: str) -> list[str]:
    """Returns the path itself or, for a folder, the non-hidden YAML and JSON files below it."""
    confinement.check_links(path)
    try:
        if path != STDIN and Path(path).is_dir():
            return [str(file) for file in _walk(Path(path), set())]
    except OSError as error:
        raise _unreadable(str(error.filename or path), error) from error
    return [path]


def is_blank(path: str) -> bool:
    """Returns whether the file has only white space, as `echo >` and many editors leave it."""
    is_small = path != STDIN and Path(path).is_file() and Path(path).stat().st_size < _BLANK_BYTES
    return is_small and not read_text(path).strip()


def display_name(path: str) -> str:
    return "<stdin>" if path == STDIN else path


def read_documents(path: str) -> list[documents.Document]:
    return parsed(read_text(path), path)


def parsed(text: str, path: str) -> list[documents.Document]:
    """Parses a file's text as YAML or JSON. Raises InputError with the file, line and fix."""
    try:
        return documents.parse(text)
    except documents.DocumentError as error:
        is_in_chart = any((folder / "Chart.yaml").is_file() for folder in Path(path).parents)
        fix = f" {CHART_FIX}" if is_in_chart and path != STDIN else ""
        raise InputError(f"{display_name(path)}:{error.line}: {error}{fix}") from error


def read_text(path: str) -> str:
    """Returns the text of a file or, for `-`, of standard input. Raises InputError."""
    name = display_name(path)
    if path == STDIN and sys.stdin is None:
        raise InputError(f"{name}: standard input is closed. Pipe the text in, or give a file.")
    confinement.check_links(path)
    try:
        if path == STDIN:
            content = _read_within_limit(sys.stdin.buffer, name)
        else:
            _require_within_limit(Path(path).stat().st_size, name)
            with Path(path).open("rb") as file:
                content = _read_within_limit(file, name)
    except OSError as error:
        raise _unreadable(name, error) from error
    except ValueError as error:
        raise InputError(f"{name}: a path cannot hold such a character. Correct it.") from error
    try:
        return decoded(content)
    except UnicodeDecodeError as error:
        line = decoded(error.object[: error.start], "replace").count("\n") + 1
        problem = f"not valid {error.encoding.upper()}"
        raise InputError(f"{name}:{line}: {problem}. Save it as UTF-8.") from error


def decoded(content: bytes | bytearray, errors: str = "strict") -> str:
    """Decodes UTF-8, UTF-16 or UTF-32, drops byte order marks and ends lines with a line feed."""
    text = content.decode(json.detect_encoding(content), errors)
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    # Files joined with `cat` keep their marks at the start of a line.
    return text.replace("\n\ufeff", "\n").removeprefix("\ufeff")


def _read_within_limit(stream: BinaryIO, name: str) -> bytearray:
    """Reads the stream in chunks, as read(n) allocates n bytes at once. Fails past MAX_BYTES."""
    content = bytearray()
    while chunk := stream.read(_CHUNK_BYTES):
        _require_within_limit(len(content) + len(chunk), name)
        content += chunk
    return content


def _require_within_limit(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name}: larger than {MAX_BYTES >> 20} MiB. Split it into several files.")


def _walk(folder: Path, seen: set[str]) -> Iterator[Path]:
    """Yields the YAML and JSON files below a folder. `seen` holds real paths, to skip repeats."""
    seen.add(os.path.realpath(folder))
    for entry in sorted(folder.iterdir()):
        real = os.path.realpath(entry)
        if entry.name.startswith(".") or real in seen or _is_link_loop(entry):
            continue
        if entry.is_dir():
            confinement.check_links(entry)
            yield from _walk(entry, seen)
        # A broken link may have led to a folder of manifests. Reading it reports it.
        elif (entry.suffix.lower() in _SUFFIXES and entry.is_file()) or not entry.exists():
            seen.add(real)
            yield entry


def _is_link_loop(entry: Path) -> bool:
    """Returns whether the entry is a link to itself or to a folder above it.

    Following such a link would bring in everything that lies beside the folder.
    """
    if not entry.is_symlink():
        return False
    try:
        entry.stat()
    except OSError as error:
        return error.errno == errno.ELOOP
    return entry.parent.resolve().is_relative_to(entry.resolve())


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be read ({error.strerror}). Check the path and its rights.")
