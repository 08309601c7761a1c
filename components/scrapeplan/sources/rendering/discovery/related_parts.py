"""Widens a review's scope from the parts that a change touches to those that they interact with.

1. A part whose inputs differ is rendered, with the parts that may give what it looks up.
2. If no object differs, or only images and resource requests do, that is all.
3. If the objects that differ act only within their namespaces, each part is rendered that may
   have an object there, or an object that acts across namespaces.
4. Otherwise the whole environment is rendered.

What a skipped part may have is told from the words in its files. A word too many costs only time.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json, Ref, dotted
from scrapeplan.settings import Source
from scrapeplan.sources.rendering import outputs, scope
from scrapeplan.sources.rendering.deployers import gitops
from scrapeplan.sources.rendering.records import (
    Rendered,
    RenderError,
    changed_paths,
    in_namespace,
    mapping,
)
from scrapeplan.sources.rendering.repository import objects_of
from scrapeplan.sources.rendering.scope import Part, PartKey
from scrapeplan.sources.rendering.session import Session, in_parallel
from scrapeplan.sources.trees import Tree

# With fewer skipped parts than this, all are rendered. That is quick, and lets the report list
# findings that the base has too.
FEWEST_SKIPPED = 10

# The kinds that act only within their own namespace, unless `_scrapes_across_namespaces` says
# otherwise.
_LOCAL_KINDS = {
    *kinds.BUILT_IN_WORKLOADS,
    *("Service", "ServiceMonitor", "PodMonitor", "NetworkPolicy", "Ingress", "HTTPRoute"),
    *("ConfigMap", "Secret", "ExternalSecret", "Certificate", "PersistentVolumeClaim"),
    *("ServiceAccount", "Role", "RoleBinding", "HorizontalPodAutoscaler", "PodDisruptionBudget"),
    *("HelmRepository", "OCIRepository", "HelmChart"),
}
_HUB_KINDS = {
    *(*kinds.SERVERS, *kinds.OTHER_SCRAPERS, "Alertmanager", "ThanosRuler"),
    *("Monitor", "Probe", "ScrapeConfig"),
}
_HUB_PROGRAMS = (
    r"prometheus-operator|prom(etheus)?/(prometheus|alertmanager|blackbox)|thanos|istiod"
    r"|grafana/|vmagent|opentelemetry-collector|job_name|k8s-sidecar|prometheus-adapter|seriesQuery"
)
_IMAGE_OR_RESOURCES = re.compile(r".*[cC]ontainers\[\d+\]\.(image$|resources\b)")

_LOCAL_GROUPS = (
    r"monitoring\.coreos\.com|(gateway\.)?networking\.k8s\.io|rbac\.authorization\.k8s\.io"
    r"|kustomize\.config\.k8s\.io|external-secrets\.io|cert-manager\.io|source\.toolkit\.fluxcd\.io"
)
_TEMPLATED = r"[^\n]*?(\$\{|\{\{(?!-? *\$?\.Release\.Namespace *(\| *quote *)?-?\}\}))"
# Signs that a part has objects which act beyond their namespace, or lie in one that we cannot tell.
_SIGNS_OF_REACH = (
    rf"""apiVersion["']? *: *["']?(?!({_LOCAL_GROUPS})/)([\w-]+\.[\w.-]+|scrapeplan)/""",
    r"""kind["']? *: *["']?(\{\{|\$\{|Prometheus|Alertmanager|Thanos|Probe|ScrapeConfig|Cluster)""",
    # A Gateway's proxies may run in its controller's namespace.
    r"gatewayClassName|GatewayClass",
    # YAML has many ways to write true, and a patch or a Helm parameter names the field by a path.
    r"""any(?<![\w-]any)["']? *:(?! *false\b)""",
    r"namespaceSelector[./]any",
    rf"""namespace(Selector)?["']? *:{_TEMPLATED}""",
    rf"matchNames: *(\r?\n *-[^\n]*)*?(\r?\n *(-|(?=\{{)))?{_TEMPLATED}",
    _HUB_PROGRAMS,
    # Dashboards and other readers of series.
    r'grafana_dashboard|"panels"',
    r"""type["']? *: *["']?(External|Object)\b""",
)
_ASKS_FOR_GROUP = re.compile(rb'(?i)apiVersions\.has[^\n]*?"([\w-]+\.[\w.-]+)/')
_WRITTEN_AS = {
    "ConfigMap": "ConfigMap|configMapGenerator",
    "Secret": r"\bSecret\b|secretGenerator",
    **dict.fromkeys(("HelmRepository", "OCIRepository", "HelmChart"), r"source\.toolkit"),
    # A part that has one of these is never skipped.
    **dict.fromkeys(("GitRepository", "ExternalArtifact", "Bucket"), "(?!)"),
}


@dataclass
class EnvironmentSide:
    """What is known so far of one environment in one tree."""

    # Several parts may give one object.
    bodies: dict[Ref, list[Json]] = field(default_factory=lambda: defaultdict(list))
    skipped: dict[PartKey, Part] = field(default_factory=dict)
    # The objects that a Flux or Argo CD object looked for, and did not find.
    missing: set[Ref] = field(default_factory=set)

    @classmethod
    def of(
        cls, session: Session, sources: Sequence[Source], root: Path, tree: Tree
    ) -> "EnvironmentSide":
        side = cls()
        for source in sources:
            if source.is_rendered:
                output = outputs.of(session, source, root, tree)
                objects: Iterable[Rendered] = output.rendering.objects
                side.skipped |= {part.key: part for part in output.skipped}
                side.missing |= output.missing
            else:
                objects = _plain_objects(session, source, root, tree)
            for obj in objects:
                # Deployers are left out: an edit to one shows in the objects that it deploys.
                if not gitops.is_deployer(obj):
                    side.bodies[obj.ref].append(obj.body)
        return side


def _plain_objects(session: Session, source: Source, root: Path, tree: Tree) -> Iterator[Rendered]:
    """Yields the objects of a file or folder that was found as an entry point."""
    repository, path = outputs.repository_at(session, root, tree)[0], source.target
    for file in repository.walk(path) if repository.is_dir(path) else [path]:
        # The comparison reads the same files, and reports one that is broken.
        with suppress(RenderError):
            bodies = objects_of(repository.data(file)) if repository.has_objects(file) else ()
            yield from (Rendered(in_namespace(body, source.default_namespace)) for body in bodies)


def widen(session: Session, base: EnvironmentSide, head: EnvironmentSide) -> bool:
    """Adds to the scope the next parts that an environment's review needs. False if none."""
    current = scope.of(session)
    skipped = base.skipped | head.skipped
    is_whole = current.renders_whole_environments or len(skipped) < FEWEST_SKIPPED
    needed = set(skipped) if is_whole else _touched(base, head)
    needed = needed or _providers(base.missing | head.missing, skipped.values())
    needed = needed or _neighbours(base, head)
    current.wanted |= needed
    return bool(needed)


def _touched(base: EnvironmentSide, head: EnvironmentSide) -> set[PartKey]:
    """Returns the parts whose inputs differ, and those with a CRD that their charts ask about."""
    old, new = (
        {key: part.fingerprint for key, part in side.skipped.items()} for side in (base, head)
    )
    touched = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    parts = [part for side in (base, head) for key, part in side.skipped.items() if key in touched]
    files = (text for part in in_parallel(_fetched, parts) for text in scope.texts(part))
    groups = {group.decode() for text in set(files) for group in _ASKS_FOR_GROUP.findall(text)}
    # The operator's API is always claimed, and those of Kubernetes make no target.
    groups = {group for group in groups if not group.endswith(("coreos.com", ".k8s.io"))}
    if not groups:
        return touched
    return touched | {
        part.key
        for part in in_parallel(_fetched, head.skipped.values())
        if _is_opaque(part)
        or (part.mentions("CustomResourceDefinition") and part.mentions(_any_word(groups)))
    }


def _providers(missing: set[Ref], parts: Iterable[Part]) -> set[PartKey]:
    """Returns the parts that may give one of the objects, such as a ConfigMap with values."""
    places = {(ref.kind, ref.namespace) for ref in missing}
    return {
        part.key
        for part in parts
        for kind, namespace in places
        if (
            part.mentions(_WRITTEN_AS.get(kind, kind)) or (kind == "ConfigMap" and _is_opaque(part))
        )
        and _may_be_in(part, _any_word([namespace]), namespace == "default")
    }


def _neighbours(base: EnvironmentSide, head: EnvironmentSide) -> set[PartKey]:
    """Returns the skipped parts that may interact with the changed objects in scraping."""
    changed = {
        ref
        for ref in base.bodies.keys() | head.bodies.keys()
        if _differs(ref, base.bodies.get(ref, []), head.bodies.get(ref, []))
    }
    if not changed:
        # A new image can lose a target only to a relabeling that reads the image's name.
        parts = head.skipped.values() if base.bodies != head.bodies else ()
        return {part.key for part in parts if part.mentions("pod_container_image")}
    hubs = [
        (ref, body)
        for side in (base, head)
        for ref, bodies in side.bodies.items()
        for body in bodies
        if _scrapes_across_namespaces(ref, body)
    ]
    namespaces, hub_namespaces = (
        {ref.namespace for ref in changed},
        {ref.namespace for ref, _ in hubs},
    )
    # A Probe, for one, names the namespace of its prober.
    callers = json.dumps([body for ref, body in hubs if ref.kind in ("Probe", "ScrapeConfig")])
    is_local = all(ref.kind in _LOCAL_KINDS for ref in changed)
    if not is_local or namespaces & hub_namespaces or re.search(_any_word(namespaces), callers):
        return set(head.skipped)
    namespaces |= hub_namespaces
    names = _any_word(namespaces)
    return {
        part.key
        for part in in_parallel(_fetched, head.skipped.values())
        if _is_opaque(part)
        or any(map(part.mentions, _SIGNS_OF_REACH))
        or _may_be_in(part, names, "default" in namespaces)
    }


def _differs(ref: Ref, old: list[Json], new: list[Json]) -> bool:
    """Returns whether an object differs in more than a plain workload's image or resources."""
    if old == new:
        return False
    if ref.kind not in kinds.BUILT_IN_WORKLOADS or any(
        _scrapes_across_namespaces(ref, body) for body in old + new
    ):
        return True
    return not all(_IMAGE_OR_RESOURCES.match(dotted(path)) for path in changed_paths(old, new))


def _scrapes_across_namespaces(ref: Ref, body: Json) -> bool:
    """Returns whether an object scrapes, or helps to scrape, targets in other namespaces."""
    if ref.kind in ("ServiceMonitor", "PodMonitor"):
        selector = mapping(body, "spec", "namespaceSelector")
        is_own_namespace = selector.get("matchNames") in (None, [ref.namespace])
        return bool(selector.get("any")) or not is_own_namespace
    if ref.kind in (*kinds.BUILT_IN_WORKLOADS, "ConfigMap"):
        return bool(re.search(_HUB_PROGRAMS, json.dumps(body)))
    return ref.kind in _HUB_KINDS


def _may_be_in(part: Part, namespace_pattern: str, is_default: bool) -> bool:
    """Whether a part may have objects in a namespace that matches the pattern.

    An object that names no namespace goes to the default one, so any part may be in that.
    """
    return is_default or part.mentions(namespace_pattern)


def _is_opaque(part: Part) -> bool:
    """Returns whether a part may give objects from files that its dry run has not seen."""
    return part.dry_run.lacks_chart or part.has_releases


def _fetched(part: Part) -> Part:
    """Returns the part with its remote charts and bases among its inputs, if they can be had."""
    if part.dry_run.lacks_chart:
        with suppress(RenderError):
            return replace(part, dry_run=part.fetch())
    return part


def _any_word(words: Iterable[str]) -> str:
    """Returns a regular expression that matches any of the words, whole."""
    return rf"(?<![\w-])({'|'.join(map(re.escape, sorted(words)))})(?![\w-])"
