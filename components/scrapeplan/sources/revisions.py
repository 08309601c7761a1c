"""The inputs of the working tree and of a base, each laid over one reading of the cluster."""

import glob
import os
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.resources import FieldPath, Origin, Ref, Resource
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import files, manifests, reading, trees
from scrapeplan.sources.prometheus import scrape_configs
from scrapeplan.sources.pulumi import stacks
from scrapeplan.sources.trees import Tree
from scrapeplan.targets.kubernetes.controllers import rebuilt

# One inventory for each source, in order. None stands for the cluster.
_Layers = list[Inventory | None]


@dataclass(frozen=True, slots=True)
class Revision:
    inputs: Inputs
    # The stack's settings, under "config", so that an edit to them can be found and located.
    stack_file: Resource | None = None
    # False for a base that has no such stack, or cannot be read.
    has_plan: bool = True


@dataclass(frozen=True, slots=True)
class Revisions:
    head: Revision
    base: Revision | None = None
    leaves_out_cluster: bool = False
    notes: tuple[str, ...] = ()
    # Why `pulumi up` could not read the working tree, which is compared all the same.
    stop: str | None = None


@dataclass(frozen=True, slots=True)
class Request:
    settings: Settings
    # The folder that the paths of the sources are relative to.
    root: Path = Path()
    stack: str | None = None
    # Does to the base's settings what the flags did to `settings`.
    with_flags: Callable[[Settings], Settings] = lambda settings: settings
    with_cluster: bool = False
    offline: bool = False
    also_namespaces: Collection[str] = ()
    # Those of `--scrape-config`.
    job_paths: Sequence[str] = ()


def read(request: Request, base: str | None) -> Revisions:
    if base is not None:
        with trees.base(base) as tree:
            return _against(request, tree)
    working = trees.working()
    paths = _paths(request.settings, request.root)
    layers = [_layer(working, *each) for each in paths]
    live = reading.read_cluster(request.settings, request.also_namespaces)
    jobs = scrape_configs.read(scrape_configs.chosen(request.stack, request.job_paths))
    return Revisions(Revision(replace(reading.overlaid(request.settings, layers, live), jobs=jobs)))


def unusable_base(problem: str) -> str:
    return f"The base cannot be used, so losses may be unseen and findings count as new: {problem}"


def _against(request: Request, base: Tree) -> Revisions:
    working, notes = Tree(base.top), list(base.notes)
    paths = _paths(request.settings, request.root)
    named = [*(path for _, path in paths if path), *request.job_paths]
    _require_counterparts(request, named, base, notes)
    new = [Inventory() if _is_gone(path, base) else _layer(working, e, path) for e, path in paths]
    by_path = {path: layer for (_, path), layer in zip(paths, new, strict=True)}
    old_settings, old_file, has_plan = request.settings, None, request.stack is None
    try:
        if request.stack and (found := _base_stack(request.stack, base, notes)):
            old_settings, has_plan = request.with_flags(found.settings), True
            old_file = _stack_file(found, base)
        old_paths = _paths(old_settings, request.root)
        old = [_base_layer(base, *each, by_path, notes) for each in old_paths]
    except InputError as error:
        notes.append(unusable_base(base.plain(str(error))))
        old_paths, has_plan = _paths(old_settings, request.root), False
        old = [Inventory() if path else None for _, path in old_paths]
    has_cluster = None in (*old, *new)
    live = remaining = None
    if not request.offline and (request.with_cluster or has_cluster):
        live = reading.read_cluster(
            request.settings, {*request.also_namespaces, *(old_settings.namespaces or ())}
        )
        # Files that have only left the stack's sources are still deployed.
        followed = [
            layer
            for (_, path), layer in zip(old_paths, old, strict=True)
            if path and (path in by_path or _is_missing(Path(path)))
        ]
        deleted = _refs(followed) - _refs(new)
        remaining = rebuilt(live, live.changed(remove=deleted)) if deleted else live
    stack = stacks.read(request.stack) if request.stack else None
    new_file = _stack_file(stack, working) if stack else None
    job_paths = old_job_paths = scrape_configs.chosen(request.stack, request.job_paths)
    if stack and not request.job_paths:
        old_job_paths = scrape_configs.joined(stack.root, old_settings.scrape_configs)
    old_jobs, jobs, problem = scrape_configs.in_both(base, old_job_paths, job_paths)
    notes += [unusable_base(problem)] if problem else []
    return Revisions(
        Revision(replace(reading.overlaid(request.settings, new, remaining), jobs=jobs), new_file),
        Revision(
            replace(reading.overlaid(old_settings, old, live), jobs=old_jobs), old_file, has_plan
        ),
        leaves_out_cluster=request.offline and has_cluster,
        notes=tuple(notes),
        stop=_gone_source(stack, base) if stack else None,
    )


def _paths(settings: Settings, root: Path) -> list[tuple[Source, str | None]]:
    return [
        (
            each,
            each.path
            if each.path in (None, files.STDIN)
            else os.path.normpath(root / str(each.path)),
        )
        for each in settings.sources
    ]


def _require_counterparts(request: Request, paths: list[str], base: Tree, notes: list[str]) -> None:
    outside = [files.display_name(path) for path in paths if not base.holds(path)]
    if len(outside) == len(paths) and not request.stack:
        raise InputError(
            "--base: there is nothing to compare. Give -f a path inside the repository or, if the "
            "base is a folder, one that is relative to both that and the current folder."
        )
    if outside:
        notes.append(f"Taken to be the same in the base: {', '.join(sorted(outside))}.")
    for path in paths:
        base.require_whole(path)


def _is_gone(path: str | None, base: Tree) -> bool:
    if path is None or not base.holds(path):
        return False
    return _is_missing(Path(path)) and not _is_missing(base.find(path))


def _gone_source(stack: stacks.Stack, base: Tree) -> str | None:
    for source, path in _paths(stack.settings, stack.root):
        if path and _is_gone(path, base) and not (source.allow_empty and Path(path).exists()):
            return (
                f"The source {base.name(path)} is gone. Take it out of {base.name(stack.file)}, "
                "or keep its folder with a .gitkeep and give it `allowEmpty: true`."
            )
    return None


def _base_layer(
    base: Tree,
    source: Source,
    path: str | None,
    shared: dict[str | None, Inventory | None],
    notes: list[str],
) -> Inventory | None:
    if path and not base.holds(path):
        return shared.get(path) or Inventory()
    if path and _is_missing(base.find(path)):
        notes.append(f"{base.name(path)} is not in the base, so all of it counts as new.")
        return Inventory()
    return _layer(base, source.model_copy(update={"allow_empty": True}), path)


def _is_missing(path: Path) -> bool:
    """Git knows no empty folders."""
    return not os.path.lexists(path) or not files.find(str(path))


def _layer(tree: Tree, source: Source, path: str | None) -> Inventory | None:
    if path is None:
        return None
    start = str(tree.find(path))

    def name_of(file: str) -> str:
        return tree.name(path if file == start else Path(path, os.path.relpath(file, start)))

    return manifests.read(start, source.default_namespace, source.allow_empty, name_of)


def _base_stack(name: str, base: Tree, notes: list[str]) -> stacks.Stack | None:
    stack = stacks.read(name)
    folder = base.find(stack.root)
    # Without its own project file, the search would climb out of the base.
    if any(folder.glob("Pulumi.*")) and any(
        base.find(stack.file.parent).glob(f"Pulumi.{glob.escape(stack.name)}.*")
    ):
        return stacks.read(name, folder)
    notes.append(f"The base has no stack {stack.name}, so all that it generates counts as new.")
    return None


def _stack_file(stack: stacks.Stack, tree: Tree) -> Resource:
    document = files.read_documents(str(stack.file))[0]

    def line_of(path: FieldPath) -> int:
        return document.line_of(
            ("config", *(f"{stacks.PREFIX}{key}" for key in path[1:2]), *path[2:])
        )

    config = stack.settings.model_dump(mode="json", by_alias=True, exclude_none=True)
    origin = Origin(tree.plain(tree.name(stack.file)), line_of)
    return Resource(Ref("Stack", "", stack.name), {"config": config}, origin)


def _refs(layers: _Layers) -> set[Ref]:
    return {ref for layer in layers if layer for ref in layer.objects}
