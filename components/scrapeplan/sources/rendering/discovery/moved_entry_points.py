"""Entry points that a change moves, and objects that it moves from one entry point to another."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.sources.rendering.discovery.entry_points import EntryPoint
from scrapeplan.sources.rendering.repository import Repository, parent


def with_moves(
    before: Sequence[EntryPoint], after: Sequence[EntryPoint], home: Callable[[EntryPoint], str]
) -> list[EntryPoint]:
    """Returns the base's entry points, each that was moved marked with its new path.

    `home` names the environment that an entry point's path puts it in. A move to another
    environment is a deletion and an addition, unless that environment was itself renamed.
    """
    old_keys, new_keys = ({entry.key for entry in side} for side in (before, after))
    gone = [entry for entry in before if entry.key not in new_keys]
    added = [entry for entry in after if entry.key not in old_keys]
    if not (gone and added):
        return list(before)
    old_homes, new_homes = ({home(entry) for entry in side} for side in (before, after))

    def may_be_same(old: EntryPoint, new: EntryPoint) -> bool:
        is_renamed = home(old) not in {"", *new_homes} and home(new) not in {"", *old_homes}
        is_alike = (old.variant, old.is_sample) == (new.variant, new.is_sample)
        return is_alike and old.deploys == new.deploys and (home(old) == home(new) or is_renamed)

    pairs = [
        (_likeness(old, new), old, new) for old in gone for new in added if may_be_same(old, new)
    ]
    new_paths, taken = dict[tuple[str, str], str](), set[tuple[str, str]]()
    for likeness, old, new in sorted(pairs, key=lambda pair: -pair[0]):
        if likeness and old.key not in new_paths and new.key not in taken:
            new_paths[old.key] = new.source.target
            taken.add(new.key)
    return [replace(entry, moved_to=new_paths.get(entry.key)) for entry in before]


def _likeness(old: EntryPoint, new: EntryPoint) -> int:
    """Counts the objects that two entry points share, and twice those that are unchanged."""
    bodies = {obj.ref: obj.body for obj in old.objects}
    shared = [obj for obj in new.objects if obj.ref in bodies]
    return len(shared) + sum(obj.body == bodies[obj.ref] for obj in shared)


def moves_to_undeployed_folders(
    before: Sequence[EntryPoint], after: Sequence[EntryPoint], head: Repository, environment: str
) -> Iterator[Unread]:
    """Yields a record for each folder that objects moved to, if nothing shows that it is deployed.

    Every folder of manifests is taken for an entry point, so such a move would look harmless.
    """
    olds, news = ({entry.key: entry for entry in side} for side in (before, after))
    origins: dict[Ref, EntryPoint] = {}
    for key in sorted(olds.keys() & news.keys()):
        kept = {obj.ref for obj in news[key].objects}
        origins |= {obj.ref: olds[key] for obj in olds[key].objects if obj.ref not in kept}
    if not origins:
        return
    for key, entry in news.items():
        for obj in entry.objects:
            origin = origins.get(obj.ref)
            if origin and not _is_deployed_like(origin, entry, olds.get(key)):
                old_path, new_path = origin.source.target, entry.source.target
                yield Unread(
                    Location(head.name_of(obj.file or new_path)),
                    f"{obj.ref} moved from {old_path} to {new_path}, and nothing shows that "
                    f"{new_path} is deployed",
                    obj.ref,
                    setting=_environment_setting(environment, after),
                )
                break


def _is_deployed_like(origin: EntryPoint, entry: EntryPoint, in_base: EntryPoint | None) -> bool:
    """Returns whether an entry point that took over objects from another is as surely deployed."""
    if entry.deploys:
        return True
    if in_base is None:
        is_plain = not (origin.output or entry.output)
        return is_plain and not {*map(parent, origin.own)}.isdisjoint(map(parent, entry.own))
    has_server = any(obj.ref.kind in kinds.SERVERS for obj in in_base.objects)
    return entry.output is not None or origin.output is None or has_server


def _environment_setting(name: str, entries: Sequence[EntryPoint]) -> str:
    """Returns the line of `.scrapeplan.yaml` that lists these entry points as an environment."""
    folders = sorted({entry.source.target for entry in entries})
    return f"environments: {json.dumps({name or 'main': folders})}"
