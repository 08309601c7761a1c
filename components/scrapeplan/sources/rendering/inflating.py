"""A kustomization's `helmCharts`, as Kustomize's HelmChartInflationGenerator renders them."""

from typing import Literal

from pydantic import Field

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering import charts, helm
from scrapeplan.sources.rendering.fetching import Remote
from scrapeplan.sources.rendering.records import Rendered, RenderError, dumped
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.rendering.specs import Spec


class _HelmChart(Spec):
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


def inflated(
    session: Session,
    repository: Repository,
    folder: str,
    entry: Json,
    shared: Json,
    owner: Json,
    capabilities: helm.Capabilities | None,
) -> list[Rendered]:
    """Returns the objects of one entry. `shared` is `helmGlobals`, of the kustomization `owner`."""
    spec = _HelmChart.of(entry, "helmCharts")
    named = [spec.values_file] if spec.values_file else []
    if spec.values_inline and spec.values_merge == "replace":
        named = []
    if any("://" in each for each in (*named, *spec.additional_values_files)):
        raise RenderError("its values are at a URL")
    first = [repository.join(folder, each) for each in named]
    last = [repository.join(folder, each) for each in spec.additional_values_files]
    values = [*map(repository.read, first), dumped(spec.values_inline)]
    values = values[::-1] if spec.values_merge == "merge" else values
    values += map(repository.read, last)
    home = repository.join(folder, as_text(shared.get("chartHome")) or "charts")
    vendored = repository.join(home, spec.name)
    if not spec.repo or (not spec.version and charts.is_chart(repository, vendored)):
        chart = charts.local(session, repository, vendored)
    else:
        chart = charts.remote(session, Remote(spec.repo, spec.name, spec.version))
    # Kustomize asks no cluster, so a chart sees only the APIs that it is told about.
    given = capabilities or helm.Capabilities((), "")
    capabilities = helm.Capabilities(
        given.api_versions or spec.api_versions,
        given.kube_version or spec.kube_version or helm.KUBE_VERSION,
    )
    namespace = spec.namespace or as_text(owner.get("namespace")) or "default"
    release = helm.Release(
        spec.release_name,
        namespace,
        values,
        flags=["--no-hooks"] if spec.skip_hooks else [],
        capabilities=capabilities,
        includes_crds=spec.include_crds,
        runs_hooks=False,
    )
    return helm.render(session, chart, release, [*map(repository.real, reversed(first + last))])
