"""The commands that read files."""

import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks import workloads
from benchmarks.exports import exported
from benchmarks.measuring import Row, in_turns
from sandbox import processes
from sandbox.api import Object
from sandbox.processes import Command
from scrapeplan.reports.objects import as_documents

_COMMANDS = ("targets", "check")
_IMPORTS = "import pydantic, rich.console"
_PARSE = "import sys, yaml; list(yaml.load_all(open(sys.argv[1]), yaml.CSafeLoader))"


def rows(folder: Path) -> Iterator[Row]:
    one = _written(folder / "one.yaml", workloads.applications(1))
    render, start = in_turns(_on(one, "render"), [sys.executable, "-c", _IMPORTS], rounds=15)
    yield Row("`render`, one file", f"`{_IMPORTS}`", render.seconds, start.seconds, 3)

    many = _written(folder / "many.yaml", workloads.applications(10_000))
    _require_targets(many, 10_000)
    *costs, parsing = in_turns(
        *(_on(many, command) for command in _COMMANDS),
        [sys.executable, "-c", _PARSE, many],
    )
    for command, ours in zip(_COMMANDS, costs, strict=True):
        work = f"`{command}`, 10,000 workloads"
        yield Row(work, "PyYAML's C loader, only parsing", ours.seconds, parsing.seconds, 3)
        yield Row(work, "1 GB", ours.peak_megabytes, 1024, 1, "MB")

    sizes = (10_000, 1_000)
    flat = (workloads.applications(count, count) for count in sizes)
    yield from _growth(folder, "10,000 workloads in one namespace", ".yaml", *flat)
    crowded = (exported(workloads.applications(count, count), pods=5) for count in sizes)
    yield from _growth(folder, "the same as JSON, with 50,000 pods", ".json", *crowded)


def _growth(
    folder: Path, what: str, suffix: str, many: list[Object], few: list[Object]
) -> Iterator[Row]:
    files = _written(folder / f"large{suffix}", many), _written(folder / f"small{suffix}", few)
    _require_targets(files[1], sum(each["kind"] == "Pod" for each in few) or 1_000)
    for command in _COMMANDS:
        large, small = in_turns(*(_on(file, command) for file in files))
        work, peer = f"`{command}`, {what}", "a tenth of the size"
        yield Row(work, peer, large.seconds, small.seconds, 12)
        yield Row(work, peer, large.peak_megabytes, small.peak_megabytes, 12, "MB")


def _require_targets(file: Path, count: int) -> None:
    """Predicting nothing would be quickest of all."""
    found = json.loads(processes.run([*_on(file, "targets"), "-o", "json"], os.environ))["targets"]
    if len(found) != count:
        raise SystemExit(f"{len(found)} targets were predicted, not {count}")


def _on(file: Path, command: str) -> Command:
    return [sys.executable, "-m", "scrapeplan", command, "-f", file]


def _written(file: Path, objects: list[Object]) -> Path:
    is_json = file.suffix == ".json"
    file.write_text("\n".join(map(json.dumps, objects)) if is_json else as_documents(objects))
    return file
