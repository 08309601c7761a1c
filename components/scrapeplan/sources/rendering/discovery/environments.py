"""Entry points, grouped into the environments that are deployed to one cluster each."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from scrapeplan.errors import InputError
from scrapeplan.findings.wording import some
from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.repository_settings import FILE_NAME
from scrapeplan.settings import PulumiSource, Source
from scrapeplan.sources import trees
from scrapeplan.sources.rendering import comparing, outputs, scope
from scrapeplan.sources.rendering.argocd.clusters import IN_CLUSTER
from scrapeplan.sources.rendering.discovery import (
    changed_files,
    chart_variants,
    entry_points,
    listed_programs,
    moved_entry_points,
    related_parts,
)
from scrapeplan.sources.rendering.discovery.entry_points import EntryPoint
from scrapeplan.sources.rendering.discovery.pulumi_programs import Projects
from scrapeplan.sources.rendering.records import RenderError, Rendering
from scrapeplan.sources.rendering.repository import Repository, folders_above, is_within
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.trees import Tree

NOTHING_FOUND = (
    "There is nothing to read: no manifest, kustomization, chart, or Flux or Argo CD object was "
    "found here. Give -f PATH, -k DIR, --helm CHART, --gitops DIR, --pulumi DIR, -s STACK or "
    "--cluster."
)

_MOST_NAMED = 8
_UNDER = re.compile(r"(?:^|/)(?:overlays?|envs?|environments?|clusters?|stages)/([^/ ]+)")
_NAMED = re.compile(
    r"(?:^|[/_. -])(prod|production|prd|staging|stage|stg|preprod|qa|uat|dev|development)"
    r"(?=$|[/_.-])"
)
_SYNONYMS = {
    "production": "prod",
    "prd": "prod",
    "stage": "staging",
    "stg": "staging",
    "development": "dev",
}

# An entry point's path and variant.
_Key = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Environment:
    """The sources that are deployed together to one cluster, and so are reviewed together."""

    name: str
    # The sources in the working tree and in the base. Those that were discovered have paths from
    # the top of the repository.
    sources: tuple[Source, ...]
    base_sources: tuple[Source, ...] = ()
    is_touched: bool = True
    # It is a sample, or something that the repository's Flux or Argo CD does not deploy.
    is_aside: bool = False
    # The folder of the chart, if this is one of the sets of values that a chart is reviewed with.
    chart: str | None = None

    @property
    def flags(self) -> str:
        """The command-line flags that select its sources, shortened for a message."""
        flags = [source.flags for source in self.sources]
        text = " ".join(flags[:_MOST_NAMED])
        if len(flags) > _MOST_NAMED:
            text += f" and {len(flags) - _MOST_NAMED} more"
        clusters = {f" for {source.destination}" for source in self.sources if source.destination}
        return text + "".join(clusters)


@dataclass(frozen=True, slots=True)
class DiscoveredEnvironments:
    """The environments that were discovered in a repository."""

    top: Path
    environments: tuple[Environment, ...]
    # What the change does that no environment's comparison would show.
    unjudged: tuple[Unread, ...] = ()


class _EntryPointGroup(NamedTuple):
    members: set[_Key]
    is_aside: bool = False


def find(session: Session, working: Tree, base: Tree | None = None) -> DiscoveredEnvironments:
    """Returns the repository's environments, the likeliest to be production first."""
    head, top = outputs.repository_at(session, Path.cwd(), working)
    old = outputs.repository_at(session, Path.cwd(), base)[0] if base else head
    declared = session.settings.environments
    _require_folders(declared, old, head)
    before, after = _entry_points(session, working, base, old)
    changed = _changed_paths(session, base) if base else set()
    projects = Projects(session.settings, old, head, changed)
    stacks = listed_programs.stacks(session, base, projects, changed) if base else []
    listed = [projects.by_folder.get(folder) for folder in {stack.pulumi for stack in stacks}]
    program_files = {path for project in listed if project for path in project.files}
    # A chart that a program installs is reviewed with the program's values, and not its defaults.
    before, after = (
        [entry for entry in side if not (entry.source.helm and entry.own <= program_files)]
        for side in (before, after)
    )
    differs = cache(partial(_differs, old, head))
    edited_charts = list(_edited_charts(before, after, differs))
    # A chart that follows a link to the edited file looks undeployed while its release is skipped.
    scope.of(session).edits_a_chart |= bool(edited_charts)
    is_settled = False
    # The objects of a part that is rendered later may put its entry point in another environment.
    while not is_settled:
        before = [_up_to_date(session, entry, top, base or working) for entry in before]
        after = [_up_to_date(session, entry, top, working) for entry in after]
        moved = moved_entry_points.with_moves(before, after, partial(_home, declared))
        environments, unjudged = list[Environment](), list[Unread]()
        groups = _as_declared(declared, moved, after) if declared else _by_path(moved, after)
        for name, (old_entries, new_entries) in _members(groups, moved, after):
            inputs = (path for entry in (*old_entries, *new_entries) for path in _inputs(entry))
            is_touched = not base or any(map(differs, inputs))
            is_aside = groups[name].is_aside
            whole = Environment(
                name, _sources(new_entries), _sources(old_entries), is_touched, is_aside
            )
            environments += by_destination(session, whole, top, working, base)
            if is_touched and not declared:
                unjudged += moved_entry_points.moves_to_undeployed_folders(
                    old_entries, new_entries, head, name
                )
        is_settled = base is None or not widen_scope(session, environments, top, working, base)
    environments.sort(
        key=lambda env: (
            env.is_aside,
            stage(env.name) != "prod",
            env.name,
        )
    )
    if base is None:
        return DiscoveredEnvironments(top, tuple(environments))

    def render(source: Source) -> chart_variants.Sides:
        return chart_variants.Sides(
            *(outputs.of(session, source, top, tree) for tree in (base, working))
        )

    for chart in edited_charts:
        variants = chart_variants.find(chart, render)
        environments = _with_variants(environments, chart, variants, render(chart).renders)
        unjudged += variants.unjudged
    # A chart or a manifest of a program is not judged without the values and monitors that the
    # program adds. A program may also name a folder only to hand it to Flux or Argo CD.
    in_programs = {
        path
        for project in projects.by_folder.values()
        if project.pulumi_yaml
        for path in project.files
    }
    used = {
        path
        for entry in (*before, *after)
        for path in _inputs(entry)
        if entry.source.gitops or path not in in_programs
    }
    unjudged += changed_files.unaccounted(
        session.settings, old, head, changed, used, projects, stacks
    )
    programs_own = {
        entry.source.target for entry in (*before, *after) if entry.own <= program_files
    }
    environments = _with_stacks(environments, stacks, declared, programs_own)
    # A repository that has only programs has something to review, even if the change touches none.
    if projects.by_folder and not environments:
        environments = [Environment("", (), is_touched=False)]
    return DiscoveredEnvironments(top, tuple(environments), tuple(dict.fromkeys(unjudged)))


def skip_untouched_parts(session: Session, base: Tree) -> None:
    """Has the session render only the parts that the scope wants, and their deployers."""
    sides = [outputs.repository_at(session, Path.cwd(), tree)[0] for tree in (base, Tree(base.top))]
    changed = _changed_paths(session, base)
    in_scope = scope.of(session)
    # The scope does not know what a Pulumi program's objects bear on.
    in_scope.skips_parts = not session.settings.pulumi
    in_scope.edits_a_chart = any(
        _may_alter_a_chart(side, path) for side in sides for path in changed
    )


def _may_alter_a_chart(repository: Repository, path: str) -> bool:
    """Whether a changed path may change a chart's files.

    A link, a submodule or an archive may stand for a chart, and .sourceignore may cut one.
    """
    on_disk = repository.folder / path
    if on_disk.is_dir() or on_disk.is_symlink() or path.endswith((".tgz", ".sourceignore")):
        return True
    return any((repository.folder / above / "Chart.yaml").exists() for above in folders_above(path))


def widen_scope(
    session: Session, environments: Sequence[Environment], root: Path, working: Tree, base: Tree
) -> bool:
    """Adds to the scope the next parts that touched environments need. False if they need none."""
    has_grown = False
    for environment in environments:
        if environment.is_touched and skipped_parts(session, environment, root, working, base):
            old = related_parts.EnvironmentSide.of(session, environment.base_sources, root, base)
            new = related_parts.EnvironmentSide.of(session, environment.sources, root, working)
            has_grown |= related_parts.widen(session, old, new)
    return has_grown


def skipped_parts(
    session: Session, environment: Environment, root: Path, working: Tree, base: Tree
) -> int:
    """Counts the parts of an environment that are not rendered, since the review needs none."""
    keys = set[scope.PartKey]()
    for sources, tree in ((environment.base_sources, base), (environment.sources, working)):
        for source in (source for source in sources if source.is_rendered):
            keys.update(part.key for part in outputs.of(session, source, root, tree).skipped)
    return len(keys)


def describe_selection(environments: Sequence[Environment]) -> str:
    """Returns a sentence on the entry points that were reviewed, and on those that were not."""
    touched = [env for env in environments if env.is_touched]
    flags = [source.flags for env in touched for source in env.sources or env.base_sources]
    sentence = f"Entry points: {some(flags)}." if flags else "The change touches no entry point."
    others = [env.name for env in environments if env.name and not env.is_touched]
    return f"{sentence} Not touched: {some(others)}." if others else sentence


def by_destination(
    session: Session, whole: Environment, root: Path, working: Tree, base: Tree | None
) -> list[Environment]:
    """Returns one environment for each cluster that its Flux or Argo CD objects deploy to."""
    if base:
        comparing.trust_hosts_of(session, outputs.repository_at(session, Path.cwd(), base)[0])
    sides = [(whole.base_sources, base), (whole.sources, working)]
    rendered = [
        outputs.of(session, source, root, tree)
        for sources, tree in sides
        if tree
        for source in sources
        if source.gitops and not source.destination
    ]
    renderings = [output.rendering for output in rendered]
    skipped = [part for output in rendered for part in output.skipped]
    skips_other_cluster = any(part.destination for part in skipped)
    if not (skips_other_cluster or any(map(_deploys_elsewhere, renderings))):
        return [whole]
    files = defaultdict[str, set[str]](set, {"": set()})
    for unseen in skipped:
        files[unseen.destination].update(unseen.files)
    for rendering in renderings:
        for obj in rendering.objects:
            files[obj.destination].update(obj.files())
        for part in rendering.unrendered:
            files[part.destination].update(part.files, part.about.files() if part.about else ())
        for part in rendering.revisions:
            files[part.destination].update(part.files)
    repositories = [
        outputs.repository_at(session, Path.cwd(), tree)[0] for tree in (base or working, working)
    ]

    def of_cluster(name: str) -> Environment:
        def narrowed(sources: Sequence[Source]) -> tuple[Source, ...]:
            update = {"destination": name or IN_CLUSTER, "allow_empty": True}
            return tuple(
                source.model_copy(update=update) if source.gitops else source
                for source in sources
                if source.gitops or not name
            )

        is_touched = not (base and name) or any(
            _differs(repositories[0], repositories[1], path) for path in files[name]
        )
        label = f"{whole.name} ({name or IN_CLUSTER})" if whole.name else name or IN_CLUSTER
        return Environment(
            label,
            narrowed(whole.sources),
            narrowed(whole.base_sources),
            whole.is_touched and is_touched,
            whole.is_aside,
        )

    return [of_cluster(name) for name in sorted(files, key=lambda name: (not name, name))]


def _deploys_elsewhere(rendering: Rendering) -> bool:
    """Whether any object or failed part goes to a cluster other than the source's own."""
    has_object = any(obj.destination for obj in rendering.objects)
    return has_object or any(part.destination for part in rendering.unrendered)


def _sources(entries: list[EntryPoint]) -> tuple[Source, ...]:
    return tuple(entry.source.model_copy(update={"allow_empty": True}) for entry in entries)


def _require_folders(declared: Mapping[str, Sequence[str]], *sides: Repository) -> None:
    """Raises InputError if the settings give an environment a path that neither side has."""
    for name, paths in declared.items():
        for path in paths:
            if not any((side.folder / path).exists() for side in sides):
                raise InputError(
                    f"{FILE_NAME}: environments.{name}: there is no {path}. "
                    "Give a folder from the repository's root."
                )


def _entry_points(
    session: Session, working: Tree, base: Tree | None, old: Repository
) -> tuple[list[EntryPoint], list[EntryPoint]]:
    """Returns the entry points of the base, and those of the working tree."""
    if base is None:
        return [], entry_points.find(session, working)
    comparing.trust_hosts_of(session, old)
    # A file that was already unreadable must not stop the review of every other.
    refused = entry_points.unreadable_manifests(old)
    before = entry_points.find(session, base, refused)
    after = entry_points.find(session, working, refused, {entry.source.target for entry in before})
    # A folder that the change only takes out of a kustomization is no new entry point, or its
    # targets would seem to stay. With Flux or Argo CD, a folder that the change only adds to a
    # kustomization was no entry point in the base either.
    before, after = _without_members(before, after, True), _without_members(after, before)
    return _with_same_source_kind(before, after), _with_same_source_kind(after, before)


def _up_to_date(session: Session, entry: EntryPoint, top: Path, tree: Tree) -> EntryPoint:
    """Returns the entry point, rendered again if the scope now wants parts that it skipped."""
    if entry.output is None or all(map(scope.of(session).skips, entry.output.skipped)):
        return entry
    return replace(entry, output=outputs.of(session, entry.source, top, tree))


def _changed_paths(session: Session, base: Tree) -> set[str]:
    return session.once(f"changed since {base.folder}", lambda: trees.changed_paths(base))


def _inputs(entry: EntryPoint) -> set[str]:
    """Returns the files that an entry point reads, and those that its unrendered parts may."""
    rendering = entry.output.rendering if entry.output else Rendering()
    return entry.used.union(*(part.files for part in (*rendering.unrendered, *rendering.revisions)))


def _with_same_source_kind(side: list[EntryPoint], other: list[EntryPoint]) -> list[EntryPoint]:
    """Makes an entry point a GitOps source on this side if it is one on the other side."""
    followed = {entry.key: entry.source for entry in other if entry.source.gitops}
    return [
        replace(entry, source=followed.get(entry.key, entry.source)) if entry.output else entry
        for entry in side
    ]


def _without_members(
    side: list[EntryPoint], other: list[EntryPoint], is_base: bool = False
) -> list[EntryPoint]:
    """Leaves out the entry points that, on the other side, are part of one that both sides have."""
    keys, other_keys = {entry.key for entry in side}, {entry.key for entry in other}
    owners = [
        entry
        for entry in other
        if entry.key in keys and entry.output and (entry.deploys or not is_base)
    ]
    return [
        entry
        for entry in side
        if entry.key in other_keys
        or not any(
            entry.own <= owner.used and owner.source.target != entry.source.target
            for owner in owners
        )
    ]


def _home(declared: Mapping[str, Sequence[str]], entry: EntryPoint) -> str:
    """Returns the folder of the settings that an entry point lies in, or else its stage."""
    folders = (folder for folders in declared.values() for folder in folders)
    holding = (folder for folder in folders if is_within(entry.source.target, folder))
    return next(holding, stage(*entry.key))


def _members(
    groups: Mapping[str, _EntryPointGroup], before: list[EntryPoint], after: list[EntryPoint]
) -> Iterator[tuple[str, tuple[list[EntryPoint], list[EntryPoint]]]]:
    """Yields each group's name with its entry points on each side, both in the same order."""
    olds, news = ({entry.key: entry for entry in side} for side in (before, after))
    for name, group in groups.items():
        keys = sorted(group.members)
        yield name, ([olds[k] for k in keys if k in olds], [news[k] for k in keys if k in news])


def _as_declared(
    declared: Mapping[str, Sequence[str]], before: list[EntryPoint], after: list[EntryPoint]
) -> dict[str, _EntryPointGroup]:
    """Returns the environments of the settings. An entry point that is in none stands alone."""
    entries, groups = [*before, *after], {}
    for name, folders in declared.items():
        keys = {
            entry.key
            for entry in entries
            if any(is_within(entry.source.target, folder) for folder in folders)
        }
        # A chart takes the values file that is named after the environment, or else none.
        named = {key for key in keys if key[1] and stage(*key) == stage("", name)}
        with_values = {path for path, _ in named}
        plain = {(path, variant) for path, variant in keys if not (variant or path in with_values)}
        groups[name] = _EntryPointGroup(named | plain)
    rest = {entry.key for entry in entries}.difference(
        *(group.members for group in groups.values())
    )
    alone = {_label(key): _EntryPointGroup({key}, is_aside=True) for key in sorted(rest)}
    alone = {f"./{name}" if name in groups else name: group for name, group in alone.items()}
    return {name: group for name, group in groups.items() if group.members} | alone


def _by_path(before: list[EntryPoint], after: list[EntryPoint]) -> dict[str, _EntryPointGroup]:
    """Returns the environments that the entry points' paths suggest."""
    sides = defaultdict[_Key, dict[int, EntryPoint]](dict)
    for side, entries in enumerate((before, after)):
        for entry in entries:
            sides[entry.key][side] = entry
    latest = {entry.key: entry for entry in (*before, *after)}
    deploying = {entry.key for entry in (*before, *after) if entry.deploys}

    @cache
    def bodies(key: _Key) -> dict[tuple[int, str, Ref], Json]:
        return {
            (side, obj.destination, obj.ref): obj.body
            for side, entry in sides[key].items()
            for obj in entry.objects
            if obj.ref.kind != "PrometheusRule"
        }

    def clashes(key: _Key, members: set[_Key]) -> bool:
        """Whether a member has the entry point's path, or defines one of its objects otherwise."""
        return any(
            other[0] == key[0]
            or any(bodies(other).get(place, body) != body for place, body in bodies(key).items())
            for other in members
        )

    stages = defaultdict[str, set[_Key]](set)
    shared: set[_Key] = set()
    alone: dict[str, _EntryPointGroup] = {}
    by_path = {stage(path) for path, _ in latest}
    has_only_charts = _has_only_charts(list(latest.values()))
    for key in sorted(latest, key=lambda key: (not stage(*key), key)):
        label = stage(*key)
        # A values file such as values-ha.yaml is an option, and names no environment.
        is_option = bool(key[1]) and label not in by_path and not _NAMED.search(label)
        is_sample = not label and latest[key].is_sample
        is_aside = key not in deploying and (bool(deploying) or is_sample)
        groups = [stages[label]] if label and not is_aside else [shared, *stages.values()]
        if is_aside or is_option or has_only_charts:
            alone[_label(key)] = _EntryPointGroup({key}, is_aside or is_option)
        elif any(clashes(key, members) for members in groups):
            alone[_label(key)] = _EntryPointGroup({key}, is_aside=not label)
        else:
            groups[0].add(key)
    named = {
        _name(own, label): _EntryPointGroup(own | shared) for label, own in stages.items() if own
    }
    if shared and not named:
        named = {_name(shared, ""): _EntryPointGroup(shared)}
    return named | alone


def _has_only_charts(entries: list[EntryPoint]) -> bool:
    """Returns whether the repository publishes charts, rather than describing a cluster.

    Then it has nothing else to deploy, and its charts lie in no environment's folder. One of them
    may well ship a values-production.yaml, but only a cluster's repository has such a file for
    most charts.
    """
    charts = {entry.source.target for entry in entries if entry.source.helm}
    others = (entry for entry in entries if not (entry.source.helm or entry.is_sample))
    if any(not any(is_within(entry.source.target, chart) for chart in charts) for entry in others):
        return False
    staged = {
        entry.source.target
        for entry in entries
        if entry.source.helm and _NAMED.search(entry.variant)
    }
    return not any(map(stage, charts)) and len(staged) < len(charts) / 2


def _label(key: _Key) -> str:
    """Returns the name of an environment that has this entry point alone."""
    path, variant = key
    return f"{'the root folder' if path == '.' else path} {variant}".strip()


def _name(keys: set[_Key], label: str) -> str:
    """Returns an environment's name: that of its only entry point, or else the label."""
    return _label(min(keys)) if len(keys) == 1 and keys != {(".", "")} else label


def _edited_charts(
    before: list[EntryPoint], after: list[EntryPoint], differs: Callable[[str], bool]
) -> Iterator[Source]:
    """Yields each chart that is an entry point on both sides, and that the change touches."""
    olds = {entry.source.helm: entry for entry in before if not entry.variant}
    for entry in after:
        old = olds.get(entry.source.helm) if entry.source.helm and not entry.variant else None
        if old and any(map(differs, old.used | entry.used)):
            yield _sources([entry])[0]


def _with_variants(
    environments: list[Environment], chart: Source, variants: chart_variants.Variants, renders: bool
) -> list[Environment]:
    """Adds an environment for each variant of a chart.

    `renders` is false if its defaults render on neither side. The variants then replace it.
    """
    kept = []
    for environment in environments:
        if environment.sources != (chart,):
            kept.append(environment)
        elif renders or not variants.sources:
            kept.append(replace(environment, chart=chart.target))
    for name, variant in variants.sources.items():
        label = _label((chart.target, f"with {name}"))
        kept.append(Environment(label, (variant,), (variant,), is_aside=True, chart=chart.target))
    return kept


def _with_stacks(
    environments: list[Environment],
    stacks: Sequence[PulumiSource],
    declared: Mapping[str, Sequence[str]],
    programs_own: Collection[str],
) -> list[Environment]:
    """Adds each stack to the environments of its stage, or else gives that stage one.

    `programs_own` are the entry points that a program may deploy. They are reviewed apart from it,
    or their objects would seem to stay when the program stops deploying them.
    """

    def joined(environment: Environment, members: Sequence[PulumiSource]) -> Environment:
        sources, base_sources = (
            (*(source for source in side if source.target not in programs_own), *members)
            for side in (environment.sources, environment.base_sources)
        )
        is_touched = environment.is_touched or any(stack.is_previewed for stack in members)
        return Environment(environment.name, sources, base_sources, is_touched)

    deployed = [environment for environment in environments if not environment.is_aside]
    # The only environment, if it is named after no stage, may well be deployed to every one.
    is_shared = len(deployed) == 1 and not declared and not stage(deployed[0].name)
    shared = deployed[0] if is_shared else Environment("", (), (), is_touched=False)
    added, replaced = list[Environment](), list[Environment]()
    for name, members in listed_programs.by_stage(stacks, stage).items():
        homes = [env for env in deployed if name in (stage(env.name), stage("", env.name))]
        added += (joined(home, members) for home in homes or [replace(shared, name=name)])
        replaced += homes or [shared]
    return added + [
        environment
        for environment in environments
        if environment not in replaced
        or any(source.target in programs_own for source in environment.sources)
    ]


def stage(path: str, variant: str = "") -> str:
    """Returns the environment that a path or a values file is named after, such as "prod"."""
    match = _UNDER.search(path) or _NAMED.search(path)
    name = variant or (match[1] if match else "")
    return "" if name in ("base", "common", "shared") else _SYNONYMS.get(name, name)


def _differs(old: Repository, head: Repository, path: str) -> bool:
    return _content(old, path) != _content(head, path)


def _content(repository: Repository, path: str) -> bytes | None:
    """Returns None if the file is missing or unreadable, which is not the same as being empty."""
    with suppress(RenderError):
        return repository.tracked().read(path)
    return None
