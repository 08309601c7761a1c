"""A kustomization's charts, as Kustomize's HelmChartInflationGenerator renders them."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering.deployers.specs import Spec
from scrapeplan.sources.rendering.helm import charts, helm_template
from scrapeplan.sources.rendering.helm.chart_repositories import Remote
from scrapeplan.sources.rendering.records import Rendered, json_bytes, mapping
from scrapeplan.sources.rendering.remote import git_and_urls
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session

# The fields of an entry of `helmChartInflationGenerator`, with their names in `helmCharts`.
_DEPRECATED_NAMES = {
    "chartName": "name",
    "chartVersion": "version",
    "chartRepoUrl": "repo",
    "values": "valuesFile",
    "valuesLocal": "valuesInline",
    "valuesMerge": "valuesMerge",
    "releaseName": "releaseName",
}


class _HelmChartEntry(Spec):
    name: str
    repo: str = ""
    version: str = ""
    release_name: str = "release-name"
    namespace: str = ""
    values_file: str = ""
    additional_values_files: tuple[str, ...] = ()
    values_inline: Json = Field(default_factory=dict)
    values_merge: Literal["override", "merge", "replace"] = "override"
    skip_hooks: bool = False
    api_versions: tuple[str, ...] = ()
    kube_version: str = ""
    include_crds: bool = Field(False, alias="includeCRDs")


def charts_in(fields: Json) -> Iterator[tuple[Json, Json]]:
    """Yields each chart that a kustomization lists, with its `helmGlobals`. Keys are lower case."""
    listed, deprecated = fields.get("helmcharts"), fields.get("helmchartinflationgenerator")
    if isinstance(listed, list):
        for chart in listed:
            yield mapping(chart), mapping(fields, "helmglobals")
    if isinstance(deprecated, list):
        for old in map(mapping, deprecated):
            yield {new: old[name] for name, new in _DEPRECATED_NAMES.items() if name in old}, old


def render_chart_entry(
    session: Session,
    repository: Repository,
    folder: str,
    entry: Json,
    shared: Json,
    owner: Json,
    capabilities: helm_template.Capabilities | None,
) -> list[Rendered]:
    """Renders one entry of `helmCharts`. `shared` is the `helmGlobals` of `owner`."""
    spec = _HelmChartEntry.of(entry, "helmCharts")
    named = [spec.values_file] if spec.values_file else []
    if spec.values_inline and spec.values_merge == "replace":
        named = []
    paths = []

    def read(name: str) -> bytes:
        if "://" in name:
            return git_and_urls.file_at(session, name)
        content = repository.read(path := repository.join(folder, name))
        paths.append(repository.real(path))
        return content

    values = [*map(read, named), json_bytes(spec.values_inline)]
    values = values[::-1] if spec.values_merge == "merge" else values
    values += map(read, spec.additional_values_files)
    home = repository.join(folder, as_text(shared.get("chartHome")) or "charts")
    if spec.repo and spec.version:
        home = repository.join(home, f"{spec.name}-{spec.version}")
    vendored = repository.join(home, spec.name)
    if not spec.repo or charts.is_chart(repository, vendored):
        chart = charts.local(session, repository, vendored)
    else:
        chart = charts.remote(session, Remote(spec.repo, spec.name, spec.version))
    # Kustomize asks no cluster, so a chart sees only the APIs that it is told about.
    given = capabilities or helm_template.Capabilities((), "")
    capabilities = helm_template.Capabilities(
        given.api_versions or spec.api_versions,
        given.kube_version or spec.kube_version or helm_template.KUBE_VERSION,
    )
    namespace = spec.namespace or as_text(owner.get("namespace")) or "default"
    release = helm_template.Release(
        spec.release_name,
        namespace,
        values,
        flags=["--no-hooks"] if spec.skip_hooks else [],
        capabilities=capabilities,
        includes_crds=spec.include_crds,
        runs_hooks=False,
    )
    return helm_template.render(session, chart, release, paths[::-1])
