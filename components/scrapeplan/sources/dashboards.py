"""Grafana dashboards in ConfigMaps, in GrafanaDashboard objects and in JSON files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from scrapeplan.errors import InputError
from scrapeplan.inventory.dashboards import Dashboard
from scrapeplan.inventory.resources import Json, Location, Origin
from scrapeplan.parsing import grafana
from scrapeplan.sources import files

_GROUPS = ("grafana.integreatly.org/", "integreatly.org/")
# The ways of a GrafanaDashboard to say where Grafana's operator gets the JSON.
_ELSEWHERE = ("configMapRef", "grafanaCom", "gzipConfigMapRef", "jsonnet", "jsonnetLib", "url")


def in_objects(found: Sequence[tuple[Json, Origin]]) -> tuple[Dashboard, ...]:
    maps = [
        (body, at)
        for body, at in found
        if (body["apiVersion"], body["kind"]) == ("v1", "ConfigMap")
    ]
    dashboards: list[Dashboard | None] = []
    for body, origin in maps:
        if grafana.LABEL in _field(body, "metadata", "labels"):
            dashboards += _of_config_map(body, origin, _is_json)
    for body, origin in found:
        if body["kind"] == "GrafanaDashboard" and body["apiVersion"].startswith(_GROUPS):
            dashboards += _of_object(body, origin, maps)
    return tuple(dict.fromkeys(filter(None, dashboards)))


def read(path: str, name_of: Callable[[str], str] = files.display_name) -> Iterator[Dashboard]:
    """Yields the dashboards in a file, or in the JSON files below a folder."""
    if path == files.STDIN or not Path(path).exists():
        raise InputError(f"--dashboards {path}: there is no such file or folder. Check the path.")
    for file in files.find(path):
        name = name_of(file)
        if file != path and not _is_json(file):
            continue
        try:
            found = grafana.from_text(files.read_text(file), name, Location(name))
        except InputError:
            found = Dashboard(name, Location(name), fault="it cannot be read as text")
        if found or file == path:
            yield found or Dashboard(name, Location(name), fault="it has no panels")


def _is_json(name: str) -> bool:
    return name.lower().endswith((".json", ".json.gz"))


def _of_config_map(
    body: Json, origin: Origin, is_wanted: Callable[[str], bool]
) -> Iterator[Dashboard | None]:
    for field, parse in (("data", grafana.from_text), ("binaryData", grafana.from_base64)):
        for key, value in _field(body, field).items():
            if is_wanted(str(key)):
                yield parse(value, f"{_name(body)}/{key}", origin.locate(field, key))
            elif str(key).endswith(".url"):
                yield Dashboard(
                    f"{_name(body)}/{key}", origin.locate(field, key), fault="it is a link"
                )


def _of_object(
    body: Json, origin: Origin, maps: Iterable[tuple[Json, Origin]]
) -> list[Dashboard | None]:
    spec, name = _field(body, "spec"), _name(body)
    for field, parse in (("json", grafana.from_text), ("gzipJson", grafana.from_base64)):
        if spec.get(field):
            return [parse(spec[field], name, origin.locate("spec", field))]
    wanted = _field(spec, "configMapRef") or _field(spec, "gzipConfigMapRef")
    namespace = _field(body, "metadata").get("namespace")
    for each, at in maps:
        is_beside = _field(each, "metadata").get("namespace") == namespace
        if is_beside and _name(each) == wanted.get("name"):
            return list(_of_config_map(each, at, lambda key: key == wanted.get("key")))
    field = next((each for each in _ELSEWHERE if spec.get(each)), "json")
    return [Dashboard(name, origin.locate(), fault=f"its {field} is not in the input")]


def _name(body: Json) -> str:
    return str(_field(body, "metadata").get("name", ""))


def _field(data: Any, *path: str) -> Json:
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
