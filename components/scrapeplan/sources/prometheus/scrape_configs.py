"""Finding plain jobs: in a prometheus.yml, a bare list, or a ConfigMap or Secret manifest."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from scrapeplan.errors import InputError
from scrapeplan.inventory.resources import FieldPath, Json, Origin, as_mapping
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


class _Config(NamedTuple):
    # A whole configuration, or a list of jobs.
    data: Any
    origin: Origin
    # The name of the Secret that holds it, if any.
    secret: str | None


def joined(root: Path, paths: Iterable[str]) -> list[str]:
    """Returns the paths joined to the root."""
    return [os.path.normpath(root / path) for path in paths]


def read(paths: Iterable[str]) -> tuple[PlainJob, ...]:
    """Returns the scrape jobs in these files, sorted by name."""
    return _jobs([config for path in paths for config in _in_file(path, files.display_name(path))])


def read_both_sides(
    base: Tree, old_paths: Sequence[str], paths: Sequence[str]
) -> tuple[tuple[PlainJob, ...], tuple[PlainJob, ...], str | None]:
    """Returns the base's jobs, the working tree's, and any error in reading the base's."""
    in_base = [path for path in old_paths if base.holds(path) and base.find(path).exists()]
    present = [path for path in paths if path not in in_base or Path(path).exists()]
    new = {path: _in_file(path, base.name(path)) for path in present}
    jobs = _jobs([config for configs in new.values() for config in configs])
    try:
        old = [
            config for path in in_base for config in _in_file(str(base.find(path)), base.name(path))
        ]
        old += [
            config for path in old_paths if not base.holds(path) for config in new.get(path, ())
        ]
        return _jobs(old), jobs, None
    except InputError as error:
        return (), jobs, base.plain(str(error))


def _jobs(configs: Sequence[_Config]) -> tuple[PlainJob, ...]:
    """Returns all the jobs. A file from `scrape_config_files` takes the main file's `global`."""
    whole = (config for config in configs if isinstance(config.data, dict))
    main = next((config for config in whole if config.data.get("scrape_config_files")), None)
    inherited = {"global": main.data.get("global")} if main else {}
    return _merged(
        job
        # The main file is read first, so that a fault in its `global` is placed there.
        for data, origin, secret in sorted(configs, key=lambda config: config is not main)
        for job in job_format.jobs_in(
            inherited | data if isinstance(data, dict) else data, origin, secret
        )
    )


def _merged(jobs: Iterable[PlainJob]) -> tuple[PlainJob, ...]:
    """Returns the jobs sorted by name. Like Prometheus, it refuses two jobs of one name."""
    by_name: dict[str, PlainJob] = {}
    for plain in jobs:
        if (first := by_name.setdefault(plain.job.name, plain)) != plain:
            raise InputError(
                f'{plain.location}: the job "{plain.job.name}" is also at {first.location}. '
                "Give the jobs of one Prometheus, each once."
            )
    return tuple(by_name[name] for name in sorted(by_name))


def _in_file(path: str, name: str) -> list[_Config]:
    """Returns the configurations in a file, bare or embedded. Raises InputError if it has none."""
    text = files.read_text(path)
    try:
        parsed = documents.parse(text)
    except documents.DocumentError as error:
        raise InputError(f"{name}:{error.line}: {error}") from error
    configs: list[_Config] = []
    for document in parsed:
        if _is_config(document.data):
            configs.append(_Config(_data(document), Origin(name, document.line_of), None))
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
    """Returns whether the data is a Prometheus configuration or a list of jobs."""
    if isinstance(data, list):
        return not data or any(isinstance(item, dict) and "job_name" in item for item in data)
    return isinstance(data, dict) and ("scrape_configs" in data or "scrape_config_files" in data)


def _embedded(body: Json, origin: Origin, file: str) -> Iterator[_Config]:
    """Yields the configurations in a ConfigMap's or Secret's values. `file` is the file's text."""
    if body["kind"] not in ("ConfigMap", "Secret"):
        return
    metadata = body.get("metadata")
    name = str(metadata.get("name")) if isinstance(metadata, dict) else "?"
    secret = name if body["kind"] == "Secret" else None
    for text, at in _decoded_values(body, origin):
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
        for document in parsed:
            if _is_config(document.data):
                place = _embedded_origin(origin.file, start, document if is_block else None)
                yield _Config(_data(document), place, secret)


def _embedded_origin(file: str, start: int, document: documents.Document | None) -> Origin:
    """Locates fields in a value that starts at line `start`. With no document, all are there."""

    def line_of(path: FieldPath) -> int:
        return start + (document.line_of(path) if document else 0)

    return Origin(file, line_of)


def _decoded_values(body: Json, origin: Origin) -> Iterator[tuple[str, Origin]]:
    """Yields the text and origin of each value of a ConfigMap or Secret."""
    plain, data = as_mapping(body.get("stringData")), as_mapping(body.get("data"))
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
