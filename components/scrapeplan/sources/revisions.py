"""The inputs of the working tree and of a base, each laid over one reading of the cluster."""

import glob
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.inventory import ownership
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.resources import FieldPath, Origin, Ref, Resource
from scrapeplan.pipeline import refused_updates, without_stack
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import PulumiSource, Settings, Source
from scrapeplan.sources import dashboards, files, manifests, reading, trees
from scrapeplan.sources.prometheus import scrape_configs
from scrapeplan.sources.pulumi import stacks
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.trees import Tree


@dataclass(frozen=True, slots=True)
class Revision:
    """One side of a comparison: the working tree or the base."""

    inputs: Inputs
    # The stack's settings, under "config", so that an edit to them can be found and located.
    stack_file: Resource | None = None
    # False for a base that has no such stack, or cannot be read.
    has_plan: bool = True
    # Maps a file's name to its name in the working tree, which differs if two paths are compared.
    name_in_head: Callable[[str], str] = str


@dataclass(frozen=True, slots=True)
class Revisions:
    """Both sides of a comparison, with what the report must say about reading them."""

    head: Revision
    base: Revision | None = None
    leaves_out_cluster: bool = False
    notes: tuple[str, ...] = ()
    # Why the base, or a part of it, cannot be read.
    base_problems: tuple[str, ...] = ()
    # Why `pulumi up` could not read the working tree, which is compared all the same.
    stop: str | None = None


@dataclass(frozen=True, slots=True)
class Base:
    """What to compare with."""

    # A commit or a folder.
    name: str
    stack: str | None = None
    # Applies the command line's flags to the base's settings.
    with_flags: Callable[[Settings], Settings] = lambda settings: settings
    # Leave the cluster out, even if it is a source.
    offline: bool = False
    # The sources were discovered and not named by the user, so each side may have its own.
    is_found: bool = False


def with_dashboards(revisions: Revisions, paths: Sequence[str]) -> Revisions:
    """Returns the revisions with the dashboards under these paths added to the working tree's."""
    if not paths:
        return revisions
    head, tree = revisions.head, trees.working()
    added = [dashboard for path in paths for dashboard in dashboards.read(path, tree.name)]
    sources = replace(head.inputs.sources, dashboards=(*head.inputs.sources.dashboards, *added))
    return replace(revisions, head=replace(head, inputs=replace(head.inputs, sources=sources)))


def read(options: ReadOptions, base: Base | None) -> Revisions:
    """Returns the working tree's inputs and, if there is one, the base's.

    Sources with a Pulumi program must be those of one cluster.
    """
    if base is None and options.programs:
        return _read_against_state(options)
    if base is None:
        return Revisions(Revision(reading.read(options, trees.working())))
    paths = [path for _, path in _sources_with_paths(options.settings, options.root) if path]
    is_rendered = any(source.is_rendered for source in options.settings.sources)
    is_plain = not (is_rendered or options.programs or base.stack)
    only_path = paths[0] if len(paths) == 1 and is_plain and paths[0] != files.STDIN else None
    with trees.base(base.name, only_path) as tree:
        return read_against(options, base, tree)


def _read_against_state(options: ReadOptions) -> Revisions:
    """Returns the programs' previews and their states. All other sources are the same in both."""
    from scrapeplan.sources.pulumi import layers as pulumi_layers  # Slow to import.

    settings, working = options.settings, trees.working()
    jobs = scrape_configs.read(options.job_paths)
    layers, live = reading.read_layers(options, working)
    old, new = pulumi_layers.with_programs(
        options, settings.sources, (layers, layers), live, working
    )
    remaining = reading.without_deleted(live, reading.refs_in(old) - reading.refs_in(new))
    before, after = without_stack.with_own_requests_only(
        reading.overlaid(settings, old, live, jobs),
        reading.overlaid(settings, new, remaining, jobs),
    )
    notes = [*options.session.notes, *_notes_on_programs(settings.sources, new)]
    if same := [
        source.target
        for source in settings.sources
        if source.flags and source not in options.programs
    ]:
        notes.append(f"With no --base, taken to be the same before and after: {', '.join(same)}.")
    return Revisions(
        Revision(refused_updates.with_refused_updates(after, before)),
        Revision(before),
        notes=tuple(notes),
    )


def _notes_on_programs(sources: Sequence[Source], layers: reading.Layers) -> list[str]:
    """Returns sentences on what is unknown in the programs, and is left alone by the change."""
    from scrapeplan.sources.rendering.layers import notes_on_untouched_parts

    paired = zip(sources, layers, strict=False)
    return [
        *notes_on_untouched_parts(
            layer for source, layer in paired if layer and isinstance(source, PulumiSource)
        )
    ]


def read_against(options: ReadOptions, wanted: Base, base: Tree) -> Revisions:
    """Returns the inputs of the working tree and of a base that is already at hand."""
    settings, root = options.settings, options.root
    working, notes, problems = Tree(base.top), list(base.notes), []
    stack = stacks.read(wanted.stack) if wanted.stack else None
    stack_jobs = scrape_configs.joined(stack.root, settings.scrape_configs) if stack else []
    # The scrape configs that --scrape-config named, as opposed to those in the stack file.
    job_flags = [] if list(options.job_paths) == stack_jobs else options.job_paths
    paths = _sources_with_paths(settings, root)
    in_trees = [*(path for _, path in paths if path), *job_flags]
    if not wanted.is_found and (in_trees or not options.programs):
        _require_counterparts(in_trees, wanted, base, notes)
    known: manifests.ResourceCache = {}
    new: reading.Layers = [
        Inventory()
        if source.is_rendered or _was_deleted(path, base)
        else reading.read_source(source, root, working, options.session, known)
        for source, path in paths
    ]
    by_path = {path: layer for (_, path), layer in zip(paths, new, strict=True)}

    old_settings = settings if stack else wanted.with_flags(settings)
    old_file, has_plan = None, stack is None
    old: reading.Layers
    try:
        if stack and (base_stack := _base_stack(stack, base, notes)):
            old_settings, has_plan = wanted.with_flags(base_stack.settings), True
            old_file = _stack_file(base_stack, base)
        old = [
            _base_layer(base, source, options, by_path, known, notes)
            for source in old_settings.sources
        ]
    except InputError as error:
        problems.append(base.plain(str(error)))
        old = [None if source.cluster else Inventory() for source in old_settings.sources]
        has_plan = False
    if any(source.is_rendered for source in (*old_settings.sources, *settings.sources)):
        from scrapeplan.sources.rendering import layers  # Plain files do not pay for the import.

        old_rendered, new_rendered = layers.read_both_sides(
            options.session, old_settings.sources, settings.sources, root, base
        )
        notes += layers.notes_on_untouched_parts(new_rendered.values())
        notes += options.session.notes
        old = [old_rendered.get(i, layer) for i, layer in enumerate(old)]
        new = [*(new_rendered.pop(i, layer) for i, layer in enumerate(new)), *new_rendered.values()]
    if not wanted.is_found:
        sources = (*old_settings.sources, *settings.sources)
        if unread := _unread_changes(options, sources, base):
            new = [*new, Inventory(unread=unread)]

    has_cluster = None in (*old, *new)
    live = None
    if not wanted.offline and (options.with_cluster or has_cluster):
        namespaces = {*options.also_namespaces, *(old_settings.namespaces or ())}
        live = reading.read_cluster(
            replace(options, also_namespaces=namespaces), reading.connect(options.choice)
        )
    if options.programs:
        from scrapeplan.sources.pulumi import layers as pulumi_layers  # Slow to import.

        old, new = pulumi_layers.with_programs(
            options, old_settings.sources, (old, new), live, working, base
        )
        notes += [
            note
            for note in (*options.session.notes, *_notes_on_programs(settings.sources, new))
            if note not in notes
        ]
    remaining = live and reading.without_deleted(
        live, _deleted(old_settings, root, by_path, old, new)
    )

    old_job_paths = options.job_paths
    if stack and not job_flags:
        old_job_paths = scrape_configs.joined(stack.root, old_settings.scrape_configs)
    old_jobs, jobs, problem = scrape_configs.read_both_sides(base, old_job_paths, options.job_paths)
    if problem:
        problems.append(problem)
    new_file = _stack_file(stack, working) if stack else None
    before, after = without_stack.with_own_requests_only(
        reading.overlaid(old_settings, old, live, old_jobs),
        reading.overlaid(settings, new, remaining, jobs),
    )
    return Revisions(
        Revision(refused_updates.with_refused_updates(after, before), new_file),
        Revision(before, old_file, has_plan, base.name_in_head),
        leaves_out_cluster=wanted.offline and has_cluster,
        notes=tuple(notes),
        base_problems=tuple(problems),
        stop=_deleted_source_message(stack, base) if stack else None,
    )


def _deleted(
    old_settings: Settings,
    root: Path,
    paths: Collection[str | None],
    old: reading.Layers,
    new: reading.Layers,
) -> set[Ref]:
    """Returns the objects that the change takes out of the cluster. `paths` are the head's."""
    followed, managed = [], []
    for (source, path), layer in zip(_sources_with_paths(old_settings, root), old, strict=False):
        # Files that have only left the stack's sources are still deployed.
        if isinstance(source, PulumiSource) or (
            path and (path in paths or _is_missing(Path(path)))
        ):
            followed.append(layer)
        if source.manage:
            managed.append(layer)
    # The plan alone decides what becomes of a managed monitor.
    planned = {ref for ref in reading.refs_in(managed) if ref.kind in ownership.MANAGED_KINDS}
    return reading.refs_in(followed) - reading.refs_in(new) - planned


def _unread_changes(
    options: ReadOptions, sources: Sequence[Source], base: Tree
) -> tuple[Unread, ...]:
    """Returns the changed paths in `path` and `gitops` folders that no source reads.

    Only those that may matter count, such as a manifest in a hidden folder, a link or a submodule.
    """
    named = (
        reading.path_of(source, options.root) for source in sources if source.path or source.gitops
    )
    in_base = {path for path in named if base.holds(path)}
    folders = {path for path in in_base if Path(path).is_dir() or base.find(path).is_dir()}
    if not folders or base.is_counterpart:
        return ()

    def from_top(path: str | Path) -> str:
        return Path(os.path.relpath(path, base.top)).as_posix()

    gitops_paths = {reading.path_of(source, options.root) for source in sources if source.gitops}
    used: set[str] = set()
    for path in in_base - gitops_paths:
        for start in (path, str(base.find(path))):
            relative = (os.path.relpath(file, start) for file in files.find(start))
            used.update(from_top(Path(path, file)) for file in relative)
    prefixes = tuple(f"{from_top(folder)}/".removeprefix("./") for folder in folders)
    changed = {path for path in trees.changed_paths(base) - used if path.startswith(prefixes)}
    if not changed:
        return ()
    from scrapeplan.sources.rendering import layers  # Most plain diffs do not pay for the import.

    return layers.unread_changes(options.session, sources, options.root, base, changed, used)


def _sources_with_paths(settings: Settings, root: Path) -> list[tuple[Source, str | None]]:
    """Returns each source with its path, which is None for the cluster and for a program."""
    return [
        (
            source,
            None
            if source.cluster or isinstance(source, PulumiSource)
            else reading.path_of(source, root),
        )
        for source in settings.sources
    ]


def _require_counterparts(paths: list[str], wanted: Base, base: Tree, notes: list[str]) -> None:
    """Raises InputError if the base covers none of the paths, and notes those that it lacks."""
    if not paths and not wanted.stack:
        raise InputError(
            "--base with --cluster needs the sources that are deployed to that cluster. Add "
            "-f PATH, -k DIR, --helm CHART, --gitops DIR or -s STACK. `scrapeplan check`, with "
            "no flags, prints those that it finds."
        )
    outside = [files.display_name(path) for path in paths if not base.holds(path)]
    if len(outside) == len(paths) and not wanted.stack:
        raise InputError(
            "--base: there is nothing to compare. Give -f a path inside the repository or, if the "
            "base is a folder, one that is relative to both that and the current folder."
        )
    if outside:
        notes.append(f"Taken to be the same in the base: {', '.join(sorted(outside))}.")
    for path in paths:
        base.require_submodules(path)


def _base_layer(
    base: Tree,
    source: Source,
    options: ReadOptions,
    shared: dict[str | None, Inventory | None],
    known: manifests.ResourceCache,
    notes: list[str],
) -> Inventory | None:
    """Reads a source as the base has it. A path outside the base takes its layer from `shared`."""
    if source.is_rendered or isinstance(source, PulumiSource):
        return Inventory()  # Both sides of it are read together.
    if not source.cluster:
        path = reading.path_of(source, options.root)
        if not base.holds(path):
            return shared.get(path) or Inventory()
        if _is_missing(base.find(path)):
            notes.append(f"{base.name(path)} is not in the base, so all of it counts as new.")
            return Inventory()
    optional = source.model_copy(update={"allow_empty": True})
    return reading.read_source(optional, options.root, base, options.session, known)


def _was_deleted(path: str | None, base: Tree) -> bool:
    """Returns whether the base has files at this path and the working tree has none."""
    if path is None or not base.holds(path):
        return False
    return _is_missing(Path(path)) and not _is_missing(base.find(path))


def _deleted_source_message(stack: stacks.StackFile, base: Tree) -> str | None:
    """Returns the error that `pulumi up` would stop with, if a stack's source was deleted."""
    for source, path in _sources_with_paths(stack.settings, stack.root):
        is_gone = path and source.path and _was_deleted(path, base)
        if path and is_gone and not (source.allow_empty and Path(path).exists()):
            return (
                f"The source {base.name(path)} is gone. Take it out of {base.name(stack.file)}, "
                "or keep its folder with a .gitkeep and give it `allowEmpty: true`."
            )
    return None


def _is_missing(path: Path) -> bool:
    """Returns whether the path is absent or has no manifests. Git stores no empty folders."""
    return not os.path.lexists(path) or not files.find(str(path))


def _base_stack(stack: stacks.StackFile, base: Tree, notes: list[str]) -> stacks.StackFile | None:
    """Reads the stack as the base has it, or adds a note and returns None if it has none."""
    folder = base.find(stack.root)
    # Without its own project file, the search would climb out of the base.
    if any(folder.glob("Pulumi.*")) and any(
        base.find(stack.file.parent).glob(f"Pulumi.{glob.escape(stack.name)}.*")
    ):
        return stacks.read(stack.name, folder)
    notes.append(f"The base has no stack {stack.name}, so all that it generates counts as new.")
    return None


def _stack_file(stack: stacks.StackFile, tree: Tree) -> Resource:
    """Returns a stack's settings as a Resource, so that an edit can be traced to its line."""
    document = files.read_documents(str(stack.file))[0]

    def line_of(path: FieldPath) -> int:
        return document.line_of(
            ("config", *(f"{stacks.PREFIX}{key}" for key in path[1:2]), *path[2:])
        )

    config = stack.settings.model_dump(mode="json", by_alias=True, exclude_none=True)
    origin = Origin(tree.plain(tree.name(stack.file)), line_of)
    return Resource(Ref("Stack", "", stack.name), {"config": config}, origin)
