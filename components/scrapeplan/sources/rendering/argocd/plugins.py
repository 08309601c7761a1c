"""What a config management plugin runs. No plugin is ever run itself."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from scrapeplan.inventory.resources import Json, Ref, as_mappings, as_text, as_texts
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering.argocd import installation
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.records import Rendered, RenderError, mapping

# The name in the settings for a plugin that Argo CD finds by discovery.
UNNAMED = "default"

_KIND = "ConfigManagementPlugin"
_LEGACY_KEY = "configManagementPlugins"
# One plain `kustomize build` of the source's folder, perhaps through a shell.
_KUSTOMIZE_BUILD = re.compile(
    r"(?:(?:/usr)?(?:/bin/)?(?:ba)?sh -e?u?c )?(?:[\w/]*/)?(?:kustomize build|kubectl kustomize)"
    r"(?: (?:\./?|--enable-helm(?:=true)?|--load-restrictor[= ]\w+|--reorder[= ]\w+))*"
)


def tool_of(context: DeployerContext, plugin: Json) -> str:
    """Returns "kustomize", "helm" or "directory" for a source's `plugin`.

    Raises RenderError unless the settings say so, or every definition that could be meant only
    runs `kustomize build`.
    """
    name = as_text(plugin.get("name"))
    if tool := context.session.settings.plugins.get(name or UNNAMED):
        return tool
    definitions = context.derive(_in_config_maps) or list(_in_files(context))
    specs = [spec for names, spec in definitions if not name or name in names]
    if specs and all(map(_only_runs_kustomize, specs)):
        return "kustomize"
    raise RenderError(
        "it needs an Argo CD plugin, and none is run",
        setting=f"plugins: {{{json.dumps(name or UNNAMED)}: kustomize}}  # or helm, or directory",
    )


def _only_runs_kustomize(spec: Json) -> bool:
    generate = mapping(spec, "generate")
    words = " ".join([*as_texts(generate.get("command")), *as_texts(generate.get("args"))])
    # The lines of a script are separate commands, so only spaces are collapsed.
    command = re.sub(" +", " ", words.strip())
    return not spec.get("init") and bool(_KUSTOMIZE_BUILD.fullmatch(command))


def _in_config_maps(objects: Mapping[Ref, Rendered]) -> list[tuple[set[str], Json]]:
    """Returns the names and the spec of each plugin that a rendered ConfigMap defines."""
    config_maps = (objects[ref] for ref in objects if ref.kind == "ConfigMap")
    return [plugin for config_map in config_maps for plugin in _definitions(config_map.body)]


def _in_files(context: DeployerContext) -> Iterator[tuple[set[str], Json]]:
    """Yields the names and the spec of each plugin that the repository's files define."""
    for path in installation.configuration_files(context):
        with suppress(RenderError):
            parsed = context.repository.tracked().data(path)
            if plugins := [plugin for data in parsed for plugin in _definitions(data)]:
                if len(parsed) == 1:
                    context.repository.read(path)
                yield from plugins


def _definitions(data: Any) -> Iterator[tuple[set[str], Json]]:
    """Yields the names and the spec of each plugin in a plugin.yaml, a ConfigMap or Helm values."""
    if not isinstance(data, dict):
        return
    if data.get("kind") == _KIND:
        yield _named(mapping(data, "metadata").get("name"), mapping(data, "spec"))
        return
    for name, spec in mapping(data, "cmp", "plugins").items():
        yield _named(name, mapping(spec))
    for key, value in data.items():
        if key == _LEGACY_KEY:
            listed = (spec for document in _parsed(value) for spec in as_mappings(document))
            yield from (_named(spec.get("name"), spec) for spec in listed)
        elif isinstance(value, str) and _KIND in value:
            embedded = (document for document in _parsed(value) if isinstance(document, dict))
            yield from (plugin for document in embedded for plugin in _definitions(document))
        else:
            yield from _definitions(value)


def _named(name: object, spec: Json) -> tuple[set[str], Json]:
    """Returns the names by which an Application may refer to a plugin, and its spec."""
    return {as_text(name), f"{as_text(name)}-{as_text(spec.get('version'))}"}, spec


def _parsed(text: object) -> list[Any]:
    with suppress(documents.DocumentError):
        return [document.data for document in documents.parse(as_text(text), last_key_wins=True)]
    return []
