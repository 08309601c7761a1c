"""The clusters that Argo CD knows: from their Secrets, from the settings, or else stand-ins."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from scrapeplan.inventory.kubernetes import selectors
from scrapeplan.inventory.resources import Json, Ref, as_text
from scrapeplan.repository_settings import FILE_NAME
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.argocd import installation
from scrapeplan.sources.rendering.argocd.selectors import label_selector
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.kustomize import staging
from scrapeplan.sources.rendering.records import BrokenError, Rendered, mapping
from scrapeplan.sources.rendering.repository import parent

IN_CLUSTER = "in-cluster"
_OWN_SERVER = "https://kubernetes.default.svc"
_SECRET_TYPE = "argocd.argoproj.io/secret-type"
# This annotation holds a copy of the whole Secret, with its credentials.
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
# For each kind that is or makes a Secret: the path to that Secret's metadata and data.
_SECRET_AT = {
    "Secret": (),
    "SealedSecret": ("spec", "template"),
    "ExternalSecret": ("spec", "target", "template"),
}


@dataclass(frozen=True, slots=True)
class ArgoCluster:
    name: str
    # The URL of its API server. Where that is not known, the name takes its place.
    server: str
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    project: str = ""
    # The files that define it.
    files: tuple[str, ...] = field(default=(), compare=False)


OWN_CLUSTER = ArgoCluster(IN_CLUSTER, _OWN_SERVER)


def is_own(name_or_server: str) -> bool:
    """Returns whether a destination is the cluster that Argo CD runs in."""
    return name_or_server.rstrip("/") in ("", IN_CLUSTER, _OWN_SERVER, f"{_OWN_SERVER}:443")


def known(context: DeployerContext) -> list[ArgoCluster]:
    """Returns the clusters of the repository's Secrets and of its settings, which win by name."""
    namespaces = (installation.of(context).namespace, "")

    def from_secrets(objects: Mapping[Ref, Rendered]) -> list[ArgoCluster]:
        resources = [objects[ref] for ref in objects if ref.kind in _SECRET_AT]
        resources = list(filter(_is_cluster_secret, resources)) or _loose_secrets(context)
        return [_of_secret(secret) for secret in resources if secret.ref.namespace in namespaces]

    by_name = {cluster.name: cluster for cluster in context.derive(from_secrets)}
    for listed in context.session.settings.clusters:
        server = listed.server or (_OWN_SERVER if listed.name == IN_CLUSTER else listed.name)
        labels = {_SECRET_TYPE: "cluster"} | listed.labels
        by_name[listed.name] = ArgoCluster(
            listed.name, server, labels, listed.annotations, files=(FILE_NAME,)
        )
    return [by_name[name] for name in sorted(by_name)]


def select(clusters: list[ArgoCluster], selector: Json) -> list[ArgoCluster]:
    """Returns the clusters that a selector picks. An empty one also picks Argo CD's own."""
    picked = [cluster for cluster in clusters if selectors.matches(selector, cluster.labels)]
    if selectors.requirements(selector) or any(is_own(cluster.server) for cluster in clusters):
        return picked
    return [*picked, OWN_CLUSTER]


def stand_ins(context: DeployerContext, selector: Json) -> list[ArgoCluster]:
    """Returns what a selector picks when no cluster is known.

    One stand-in, Argo CD's own cluster, meets the selectors of all ApplicationSets. Selectors that
    exclude each other, such as env=prod and env=staging, get one each: in a shared cluster, the
    objects of one would hide those of the other.
    """
    groups = context.derive(_compatible_selectors)
    wanted = selectors.requirements(selector)
    labels = [selectors.equalities({"matchExpressions": group}) for group in groups]
    picked = [i for i, group in enumerate(groups) if all(rule in group for rule in wanted)]
    if len(groups) == 1:
        return [ArgoCluster(IN_CLUSTER, _OWN_SERVER, labels[0])] if picked else []
    result = [] if wanted else [OWN_CLUSTER]
    for i in picked:
        own = [value for key, value in labels[i].items() if _differs(labels, key)]
        is_unique = own and labels.count(labels[i]) == 1
        name = "-".join(["stand-in", *(own if is_unique else [str(i + 1)])])
        result.append(ArgoCluster(name, name, labels[i]))
    return result


def _differs(label_sets: list[dict[str, str]], key: str) -> bool:
    """Whether a label has different values among the sets that have it."""
    return len({labels.get(key) for labels in label_sets} - {None}) > 1


def _compatible_selectors(objects: Mapping[Ref, Rendered]) -> list[list[Json]]:
    """Returns the requirements of all `clusters` generators, in groups that a cluster can meet."""
    application_sets = (objects[ref] for ref in objects if ref.kind == "ApplicationSet")
    texts = {
        json.dumps(selector, sort_keys=True)
        for application_set in application_sets
        for selector in _cluster_selectors(mapping(application_set.body, "spec").get("generators"))
    }
    return _grouped(tuple(sorted(texts)))


@lru_cache(maxsize=64)
def _grouped(selector_texts: tuple[str, ...]) -> list[list[Json]]:
    """Groups selectors, given as JSON. Every ApplicationSet of a cluster asks for the same."""
    requirements = []
    for text in selector_texts:
        # Rendering its ApplicationSet reports a selector of the wrong type.
        with suppress(BrokenError):
            if "{{" not in text:
                requirements.append(selectors.requirements(label_selector(json.loads(text))))
    groups: list[list[Json]] = [[]]
    # The second pass adds the earlier selectors to the groups that a later one has started.
    for rules in 2 * requirements:
        fitting = [group for group in groups if _can_be_met([*group, *rules])]
        for group in fitting:
            group += (rule for rule in rules if rule not in group)
        if not fitting and _can_be_met(rules):
            groups.append(list(rules))
    return groups


def _cluster_selectors(generators: Any) -> Iterator[Json]:
    """Yields the selector of each `clusters` generator, also within a matrix or a merge."""
    if not isinstance(generators, list):
        return
    for generator in generators:
        for nested in ("matrix", "merge"):
            yield from _cluster_selectors(mapping(generator, nested).get("generators"))
        yield mapping(generator, "clusters", "selector")


def _can_be_met(requirements: list[Json]) -> bool:
    """Whether some set of labels satisfies all of a selector's requirements."""
    for key in {rule["key"] for rule in requirements}:
        rules = [rule for rule in requirements if rule["key"] == key]
        values = ["any other value", *(value for rule in rules for value in rule["values"])]
        candidates = [{}, *({key: value} for value in values)]
        if not any(selectors.matches({"matchExpressions": rules}, labels) for labels in candidates):
            return False
    return True


def _loose_secrets(context: DeployerContext) -> list[Rendered]:
    """Returns the cluster Secrets of plain files, which someone applies by hand.

    A file beside a kustomization is left out: an overlay may change it, or not list it at all.
    """
    return [
        resource
        for resource in installation.objects_in_files(context, _is_cluster_secret)
        if not staging.kustomization_in(context.repository, parent(resource.file or "."))
    ]


def _is_cluster_secret(resource: Rendered) -> bool:
    path = _SECRET_AT.get(resource.ref.kind)
    labels = {} if path is None else mapping(resource.body, *path, "metadata", "labels")
    return labels.get(_SECRET_TYPE) == "cluster"


def _of_secret(resource: Rendered) -> ArgoCluster:
    """Reads the keys `name`, `server` and `project`, and never `config` with the credentials."""
    secret = mapping(resource.body, *_SECRET_AT[resource.ref.kind])

    def entry(key: str) -> str:
        only_key = {
            section: {key: mapping(secret, section)[key]}
            for section in ("data", "stringData")
            if key in mapping(secret, section)
        }
        text = secrets.entries(secret | {"data": {}, "stringData": {}} | only_key).get(key, "")
        return "" if secrets.ENCRYPTED in text or "{{" in text else text.strip()

    def metadata(section: str) -> dict[str, str]:
        items = mapping(secret, "metadata", section).items()
        return {key: as_text(value) for key, value in items if key != _LAST_APPLIED}

    name = entry("name") or resource.ref.name
    scheme, slashes, address = entry("server").rpartition("://")
    server = f"{scheme}{slashes}{address.rpartition('@')[2]}" or name
    files = tuple(resource.files())
    return ArgoCluster(
        name, server, metadata("labels"), metadata("annotations"), entry("project"), files
    )
