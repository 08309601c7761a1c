"""Entry points, grouped into the environments that are deployed to one cluster each."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import Json, Location, Origin, Ref
from scrapeplan.settings import Source
from scrapeplan.sources import passed_over
from scrapeplan.sources.rendering import comparing, entry_points, listing, outputs
from scrapeplan.sources.rendering.argocd.applications import IN_CLUSTER
from scrapeplan.sources.rendering.entry_points import EntryPoint
from scrapeplan.sources.rendering.records import Rendered, RenderError, Rendering, in_namespace
from scrapeplan.sources.rendering.repository import MANIFEST_SUFFIXES, Repository, objects_of
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.trees import Tree

NOTHING_FOUND = (
    "There is nothing to read: no manifest, kustomization, chart, or Flux or Argo CD object was "
    "found here. Give -f PATH, -k DIR, --helm CHART, --gitops DIR, -s STACK or --cluster."
)

_MOST_NAMED = 8
_UNDER = re.compile(r"(?:^|/)(?:overlays?|envs?|environments?|clusters?|stages)/([^/ ]+)")
_NAMED = re.compile(
    r"(?:^|[/_. -])(prod|production|prd|staging|stage|stg|preprod|qa|uat|dev|development)"
    r"(?=$|[/_.-])"
)
_SAMPLES = re.compile(
    r"(?:^|/)(tests?|testdata|e2e|examples?|samples?|docs?|hack|fixtures|archived?)(?:$|/)"
)
_SYNONYMS = {
    "production": "prod",
    "prd": "prod",
    "stage": "staging",
    "stg": "staging",
    "development": "dev",
}
_OTHER_TOOLS = (".jsonnet", ".libsonnet", ".cue", ".gotmpl")


@dataclass(frozen=True, slots=True)
class Environment:
    name: str
    # Relative to the top of the repository, if they were found. Each side has its own.
    sources: tuple[Source, ...]
    base_sources: tuple[Source, ...] = ()
    is_touched: bool = True
    # It is a sample, or something that the repository's Flux or Argo CD does not deploy.
    is_aside: bool = False

    @property
    def flags(self) -> str:
        named = [each.flags for each in self.sources]
        rest = f" and {len(named) - _MOST_NAMED} more" * (len(named) > _MOST_NAMED)
        only = {f" for {each.destination}" for each in self.sources if each.destination}
        return " ".join(named[:_MOST_NAMED]) + rest + "".join(only)


@dataclass(frozen=True, slots=True)
class Found:
    top: Path
    environments: tuple[Environment, ...]
    # Changed files that may bear on scraping, and that no environment reads.
    strays: tuple[Unread, ...] = ()


def find(session: Session, working: Tree, base: Tree | None = None) -> Found:
    """Returns the repository's environments, the likeliest to be production first."""
    head, top = outputs.repository_at(session, Path.cwd(), working)
    old = outputs.repository_at(session, Path.cwd(), base)[0] if base else head
    if base:
        comparing.trust_hosts_of(session, old)
    # A file that was already unreadable must not stop the review of every other.
    refused = entry_points.unreadable(old) if base else set()
    before = entry_points.find(session, base, refused) if base else []
    after = entry_points.find(session, working, refused, [e.source.target for e in before])
    if base:
        # A folder that was only taken out of a kustomization is no new entry point, or its
        # targets would seem to stay. Nor is one that was only put in, where Flux or Argo CD rule.
        before, after = _without_members(before, after, True), _without_members(after, before)
        before, after = _read_alike(before, after), _read_alike(after, before)
    found = []
    for name, (members, is_aside) in _grouped(before, after, old, head).items():
        was, now = ([e for e in side if _key(e) in members] for side in (before, after))
        used = set[str]().union(*(each.used for each in (*was, *now)))
        is_touched = not base or any(_differs(old, head, each) for each in used)
        found.append(Environment(name, _sources(now), _sources(was), is_touched, is_aside))
    found = _with_renamed(found) if base else found
    split = [each for one in found for each in by_destination(session, one, top, working, base)]
    split.sort(key=lambda e: (e.is_aside, stage(e.name) != "prod", e.name))
    used = set[str]().union(*(each.used for each in (*before, *after)))
    return Found(top, tuple(split), tuple(_strays(old, head, used, refused)) if base else ())


def choice(found: Sequence[Environment]) -> str:
    """Returns a sentence on the entry points that were reviewed, and on those that were not."""
    touched = [e for each in found if each.is_touched for e in each.sources or each.base_sources]
    touched.sort(key=lambda each: not each.is_rendered)  # Plain folders can be many.
    others = [each.name for each in found if not each.is_touched]
    reviewed = some(list(dict.fromkeys(each.flags for each in touched)))
    said = f"Entry points: {reviewed}." if touched else "The change touches no entry point."
    return f"{said} Not touched: {some(others)}." if others else said


def by_destination(
    session: Session, whole: Environment, root: Path, working: Tree, base: Tree | None
) -> list[Environment]:
    """Returns one environment for each cluster that its Flux or Argo CD objects deploy to."""
    if base:
        comparing.trust_hosts_of(session, outputs.repository_at(session, Path.cwd(), base)[0])
    sides = [(whole.base_sources, base), (whole.sources, working)]
    rendered = [
        outputs.of(session, e, root, tree)
        for sources, tree in sides
        if tree
        for e in sources
        if e.gitops and not e.destination
    ]
    renderings = [each.rendering for each in rendered]
    if not any(map(_deploys_elsewhere, renderings)):
        return [whole]
    files = defaultdict[str, set[str]](set, {"": set()})
    for rendering in renderings:
        for each in rendering.objects:
            files[each.destination].update(each.files())
        for part in rendering.unrendered:
            files[part.destination].update(part.files, part.about.files() if part.about else ())
    repositories = [
        outputs.repository_at(session, Path.cwd(), tree)[0] for tree in (base or working, working)
    ]

    def of_cluster(name: str) -> Environment:
        def narrowed(sources: Sequence[Source]) -> tuple[Source, ...]:
            update = {"destination": name or IN_CLUSTER, "allow_empty": True}
            return tuple(
                e.model_copy(update=update) if e.gitops else e
                for e in sources
                if e.gitops or not name
            )

        is_touched = not (base and name) or any(
            _differs(repositories[0], repositories[1], e) for e in files[name]
        )
        label = f"{whole.name} ({name or IN_CLUSTER})".strip()
        return Environment(
            label,
            narrowed(whole.sources),
            narrowed(whole.base_sources),
            whole.is_touched and is_touched,
            whole.is_aside,
        )

    return [of_cluster(name) for name in sorted(files, key=lambda name: (not name, name))]


def _deploys_elsewhere(rendering: Rendering) -> bool:
    return any(e.destination for e in rendering.objects) or any(
        e.destination for e in rendering.unrendered
    )


def _sources(entries: list[EntryPoint]) -> tuple[Source, ...]:
    return tuple(each.source.model_copy(update={"allow_empty": True}) for each in entries)


def _key(entry: EntryPoint) -> tuple[str, str]:
    return entry.source.target, entry.variant


def _read_alike(side: list[EntryPoint], other: list[EntryPoint]) -> list[EntryPoint]:
    """A folder that gives Flux or Argo CD objects on one side is followed on both."""
    followed = {_key(each): each.source for each in other if each.source.gitops}
    return [replace(e, source=followed.get(_key(e), e.source)) if e.output else e for e in side]


def _without_members(
    side: list[EntryPoint], other: list[EntryPoint], is_base: bool = False
) -> list[EntryPoint]:
    """Leaves out the entry points that, on the other side, are part of one that both sides have."""
    keys, other_keys = set(map(_key, side)), set(map(_key, other))
    owners = [e for e in other if _key(e) in keys and e.output and (e.deploys or not is_base)]
    return [
        e
        for e in side
        if _key(e) in other_keys
        or not any(e.own <= o.used and o.source.target != e.source.target for o in owners)
    ]


def _grouped(
    before: list[EntryPoint], after: list[EntryPoint], old: Repository, head: Repository
) -> dict[str, tuple[set[tuple[str, str]], bool]]:
    """Returns each environment's entry points, and whether it stands aside."""
    entries = {_key(each): each for each in (*before, *after)}
    deploying = {_key(each) for each in (*before, *after) if each.deploys}
    objects = defaultdict[tuple[str, str], dict[tuple[int, str, Ref], Json]](dict)
    if len(entries) > 1:
        for i, (side, repository) in enumerate(((before, old), (after, head))):
            for entry in side:
                found = _objects(entry, repository)
                objects[_key(entry)] |= {(i, e.destination, e.ref): e.body for e in found}

    def clashes(key: tuple[str, str], members: set[tuple[str, str]]) -> bool:
        return any(
            other[0] == key[0]
            or any(objects[other].get(k, body) != body for k, body in objects[key].items())
            for other in members
        )

    stages, shared, alone = defaultdict[str, set[tuple[str, str]]](set), set[tuple[str, str]](), {}
    by_path = {stage(path) for path, _ in entries}
    for key in sorted(entries, key=lambda key: (not stage(*key), key)):
        label = stage(*key)
        # A values file such as values-ha.yaml is an option, and names no environment.
        is_option = bool(key[1]) and label not in by_path and not _NAMED.search(label)
        is_aside = key not in deploying and bool(
            deploying or (not label and _SAMPLES.search(key[0]))
        )
        groups = [stages[label]] if label and not is_aside else [shared, *stages.values()]
        if is_aside or is_option or any(clashes(key, each) for each in groups):
            alone[" ".join(key).strip()] = ({key}, is_aside or is_option or not label)
        else:
            groups[0].add(key)
    named = {_name(own, label): (own | shared, False) for label, own in stages.items()}
    return (named or ({_name(shared, ""): (shared, False)} if shared else {})) | alone


def _name(keys: set[tuple[str, str]], label: str) -> str:
    return " ".join(next(iter(keys))).strip() if len(keys) == 1 else label


def stage(path: str, variant: str = "") -> str:
    """Returns the environment that a path or a values file is named after, such as "prod"."""
    found = _UNDER.search(path) or _NAMED.search(path)
    name = variant or (found[1] if found else "")
    return "" if name in ("base", "common", "shared") else _SYNONYMS.get(name, name)


def _objects(entry: EntryPoint, repository: Repository) -> Iterator[Rendered]:
    found = list(entry.output.rendering.objects) if entry.output else []
    for path in () if entry.output else entry.own:
        with suppress(RenderError):
            found += (
                Rendered(in_namespace(e, "default"))
                for e in objects_of(repository.tracked().data(path))
            )
    matters = (*kinds.WORKLOADS, *kinds.MONITORS, *kinds.SERVERS, "Service", "HelmRelease")
    return (each for each in found if each.ref.kind in matters)


def _with_renamed(found: list[Environment]) -> list[Environment]:
    """One environment that is gone and one that is new are taken to be the same."""
    gone = [each for each in found if not each.sources and not each.is_aside]
    new = [each for each in found if not each.base_sources and not each.is_aside]
    if len(gone) != 1 or len(new) != 1:
        return found
    renamed = replace(new[0], base_sources=gone[0].base_sources)
    return [renamed, *(each for each in found if each not in (*gone, *new))]


def _differs(old: Repository, head: Repository, path: str) -> bool:
    return listing.text_of(old, path) != listing.text_of(head, path)


def _strays(
    old: Repository, head: Repository, used: set[str], refused: set[str]
) -> Iterator[Unread]:
    paths = {*listing.files_in(old), *listing.files_in(head)} - used
    for path in sorted(
        each for each in paths if each.endswith((*MANIFEST_SUFFIXES, *_OTHER_TOOLS))
    ):
        if not _differs(old, head, path):
            continue
        is_concern = path.endswith(_OTHER_TOOLS) or path in refused
        for repository in () if is_concern else (old, head):
            with suppress(RenderError):
                for data in repository.tracked().data(path):
                    record = passed_over.of_document(data, Origin(path, lambda _: 1))
                    is_object = isinstance(data, dict) and "kind" in data
                    is_concern |= (
                        bool(record.concern)
                        and not is_object
                        and record.what != "patch"
                        and record.what != "kustomization"
                    )
        if is_concern:
            reason = "this file changed, and no entry point that was found reads it"
            yield Unread(Location(head.name_of(path)), reason)
