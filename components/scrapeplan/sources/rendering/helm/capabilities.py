"""The APIs that a chart finds in `.Capabilities` because the repository installs their CRDs."""

from collections.abc import Iterator, Mapping
from functools import cache

from scrapeplan.inventory.resources import Ref, as_text
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.helm import helm_template
from scrapeplan.sources.rendering.helm.charts import Chart
from scrapeplan.sources.rendering.records import Rendered, mapping

_DEFAULT_GROUPS = {name.partition("/")[0] for name in helm_template.API_VERSIONS}


def api_versions(context: DeployerContext, chart: Chart) -> tuple[str, ...]:
    """Returns the default APIs, and each version and kind that a CRD of the cluster serves.

    Only groups that the chart or its deployer names are added. A new CRD would otherwise change
    the cache key of every release, and all of them would be rendered again.
    """

    @cache
    def is_asked_for(group: str) -> bool:
        return group not in _DEFAULT_GROUPS and group.encode() in searched_text()

    @cache
    def searched_text() -> bytes:
        contents = [content for name, content in chart.for_helm().items() if "crds/" not in name]
        if not any(b"APIVersions" in content for content in contents):
            return b""
        return b"\n".join([*contents, as_text(context.about.body).encode()])

    def installed(objects: Mapping[Ref, Rendered]) -> set[str]:
        return {
            name
            for ref, crd in objects.items()
            if ref.kind == "CustomResourceDefinition" and not _is_own_template(context, crd)
            for name in _served(crd)
            if is_asked_for(name.partition("/")[0])
        }

    return (*helm_template.API_VERSIONS, *sorted(context.derive(installed)))


def _is_own_template(context: DeployerContext, crd: Rendered) -> bool:
    """Whether a CRD comes from the templates of the chart that is being rendered.

    Such a CRD is ignored: a chart may template it only while the cluster lacks it, and rendering
    would then never settle.
    """
    is_own = any(parent.ref == context.about.ref for parent in crd.parents)
    return is_own and "templates/" in (crd.template or "")


def _served(crd: Rendered) -> Iterator[str]:
    """Yields GROUP/VERSION and GROUP/VERSION/KIND for each version that a CRD serves."""
    spec = mapping(crd.body, "spec")
    group, versions = spec.get("group"), spec.get("versions")
    if not (group and isinstance(versions, list)):
        return
    kind = mapping(spec, "names").get("kind")
    for version in map(mapping, versions):
        if version.get("served"):
            yield f"{group}/{version.get('name')}"
            yield f"{group}/{version.get('name')}/{kind}"
