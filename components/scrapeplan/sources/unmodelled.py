"""Records the objects and documents that are not modelled, and whether they may affect scrapes."""

import base64
import hashlib
import json
import re
from pathlib import PurePath
from typing import Any

from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, outlines, scrapers
from scrapeplan.inventory.index import UnmodelledDocument
from scrapeplan.inventory.resources import (
    Json,
    Origin,
    Ref,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
)

_NOT_RENDERED = "what it deploys was not rendered"
_NOT_FOLLOWED = f"{_NOT_RENDERED}. Give its folder with --gitops instead"
_NOT_BUILT = "it was not built. Give its folder with -k instead"
# The keys of both tables are patterns for `GROUP/KIND`, and the values say why the kind matters.
# Any field of a deployer may change any object.
_DEPLOYERS = {
    r"(helm|kustomize|source)\.(toolkit\.|extensions\.)?fluxcd\.io/.*": _NOT_FOLLOWED,
    r"argoproj\.io/Application(Set)?": _NOT_FOLLOWED,
    r"helm\.cattle\.io/.*|helm\.crossplane\.io/.*": _NOT_RENDERED,
    r"kustomize\.config\.k8s\.io/.*": _NOT_BUILT,
}
_CONCERNS = {
    r".*/(\w*NetworkPolicy|AuthorizationPolicy)|policy\.linkerd\.io/.*": (
        "whether it lets scrapes through is not worked out"
    ),
    r".*/\w*(Scrape|Monitoring|Monitor|Probe|ScrapeConfig)": "what it scrapes is not predicted",
    r"monitoring\.coreos\.com/Alertmanager": "its pods are not predicted",
}
# These patterns are searched for in an object's JSON.
_POD_TEMPLATE = re.compile(r'"(containers|podTemplate|podTemplateSpec|podMetadata|workloadRef)":')
_SCRAPING = re.compile(
    r'prometheus\.io/|"\w*(service|pod)_?monitors?":|"(scrape_configs|job_name)":', re.IGNORECASE
)
_JOBS = re.compile(r"\bjob_name\W?\s*:")
_VALUES = re.compile(r"(^|[-_.])values([-_.].*)?\.(ya?ml|json)$", re.IGNORECASE)
_VALUES_KEYS = re.compile(r'"(metrics|prometheus|podLabels|podAnnotations|replicaCount)":')
_COMPOSE_FILES = re.compile(r"(docker-compose([-_.].*)?|compose)\.ya?ml", re.IGNORECASE)
_RENDERERS_FILES = re.compile(r"(chart|helmfile|fleet|skaffold)\.ya?ml", re.IGNORECASE)


def of_object(body: Json, ref: Ref, origin: Origin) -> UnmodelledDocument:
    """Returns the record of an object whose kind is not one of ours."""
    group = kinds.group_of(body["apiVersion"])
    if ref.kind == "CustomResourceDefinition":
        return UnmodelledDocument(
            origin, ref.kind, ref, None, b"", outlines.of(_served(body), group)
        )
    # Charts put their version into every object's labels.
    content = _as_json({k: v for k, v in body.items() if k not in ("metadata", "status")})
    if concern := _concern_of_kind(_DEPLOYERS, group, ref.kind):
        return UnmodelledDocument(origin, ref.kind, ref, concern, _digest(content))
    concern = _concern_of_kind(_CONCERNS, group, ref.kind)
    if concern is None and _POD_TEMPLATE.search(content):
        concern = "the pods of its kind are not predicted"
    elif concern is None and _SCRAPING.search(content):
        concern = "it speaks of scraping, and its kind is not understood"
    return UnmodelledDocument(origin, ref.kind, ref, concern, b"", outlines.of(body, group))


def _concern_of_kind(concerns: dict[str, str], group: str, kind: str) -> str | None:
    """Returns the table's reason why a kind may affect scrapes, or None if it has none."""
    for pattern, concern in concerns.items():
        if re.fullmatch(pattern, f"{group}/{kind}"):
            return concern
    return None


def _served(definition: Json) -> Json:
    """Returns a CRD with only what decides which API it serves. Its schemas are very large."""
    spec = as_mapping(definition.get("spec"))
    versions = as_mappings(spec.get("versions"))
    served = {as_text(version.get("name")): True for version in versions if version.get("served")}
    kept = {field: spec.get(field) for field in ("group", "names", "scope")}
    return {"kind": definition["kind"], "spec": kept | {"versions": served or None}}


def of_server(body: Json, server: Resource, origin: Origin) -> UnmodelledDocument:
    """Returns the record of what was left out of a collector, an allocator or a VMAgent."""
    content: object = scrapers.unread(body)
    fields = some(f"spec.{field}" for field in server.body["unread"])
    concern = f"what it scrapes by {fields} is not predicted" if fields else None
    if malformed := server.body.get("malformed"):
        content, concern = body.get("spec"), f"what it selects is not known: {malformed[1]}"
    outline = outlines.of(body, kinds.group_of(body["apiVersion"]))
    digest = _digest(_as_json(content))
    return UnmodelledDocument(origin, server.ref.kind, server.ref, concern, digest, outline)


def of_values(body: Json, ref: Ref, origin: Origin) -> UnmodelledDocument:
    """Returns the record of a Secret's or a ConfigMap's values, which are all put under `data`."""
    encoded, plain = ("data", "stringData") if ref.kind == "Secret" else ("binaryData", "data")
    values = {key: _decoded(as_text(value)) for key, value in body.get(encoded, {}).items()}
    values |= {key: as_text(value) for key, value in body.get(plain, {}).items()}
    concern = None
    if any("job_name" in text and _JOBS.search(text) for text in values.values()):
        concern = "the scrape jobs in it were not read. Give its file with --scrape-config"
    elif any(map(_VALUES.search, values)):
        concern = "the chart that takes these values was not rendered"
    outline = outlines.of({"kind": ref.kind, "metadata": body["metadata"], "data": values}, "")
    digest = _digest(_as_json(values)) if concern else b""
    return UnmodelledDocument(origin, ref.kind, ref, concern, digest, outline)


def _decoded(value: str) -> str:
    """Returns the text of a value in base64. Any other, such as a SOPS cipher, stays as it is."""
    try:
        raw = base64.b64decode("".join(value.split()), validate=True)
    except ValueError:
        return value
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return value


def of_document(data: Any, origin: Origin) -> UnmodelledDocument:
    """Returns the record of a document that holds no Kubernetes object."""
    path, content = PurePath(origin.file), _as_json(data)
    is_patch = isinstance(data, list) and all(
        isinstance(step, dict) and "op" in step for step in data
    )
    concern: str | None
    if path.stem.lower() == "kustomization" or "kustomize.config.k8s.io/" in content:
        what, concern = "kustomization", _NOT_BUILT
    elif is_patch and data:
        what, concern = "patch", "it was not applied"
    elif _RENDERERS_FILES.fullmatch(path.name):
        what, concern = "document", _NOT_RENDERED
    elif _COMPOSE_FILES.fullmatch(path.name) and isinstance(data, dict) and "services" in data:
        # It deploys nothing to a cluster, though a service named prometheus reads like values.
        what, concern = "document", None
    elif _JOBS.search(content):
        what, concern = "document", "its scrape jobs were not read. Give it with --scrape-config"
    elif (
        _VALUES.search(path.name)
        or "values" in path.parts[-2:-1]
        or _SCRAPING.search(content)
        or _VALUES_KEYS.search(content)
    ):
        what, concern = (
            "values file",
            "the chart that takes these values was not rendered. Give it with --helm and --values",
        )
    else:
        what, concern = "document", None
    is_inert = not data or (isinstance(data, dict) and "panels" in data)  # Empty, or a dashboard.
    return UnmodelledDocument(origin, what, None, concern, b"" if is_inert else _digest(content))


def _as_json(data: Any) -> str:
    return json.dumps(data, sort_keys=True)


def _digest(content: str) -> bytes:
    return hashlib.sha256(content.encode()).digest()
