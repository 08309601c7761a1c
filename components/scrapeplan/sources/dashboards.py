"""Grafana dashboards in ConfigMaps, in GrafanaDashboard objects and in JSON files."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from scrapeplan.errors import InputError
from scrapeplan.inventory.dashboards import Dashboard, DashboardFile
from scrapeplan.inventory.resources import Json, Location, Origin, Ref, as_text
from scrapeplan.parsing import grafana
from scrapeplan.sources import files

_GROUPS = ("grafana.integreatly.org/", "integreatly.org/")
# The fields by which a GrafanaDashboard points to JSON that it does not hold itself.
_EXTERNAL_JSON_FIELDS = (
    "configMapRef",
    "grafanaCom",
    "gzipConfigMapRef",
    "jsonnet",
    "jsonnetLib",
    "url",
)


def in_objects(
    objects: Sequence[tuple[Json, Origin]], default_namespace: str
) -> tuple[Dashboard, ...]:
    """Returns the dashboards in ConfigMaps and in GrafanaDashboard objects."""
    config_maps = [
        (body, at)
        for body, at in objects
        if (body["apiVersion"], body["kind"]) == ("v1", "ConfigMap")
    ]
    named = [
        dashboard
        for body, origin in objects
        if body["kind"] == "GrafanaDashboard" and body["apiVersion"].startswith(_GROUPS)
        for dashboard in _of_object(body, origin, config_maps)
    ]
    keys = (_for_sidecar(body, origin, default_namespace) for body, origin in config_maps)
    return (*chain.from_iterable(keys), *filter(None, named))


def read(path: str, name_of: Callable[[str], str] = files.display_name) -> Iterator[Dashboard]:
    """Yields the dashboards in a file, or in the JSON files below a folder."""
    if path == files.STDIN or not Path(path).exists():
        raise InputError(f"--dashboards {path}: there is no such file or folder. Check the path.")
    for file in files.find(path):
        name = name_of(file)
        if file != path and not _is_json(file):
            continue
        try:
            dashboard = grafana.from_text(files.read_text(file), name, partial(Location, name))
        except InputError:
            dashboard = Dashboard(name, partial(Location, name), fault="it cannot be read as text")
        if dashboard or file == path:
            yield dashboard or Dashboard(name, partial(Location, name), fault="it has no panels")


def _is_json(name: str) -> bool:
    return name.lower().endswith((".json", ".json.gz"))


def _for_sidecar(body: Json, origin: Origin, default_namespace: str) -> Iterator[Dashboard]:
    """Yields the dashboards in a ConfigMap. Without the usual label, only those that parse."""
    namespace = as_text(_field(body, "metadata").get("namespace")) or default_namespace
    labels, annotations = (
        {key: as_text(value) for key, value in _field(body, "metadata", field).items()}
        for field in ("labels", "annotations")
    )
    folders = {key: value for key, value in annotations.items() if "{" not in value}
    for key, dashboard in _of_config_map(body, origin, _is_json):
        if grafana.LABEL in labels or not dashboard.fault:
            config_map = Ref("ConfigMap", namespace, _name(body))
            yield dashboard._replace(file=DashboardFile(config_map, key, labels, folders))


def _of_config_map(
    body: Json, origin: Origin, is_wanted: Callable[[str], bool]
) -> Iterator[tuple[str, Dashboard]]:
    """Yields each wanted key of a ConfigMap that holds a dashboard or a link, with that."""
    for field, parse in (("data", grafana.from_text), ("binaryData", grafana.from_base64)):
        for key, value in _field(body, field).items():
            name, locate = f"{_name(body)}/{key}", partial(origin.locate, field, key)
            if str(key).endswith(".url"):
                yield key, Dashboard(name, locate, fault="it is a link")
            elif is_wanted(str(key)) and (dashboard := parse(value, name, locate)):
                yield key, dashboard


def _of_object(
    body: Json, origin: Origin, config_maps: Iterable[tuple[Json, Origin]]
) -> list[Dashboard | None]:
    """Returns a GrafanaDashboard's dashboard, from its own JSON or the ConfigMap that it names."""
    spec, name = _field(body, "spec"), _name(body)
    for field, parse in (("json", grafana.from_text), ("gzipJson", grafana.from_base64)):
        if spec.get(field):
            return [parse(spec[field], name, partial(origin.locate, "spec", field))]
    reference = _field(spec, "configMapRef") or _field(spec, "gzipConfigMapRef")
    namespace = _field(body, "metadata").get("namespace")
    for config_map, map_origin in config_maps:
        is_same_namespace = _field(config_map, "metadata").get("namespace") == namespace
        if is_same_namespace and _name(config_map) == reference.get("name"):
            found = _of_config_map(config_map, map_origin, lambda key: key == reference.get("key"))
            return [dashboard for _, dashboard in found]
    field = next((key for key in _EXTERNAL_JSON_FIELDS if spec.get(key)), "json")
    return [Dashboard(name, origin.locate, fault=f"its {field} is not in the input")]


def _name(body: Json) -> str:
    return str(_field(body, "metadata").get("name", ""))


def _field(data: Any, *path: str) -> Json:
    """Returns the mapping at a path of keys, or an empty one."""
    for key in path:
        data = data.get(key) if isinstance(data, dict) else None
    return data if isinstance(data, dict) else {}
