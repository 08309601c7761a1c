"""Finding plain jobs: in a prometheus.yml, a bare list, or a ConfigMap or Secret manifest."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from scrapeplan.errors import InputError
from scrapeplan.inventory.resources import FieldPath, Json, Origin
from scrapeplan.parsing import documents, scalars
from scrapeplan.sources import files, manifests
from scrapeplan.sources.prometheus import job_format
from scrapeplan.sources.trees import Tree
from scrapeplan.targets.plain_jobs import PlainJob

_LITERAL_BLOCK = re.compile(r":\s*\|[-+0-9]*\s*(#.*)?$")
# The fields of a job in which Prometheus takes a scalar as it is written.
_TEXT_FIELDS = frozenset(
    {
        *("job_name", "metrics_path", "params", "labels", "targets", "names", "server_name"),
        *("source_labels", "separator", "regex", "target_label", "replacement"),
    }
)
# A configuration or a list of jobs, where it is, and the name of the Secret that holds it.
_Config = tuple[Any, Origin, str | None]


def joined(root: Path, paths: Iterable[str]) -> list[str]:
    return [os.path.normpath(root / path) for path in paths]


def read(paths: Iterable[str]) -> tuple[PlainJob, ...]:
    return _jobs([each for path in paths for each in _in_file(path, files.display_name(path))])


def in_both(
    base: Tree, old_paths: Sequence[str], paths: Sequence[str]
) -> tuple[tuple[PlainJob, ...], tuple[PlainJob, ...], str | None]:
    """Returns the base's jobs, the working tree's, and any error in reading the base's."""
    in_base = [path for path in old_paths if base.holds(path) and base.find(path).exists()]
    present = [path for path in paths if path not in in_base or Path(path).exists()]
    new = {path: _in_file(path, base.name(path)) for path in present}
    jobs = _jobs([each for found in new.values() for each in found])
    try:
        old = [e for path in in_base for e in _in_file(str(base.find(path)), base.name(path))]
        old += [e for path in old_paths if not base.holds(path) for e in new.get(path, ())]
        return _jobs(old), jobs, None
    except InputError as error:
        return (), jobs, base.plain(str(error))


def _jobs(configs: Sequence[_Config]) -> tuple[PlainJob, ...]:
    """Returns all the jobs. A file from `scrape_config_files` takes the main file's `global`."""
    mains = (e for e in configs if isinstance(e[0], dict) and e[0].get("scrape_config_files"))
    main = next(mains, None)
    lent = {"global": main[0].get("global")} if main else {}
    return _merged(
        job
        # The main file is read first, so that a fault in its `global` is placed there.
        for data, origin, secret in sorted(configs, key=lambda each: each is not main)
        for job in job_format.jobs_in(
            lent | data if isinstance(data, dict) else data, origin, secret
        )
    )


def _merged(jobs: Iterable[PlainJob]) -> tuple[PlainJob, ...]:
    """Returns the jobs sorted by name. Like Prometheus, it refuses two jobs of one name."""
    by_name: dict[str, PlainJob] = {}
    for each in jobs:
        if (first := by_name.setdefault(each.job.name, each)) != each:
            raise InputError(
                f'{each.location}: the job "{each.job.name}" is also at {first.location}. '
                "Give the jobs of one Prometheus, each once."
            )
    return tuple(by_name[name] for name in sorted(by_name))


def _in_file(path: str, name: str) -> list[_Config]:
    text = files.read_text(path)
    try:
        parsed = documents.parse(text)
    except documents.DocumentError as error:
        raise InputError(f"{name}:{error.line}: {error}") from error
    configs: list[_Config] = []
    for document in parsed:
        if _is_config(document.data):
            configs.append((_data(document), Origin(name, document.line_of), None))
            continue
        for body, origin in manifests.objects_in([document], name):
            configs += _embedded(body, origin, text)
    if not configs:
        raise InputError(
            f"{name}: holds no scrape job. Give a prometheus.yml, a list of jobs, or a ConfigMap "
            "or Secret manifest that holds one of those."
        )
    return configs


def _data(document: documents.Document) -> Any:
    """Returns the data as Prometheus reads it: `regex: yes` is text, `honor_labels: yes` true."""
    return scalars.chosen(
        document, lambda path, text, value: value if _TEXT_FIELDS.isdisjoint(path) else text
    )


def _is_config(data: Any) -> bool:
    if isinstance(data, list):
        return not data or any(isinstance(each, dict) and "job_name" in each for each in data)
    return isinstance(data, dict) and ("scrape_configs" in data or "scrape_config_files" in data)


def _embedded(body: Json, origin: Origin, file: str) -> Iterator[_Config]:
    if body["kind"] not in ("ConfigMap", "Secret"):
        return
    metadata = body.get("metadata")
    name = str(metadata.get("name")) if isinstance(metadata, dict) else "?"
    secret = name if body["kind"] == "Secret" else None
    for text, at in _values(body, origin):
        if "job_name" not in text:
            continue
        start = at.locate().line or 1
        # Only in a literal block is a line of the value a line of the file.
        lines = documents.LINE_BREAK.split(file, start)
        is_block = any(map(_LITERAL_BLOCK.search, lines[start - 1 : start]))
        is_block &= not (secret and at.prefix[-2] == "data")
        try:
            parsed = documents.parse(text)
        except documents.DocumentError as error:
            why = "not valid YAML. Correct it." if secret else error
            raise InputError(
                f"{at.locate()}: line {error.line} of {at.prefix[-1]}: {why}"
            ) from None
        for each in parsed:
            if _is_config(each.data):
                yield _data(each), _inside(origin.file, start, each if is_block else None), secret


def _inside(file: str, start: int, document: documents.Document | None) -> Origin:
    def line_of(path: FieldPath) -> int:
        return start + (document.line_of(path) if document else 0)

    return Origin(file, line_of)


def _values(body: Json, origin: Origin) -> Iterator[tuple[str, Origin]]:
    plain, data = (
        found if isinstance(found := body.get(field), dict) else {}
        for field in ("stringData", "data")
    )
    yield from ((str(value), origin.inside("stringData", key)) for key, value in plain.items())
    for key in sorted(data.keys() - plain.keys()):
        text, at = str(data[key]), origin.inside("data", key)
        if body["kind"] == "Secret":
            try:
                decoded = base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                fix = "Encode it, or put it under stringData."
                raise InputError(f"{at.locate()}: {key} is not base64. {fix}") from None
            text = files.decoded(decoded, "replace")
        yield text, at
