"""An Application's Kustomize source. Argo CD applies its options with `kustomize edit`."""

import re
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from scrapeplan.inventory.resources import Json, as_mappings, as_text
from scrapeplan.sources.rendering.argocd import helm_sources, variables
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.deployers.specs import InlinePatch, Spec
from scrapeplan.sources.rendering.kustomize import kustomize_build, staging
from scrapeplan.sources.rendering.records import BrokenError, Rendering, mapping
from scrapeplan.sources.rendering.repository import Repository

_IMAGE = re.compile(
    r"(?s)(?:(?P<old>[^=]*)=)?(?P<name>.*?)(?::(?P<newTag>[^:/@]*))?(?:@(?P<digest>.*))?"
)


class KustomizeOptions(Spec):
    name_prefix: str = ""
    name_suffix: str = ""
    namespace: str = ""
    images: tuple[str, ...] = ()
    common_labels: dict[str, str] = Field(default_factory=dict)
    force_common_labels: bool = False
    label_without_selector: bool = False
    label_include_templates: bool = False
    common_annotations: dict[str, str] = Field(default_factory=dict)
    force_common_annotations: bool = False
    common_annotations_envsubst: bool = False
    replicas: tuple[Json, ...] = ()
    patches: tuple[Json, ...] = ()
    components: tuple[str, ...] = ()
    ignore_missing_components: bool = False
    kube_version: str = ""
    api_versions: tuple[str, ...] = ()


def render(
    context: DeployerContext,
    repository: Repository,
    folder: str,
    options: KustomizeOptions,
    environment: Mapping[str, str],
) -> Rendering:
    """Builds a folder's kustomization, with the edits that an Application's options ask for."""
    file = staging.kustomization_in(repository, folder)
    if file is None:
        raise BrokenError(f"there is no kustomization.yaml in {repository.name_of(folder)}")
    kustomization = dict(repository.mapping(file))
    names = options.model_dump(by_alias=True, include={"name_prefix", "name_suffix", "namespace"})
    kustomization |= {field: value for field, value in names.items() if value}
    _add_metadata(kustomization, options, environment)
    for image in options.images:
        _set_by_name(kustomization, "images", _image(variables.expand(image, environment)))
    for replicas in options.replicas:
        count = as_text(replicas.get("count"))
        entry = {"name": replicas.get("name"), "count": int(count) if count.isdecimal() else count}
        _set_by_name(kustomization, "replicas", entry)
    for patch in options.patches:
        written = patch if patch.get("path") else InlinePatch.of(patch, "patches").written()
        _append(kustomization, "patches", written)
    for component in options.components:
        is_optional = options.ignore_missing_components
        if not is_optional or repository.is_dir(repository.join(folder, component)):
            _append(kustomization, "components", component)
    capabilities = helm_sources.own_capabilities(options.api_versions, options.kube_version)
    return kustomize_build.build(
        context.session, repository, folder, kustomization, capabilities=capabilities
    )


def _add_metadata(
    kustomization: Json, options: KustomizeOptions, environment: Mapping[str, str]
) -> None:
    """Adds the options' common labels and annotations to the kustomization, in place."""

    def expanded(pairs: dict[str, str]) -> dict[str, str]:
        return {key: variables.expand(value, environment) for key, value in pairs.items()}

    labels, annotations = expanded(options.common_labels), options.common_annotations
    if labels and options.label_without_selector:
        entry = {"pairs": labels, "includeTemplates": options.label_include_templates}
        _append(kustomization, "labels", entry)
    else:
        _add_pairs(kustomization, "commonLabels", labels, options.force_common_labels)
    if options.common_annotations_envsubst:
        annotations = expanded(annotations)
    _add_pairs(kustomization, "commonAnnotations", annotations, options.force_common_annotations)


def _add_pairs(kustomization: Json, field: str, pairs: dict[str, str], is_forced: bool) -> None:
    """Adds labels or annotations to a field. Raises for a key that it has, unless forced."""
    existing = mapping(kustomization, field)
    if not is_forced and (taken := sorted(existing.keys() & pairs.keys())):
        option = f"force{field[0].upper()}{field[1:]}"
        raise BrokenError(f"its kustomization has {taken[0]} in {field} too, and {option} is off")
    if pairs:
        kustomization[field] = existing | pairs


def _image(text: str) -> Json:
    """Returns the entry of `images` for [OLD=]NAME[:TAG][@DIGEST]."""
    match = _IMAGE.fullmatch(text)
    assert match is not None
    entry = {"name": match["old"] or match["name"], "newName": match["old"] and match["name"]}
    entry |= {field: match[field] for field in ("newTag", "digest")}
    return {field: value for field, value in entry.items() if value}


def _set_by_name(kustomization: Json, field: str, entry: Json) -> None:
    """Replaces the list's entry of the same name. A value of `*` keeps what that entry has."""
    entries = {as_text(old.get("name")): old for old in as_mappings(kustomization.get(field))}
    name = as_text(entry.get("name"))
    old = entries.get(name, {})
    entries[name] = {key: old.get(key) if value == "*" else value for key, value in entry.items()}
    kustomization[field] = list(entries.values())


def _append(kustomization: Json, field: str, entry: Any) -> None:
    entries = kustomization.get(field) or []
    if isinstance(entries, list) and entry not in entries:
        kustomization[field] = [*entries, entry]
