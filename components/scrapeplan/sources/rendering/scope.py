"""Which parts a review renders, so that it costs what the change touches.

A part is what one run of Helm or Kustomize gives: an entry point, or what a Flux or Argo CD object
deploys. Each first gets a dry run, which reads its files and runs no program. It is then skipped
unless it may lead to other parts, or `neighbours.py` has asked for it.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from scrapeplan.sources.rendering.helm.charts import Chart
from scrapeplan.sources.rendering.records import RenderError, Rendering
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import DryRun, Session

_GZIP = b"\x1f\x8b"

# A source's flags, a cluster, and the name of a part in it. The last two may be empty.
PartKey = tuple[str, str, str]


@dataclass(frozen=True, eq=False)
class Part:
    """A part as its dry run shows it."""

    key: PartKey
    # Everything that its objects depend on. Equal fingerprints mean equal objects.
    fingerprint: object
    dry_run: DryRun
    # Makes the dry run again, and fetches what is remote. Raises RenderError if it cannot.
    fetch: Callable[[], DryRun]
    # The repository's files that bear on it.
    files: frozenset[str] = frozenset()
    # What shapes its objects after the program has run, such as patches and variables.
    options: bytes = b""

    @property
    def destination(self) -> str:
        return self.key[1]

    def mentions(self, pattern: str) -> bool:
        """Returns whether a regular expression occurs in what the part is made from."""
        return self._inputs_mention(pattern) or _occurs(pattern, self.options)

    def _inputs_mention(self, pattern: str) -> bool:
        return any(_occurs(pattern, content) for content in self.dry_run.inputs)

    @cached_property
    def has_releases(self) -> bool:
        """Whether it may give HelmReleases, whose charts no dry run has seen yet."""
        return self._inputs_mention(r"helm\.toolkit\.flux") or self._inputs_mention("HelmRelease")

    @cached_property
    def leads_to_files(self) -> bool:
        """Whether it may give objects that decide which of the repository's files are deployed."""
        has = self._inputs_mention
        return (
            has(r"kustomize\.toolkit\.flux|fluxcd\.controlplane|valuesFiles|kubeConfig")
            or (has(r"source\.\w+\.fluxcd") and has("GitRepository|ArtifactGenerator|Bucket"))
            or (has(r"apiVersion\W+argoproj") and has(r"kind\W+(Application|ArgoCD)"))
            or has(r"argocd-(cm|cmd-params)|argoproj\.io/secret-type|ConfigManagementPlugin")
            # The values of a remote chart that makes such objects.
            or (self.dry_run.lacks_chart and has("repoURL|sourceRef|gitRepository"))
        )


@dataclass
class Scope:
    """Which parts a run renders, and which it skips after their dry run."""

    # False to render every part, as all commands but `diff` do.
    skips_parts: bool = False
    # The change edits a chart, so it matters which HelmReleases use that chart.
    edits_a_chart: bool = False
    # Whether each environment that the change touches is rendered in full.
    renders_whole_environments: bool = False
    wanted: set[PartKey] = field(default_factory=set)

    def skips(self, part: Part) -> bool:
        """Whether a part may stay unrendered: nobody wants it, and it leads to no other files."""
        hides_a_chart = self.edits_a_chart and part.has_releases
        return not (part.key in self.wanted or part.leads_to_files or hides_a_chart)


def with_fetching(session: Session, render: Callable[[Session], Rendering]) -> DryRun:
    """Returns what a part is made from, with what is remote fetched. Raises if some is missing."""
    run = DryRun(fetches_charts=True)
    if unrendered := render(session.with_dry_run(run)).unrendered:
        raise unrendered[0].error
    return run


def contents(repository: Repository) -> dict[str, bytes]:
    """Returns the files that were read through a view of the repository."""
    return {path: repository.contents[path] for path in repository.used}


def of(session: Session) -> Scope:
    """Returns the session's scope."""
    return session.once("scope", Scope)


@lru_cache(maxsize=2**16)
def _occurs(pattern: str, content: bytes) -> bool:
    """Whether a regular expression matches a file, or any file in a chart archive."""
    return any(re.search(pattern.encode(), text) for text in _unpacked(content))


def texts(part: Part) -> Iterator[bytes]:
    """Yields each file that a part is made from, out of any chart archive."""
    for content in part.dry_run.inputs:
        yield from _unpacked(content)


def _unpacked(content: bytes) -> list[bytes]:
    return _files_of_archive(content) if content.startswith(_GZIP) else [content]


@lru_cache(maxsize=32)
def _files_of_archive(archive: bytes) -> list[bytes]:
    try:
        return list(Chart({"": archive}).for_helm().values())
    except RenderError:
        return []  # Helm would refuse it too, so it gives no objects.
