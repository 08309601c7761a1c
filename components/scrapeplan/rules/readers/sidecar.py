"""Which dashboards in ConfigMaps reach Grafana through its sidecar.

It follows kiwigrid/k8s-sidecar 2.9: src/sidecar.py and src/resources.py.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from scrapeplan.inventory import kinds
from scrapeplan.inventory.dashboards import Dashboard, DashboardFile
from scrapeplan.inventory.dotted_fields import text_at
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import names, volumes, workloads
from scrapeplan.inventory.resources import Json, Location, Ref, Resource, as_mappings, as_text, dig
from scrapeplan.parsing import grafana

_VARIABLES = (
    *("LABEL", "LABEL_VALUE", "NAMESPACE", "RESOURCE", "RESOURCE_NAME"),
    *("FOLDER", "FOLDER_ANNOTATION", "UNIQUE_FILENAMES"),
)
# Any other value is a variable, or a label selector in place of a label.
_PLAIN_VALUE = re.compile(rf"(?!.*({names.UNKNOWN}|redacted-))[\w./,-]*")

_DashboardInFile = tuple[Dashboard, DashboardFile]


class _Sidecar(NamedTuple):
    workload: Ref
    # None if some come from elsewhere. Such a sidecar is taken to load every dashboard.
    variables: Mapping[str, str] | None
    locate: Callable[[], Location]


class Obstacle(NamedTuple):
    """Why Grafana does not get some dashboards. `reason` is a clause, and `fix` a sentence."""

    reason: str
    fix: str


class Unloaded(NamedTuple):
    """Dashboards in ConfigMaps that the same obstacle keeps from Grafana."""

    obstacle: Obstacle
    dashboards: Sequence[Dashboard]
    config_map: Ref
    location: Location


class Grafana:
    """The dashboards of an inventory, and which of them Grafana gets."""

    def __init__(self, inventory: Inventory) -> None:
        self._inventory = inventory
        # Of two definitions of one ConfigMap, the later wins.
        self._files = {
            board.file[:2]: (board, board.file) for board in inventory.dashboards if board.file
        }
        base = inventory.base
        self._base = Grafana(base) if base and (self._files or base.dashboards) else None

    @cached_property
    def loaded(self) -> list[Dashboard]:
        """The dashboards that a sidecar or the Grafana operator selects, or that were given."""
        others = [board for board in self._inventory.dashboards if not board.file]
        files = self._files.values()
        return [*others, *(board for board, file in files if not self._obstacle(file))]

    def has(self, dashboard: Dashboard) -> bool:
        """Returns whether Grafana gets this dashboard, or a copy of it."""
        return dashboard.identity in self._loaded_identities

    def unloaded(self) -> list[Unloaded]:
        """Returns the dashboards that Grafana does not get, by obstacle."""
        groups = defaultdict[tuple[Obstacle, bool], list[_DashboardInFile]](list)
        for obstacle, board, file in (
            *self._unselected(),
            *self._overwritten(),
            *self._no_longer_json(),
        ):
            # What a change loses is kept apart, so that it does not hide in an older finding.
            is_old = bool(self._base and board.identity in self._base._unloaded_identities)
            groups[obstacle, is_old].append((board, file))
        return [
            Unloaded(
                obstacle, [board for board, _ in group], *self._where_to_correct(group, is_old)
            )
            for (obstacle, is_old), group in groups.items()
        ]

    @cached_property
    def _unloaded_identities(self) -> set[tuple[str, str]]:
        return {board.identity for group in self.unloaded() for board in group.dashboards}

    @cached_property
    def _loaded_identities(self) -> set[tuple[str, str]]:
        return {board.identity for board in self.loaded}

    def _unselected(self) -> Iterator[tuple[Obstacle, Dashboard, DashboardFile]]:
        """Yields each dashboard that no sidecar selects, and that reaches Grafana no other way."""
        for board, file in self._files.values():
            is_expected = self._sidecars or (self._base and self._base.has(board))
            obstacle = self._obstacle(file) if is_expected and not board.fault else None
            if obstacle and not self.has(board) and file.config_map not in self._mounted:
                yield obstacle, board, file

    def _overwritten(self) -> Iterator[tuple[Obstacle, Dashboard, DashboardFile]]:
        """Yields the different dashboards that one sidecar writes to the same file."""
        by_path = defaultdict[tuple[Ref, str], dict[object, _DashboardInFile]](dict)
        for workload, variables, _ in self._sidecars:
            if variables is None or variables.get("UNIQUE_FILENAMES", "").lower() == "true":
                continue
            annotation = variables.get("FOLDER_ANNOTATION", "k8s-sidecar-target-directory")
            for board, file in self._files.values():
                if not _why_not_selected(file, variables):
                    folder = file.annotations.get(annotation, "")
                    name = file.key.removesuffix(".url")
                    path = posixpath.normpath(posixpath.join(variables["FOLDER"], folder, name))
                    by_path[workload, path][board.title, board.panels] = board, file
        for (workload, path), rivals in by_path.items():
            obstacle = Obstacle(
                f"the sidecar of {workload} writes {len(rivals)} dashboards to the one file "
                f'"{posixpath.basename(path)}", where the last overwrites the others',
                "Rename a key, or set UNIQUE_FILENAMES=true in the sidecar.",
            )
            yield from ((obstacle, *rival) for rival in rivals.values() if len(rivals) > 1)

    def _no_longer_json(self) -> Iterator[tuple[Obstacle, Dashboard, DashboardFile]]:
        """Yields each dashboard of the base whose JSON is now invalid, or lost its `.json`."""
        old_boards = self._base.loaded if self._base else ()
        for old in (board for board in old_boards if board.panels):
            config_map = self._inventory.get(old.file.config_map) if old.file else None
            if not (old.file and config_map) or self.has(old):
                continue
            board, file = self._files.get(old.file[:2], (None, old.file))
            if board and board.fault == grafana.NOT_JSON:
                obstacle = Obstacle(
                    f'its key "{file.key}" no longer holds JSON', "Correct the JSON."
                )
                yield obstacle, old._replace(locate=board.locate, fault=board.fault), file
            keys, stem = config_map.body["data"], file.key.removesuffix(".json")
            for key in () if file.key in keys else keys:
                if key in (stem, f"{stem}.yaml", f"{stem}.yml"):
                    reason = (
                        f'Grafana reads only files that end in .json, and its key is now "{key}"'
                    )
                    moved = old._replace(locate=partial(config_map.locate, "data", key))
                    yield Obstacle(reason, "Rename the key."), moved, file._replace(key=key)

    def _obstacle(self, file: DashboardFile) -> Obstacle | None:
        """Returns why no sidecar selects the ConfigMap. With none in the input, the label tells."""
        if not self._sidecars and self._base and self._base._sidecars:
            return Obstacle("Grafana has no sidecar for dashboards any more", "Add it again.")
        assumed = [{"LABEL": grafana.LABEL, "NAMESPACE": "ALL"}]
        settings = [sidecar.variables for sidecar in self._sidecars] or assumed
        obstacles = [_why_not_selected(file, known) if known else None for known in settings]
        return obstacles[0] if all(obstacles) else None

    def _where_to_correct(
        self, group: Sequence[_DashboardInFile], is_old: bool
    ) -> tuple[Ref, Location]:
        """Returns a ConfigMap of the group and the line to correct, which may be the sidecar's."""
        board, file = group[0]
        if is_old or not self._base:
            return file.config_map, board.locate()
        old_files = [old for _, old in self._base._files.values()]
        for board, edited in group:
            if board.fault or edited not in old_files:
                return edited.config_map, board.locate()
        sidecars = self._sidecars or self._base._sidecars
        return file.config_map, sidecars[0].locate() if sidecars else board.locate()

    @cached_property
    def _sidecars(self) -> list[_Sidecar]:
        candidates = self._inventory.of_kind("DaemonSet", "Deployment", "StatefulSet")
        return [sidecar for workload in candidates for sidecar in _sidecars_in(workload)]

    @cached_property
    def _mounted(self) -> set[Ref]:
        everything = self._inventory.of_kind(*kinds.WORKLOADS)
        return {ref for workload in everything for ref in volumes.config_maps(workload)}


def _sidecars_in(workload: Resource) -> Iterator[_Sidecar]:
    """Yields the containers that copy dashboards. Others like them copy data sources or rules."""
    for field in ("containers", "initContainers"):
        for i, container in enumerate(dig(workloads.template(workload), "spec").get(field, ())):
            variables = _variables(container, workload.ref.namespace)
            label, folder = variables.get("LABEL"), variables.get("FOLDER")
            if label and folder and "dashboard" in f"{container.get('name')} {label} {folder}":
                is_plain = all(map(_PLAIN_VALUE.fullmatch, variables.values()))
                is_known = is_plain and not variables.get("RESOURCE_NAME")
                locate = partial(workload.locate, "spec", "template", "spec", field, i, "env")
                yield _Sidecar(workload.ref, variables if is_known else None, locate)


def _variables(container: Json, namespace: str) -> dict[str, str]:
    """Returns the sidecar's settings in a container's `env`. NAMESPACE defaults to the pod's."""
    variables = {"NAMESPACE": namespace}
    for variable in as_mappings(container.get("env")):
        if (name := as_text(variable.get("name"))) not in _VARIABLES:
            continue
        variables[name] = as_text(variable.get("value"))
        if source := variable.get("valueFrom"):
            is_namespace = text_at(source, "fieldRef.fieldPath") == "metadata.namespace"
            variables[name] = namespace if is_namespace else names.UNKNOWN
    return variables


def _why_not_selected(file: DashboardFile, variables: Mapping[str, str]) -> Obstacle | None:
    """Returns why a sidecar with these settings passes over the ConfigMap, or None."""
    label, value = variables["LABEL"], variables.get("LABEL_VALUE")
    if label not in file.labels or (value and file.labels[label] != value):
        wanted = f"{label}={value}" if value else label
        reason = f"the ConfigMap lacks the label {wanted}, which Grafana's sidecar looks for"
        return Obstacle(reason, "Add the label, or change LABEL and LABEL_VALUE in the sidecar.")
    namespaces = variables["NAMESPACE"]
    if {"ALL", file.config_map.namespace}.isdisjoint(namespaces.split(",")):
        reason = f"Grafana's sidecar looks only in the namespace {namespaces}"
        return Obstacle(
            reason, "Move the ConfigMap, or add its namespace to the sidecar's NAMESPACE."
        )
    if variables.get("RESOURCE") == "secret":
        return Obstacle("Grafana's sidecar reads only Secrets", "Set RESOURCE=both in the sidecar.")
    return None
