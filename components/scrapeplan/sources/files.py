"""Finding files, and reading them however an editor or shell saved them."""

import codecs
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from scrapeplan import documents
from scrapeplan.errors import InputError

STDIN = "-"
MAX_BYTES = 512 * 2**20

_SUFFIXES = (".yaml", ".yml", ".json")
# UTF-32 goes first: its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def find(path: str) -> list[str]:
    """The path itself or, for a folder, the YAML and JSON files below it that are not hidden."""
    try:
        if path != STDIN and Path(path).is_dir():
            return [str(file) for file in _walk(Path(path), set())]
    except OSError as error:
        raise _unreadable(str(error.filename or path), error) from error
    return [path]


def is_blank(path: str) -> bool:
    return path != STDIN and Path(path).is_file() and Path(path).stat().st_size == 0


def display_name(path: str) -> str:
    return "<stdin>" if path == STDIN else path


def read_documents(path: str) -> list[documents.Document]:
    try:
        return documents.parse(read_text(path))
    except documents.DocumentError as error:
        raise InputError(f"{display_name(path)}:{error.line}: {error}") from error


def read_text(path: str) -> str:
    name = display_name(path)
    try:
        if path == STDIN:
            content = sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(path).open("rb") as file:
                content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise _unreadable(name, error) from error
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: larger than {MAX_BYTES >> 20} MiB. Split it into several files.")
    return _decode(content, name)


def _decode(content: bytes, name: str) -> str:
    encoding = next((found for mark, found in _MARKS if content.startswith(mark)), "utf-8")
    if encoding == "utf-8" and content[:2].count(0) == 1 and len(content) > 1:
        encoding = "utf-16-le" if content[1] == 0 else "utf-16-be"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content[: error.start].count(b"\n") + 1
        raise InputError(
            f"{name}:{line}: not valid {encoding.upper()}. Save it as UTF-8."
        ) from error
    # Files joined with `cat` keep their marks at the start of a line.
    return text.replace("\r\n", "\n").replace("\n\ufeff", "\n").removeprefix("\ufeff")


def _walk(folder: Path, seen: set[str]) -> Iterator[Path]:
    seen.add(os.path.realpath(folder))
    for entry in sorted(folder.iterdir()):
        real = os.path.realpath(entry)
        if entry.name.startswith(".") or real in seen:
            continue
        if entry.is_dir():
            yield from _walk(entry, seen)
        # A broken link may have led to a folder of manifests. Reading it reports it.
        elif entry.suffix.lower() in _SUFFIXES or not entry.exists():
            seen.add(real)
            yield entry


def _unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be read ({error.strerror}). Check the path and its rights.")
