"""A program's own settings: its arguments, its environment and the configuration that it mounts.

Only the program knows what they do. For a scraped program, a changed setting is unknown if it
speaks of metrics or names the scraped port or path. For the operator, a scraper or an
Alertmanager, it is unknown unless it is routine, such as the log level. A well-known flag is
judged: it is safe if the scrapes agree with it.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from scrapeplan.features.diff.accounting import connections, references, scrape_path
from scrapeplan.features.diff.accounting.changes import DATA_KINDS, ChangedObject, OutlineKey
from scrapeplan.features.diff.accounting.references import Reference
from scrapeplan.features.diff.accounting.scrape_path import ScrapePath, Scrapes
from scrapeplan.features.diff.records import Unknown
from scrapeplan.inventory import kinds, outlines
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.outlines import MaskedSetting, digest
from scrapeplan.inventory.resources import (
    FieldPath,
    Json,
    Ref,
    Resource,
    as_mapping,
    as_mappings,
    as_text,
    as_texts,
    dig,
)

_FLAG = re.compile(r"--?([\w.-]+)(=\S*)?")
_NEXT_FLAG = re.compile(r"(?<=\S) +(?=--?[A-Za-z])")


class Verdicts(NamedTuple):
    unknown: list[Unknown]
    # The scraped workloads whose settings changed in ways that count as harmless.
    unjudged: list[Ref]


class _PlacedSetting(NamedTuple):
    """A setting, with the object and field that hold it and the container that gets it."""

    setting: MaskedSetting
    holder: Resource
    path: FieldPath
    container: str
    # The name of the flag, if the setting is one.
    flag: str = ""


def judge(changes: Sequence[ChangedObject], scrapes: ScrapePath) -> Verdicts:
    """Sorts the changed program settings into unknown ones and those that count as harmless."""
    verdicts = Verdicts([], [])
    for workload in _affected_workloads(changes, scrapes):
        unknown = [*_missing_inputs(workload, scrapes)]
        differing = _differing_settings(workload, scrapes)
        unknown += _first_relevant(differing, workload, scrapes)
        verdicts.unknown.extend(unknown)
        if differing and not unknown and scrapes.stays_scraped(workload):
            verdicts.unjudged.append(workload.ref)
    return verdicts


def _affected_workloads(
    changes: Sequence[ChangedObject], scrapes: ScrapePath
) -> Iterator[ChangedObject]:
    """Yields the workloads on the path that changed, or that live beside a changed outline."""
    edited = [
        change
        for change in changes
        if change.ref.kind in kinds.WORKLOADS and change.outlined_group is None
    ]
    seen = {change.ref for change in edited}
    for namespace in sorted(
        {change.ref.namespace for change in changes if change.outlined_group is not None}
    ):
        for new in scrapes.after.side.inventory.of_kind(*kinds.WORKLOADS, namespace=namespace):
            old = scrapes.before.side.inventory.get(new.ref)
            if old and new.ref not in seen and _uses_changed_data(new, scrapes):
                edited.append(ChangedObject(old, new))
    for change in edited:
        if change.verb == "changed" and scrapes.role(change) is scrape_path.Role.WORKLOAD:
            yield change


def _uses_changed_data(workload: Resource, scrapes: ScrapePath) -> bool:
    """Returns whether a Secret or ConfigMap that the pods use, or what makes it, changed."""
    before, after = scrapes.before, scrapes.after
    for reference in references.in_fields(_pod_spec(workload), workload.ref.namespace):
        for key in (*before.providers.of(reference), *after.providers.of(reference)):
            if before.outlines.digest(key) != after.outlines.digest(key):
                return True
    return False


def _missing_inputs(workload: ChangedObject, scrapes: ScrapePath) -> Iterator[Unknown]:
    """Yields the deleted Secrets, ConfigMaps and makers of them without which no pod starts."""
    spec, before = _pod_spec(workload.resource), scrapes.before
    for reference in references.in_fields(spec, workload.ref.namespace):
        if not reference.is_optional and not scrapes.after.providers.of(reference):
            for key in before.providers.of(reference):
                if not scrapes.after.side.inventory.get(key.ref):
                    deleted = ChangedObject(before.outlines.get(key), None, key.group)
                    yield deleted.unknown(f"the pods of {workload.ref} cannot start without it")


def _differing_settings(workload: ChangedObject, scrapes: ScrapePath) -> list[_PlacedSetting]:
    """Returns the settings that only one side has, the new ones first.

    A setting that follows a renumbered port is the same setting. One that stays behind is not.
    """
    assert workload.before is not None
    pairs = scrapes.target_pairs(workload)
    kept_ports = {new_target.port for _, new_target in pairs}
    moved = {
        digest(old_target.port): digest(new_target.port)
        for old_target, new_target in pairs
        if old_target.port not in kept_ports
    }
    old = [_renumbered(written, moved) for written in _settings(workload.before, scrapes.before)]
    new = list(_settings(workload.resource, scrapes.after))
    old_count, new_count = (Counter(written.setting for written in side) for side in (old, new))
    added = [written for written in new if new_count[written.setting] > old_count[written.setting]]
    return added + [
        written for written in old if old_count[written.setting] > new_count[written.setting]
    ]


def _renumbered(written: _PlacedSetting, moved: Mapping[str, str]) -> _PlacedSetting:
    """Returns a setting with the digests of old port numbers replaced by those of the new ones."""
    words = tuple(moved.get(word, word) for word in written.setting.ports_and_paths)
    return written._replace(setting=written.setting._replace(ports_and_paths=words))


def _first_relevant(
    differing: Sequence[_PlacedSetting], workload: ChangedObject, scrapes: ScrapePath
) -> list[Unknown]:
    """Returns a record for the first of the differing settings that may bear on scraping."""
    assert workload.before is not None
    targets = [target for pair in scrapes.target_pairs(workload) for target in pair]
    scraped = {digest(word) for target in targets for word in (target.port, target.path)}
    monitoring = _containers_on_the_path(workload.before, scrapes.before) if differing else ()
    is_scraped = scrapes.stays_scraped(workload)
    judged = _judged_flags(workload, scrapes) if differing else set()
    for setting, holder, path, container, flag in differing:
        if (container, flag) in judged and container not in monitoring:
            continue
        if container in monitoring:
            is_relevant = not setting.is_routine
            reason = "it is a setting of an operator, a scraper or an Alertmanager"
        elif scraped.intersection(setting.ports_and_paths):
            is_relevant = True
            reason = f"it names the port or path on which {workload.ref} is scraped"
        else:
            is_relevant = is_scraped and setting.is_about_metrics
            reason = f"it may change how {workload.ref} serves its metrics"
        if is_relevant:
            new_holder = holder
            if holder is workload.before:
                new_holder = workload.resource
            elif holder.ref.kind in DATA_KINDS:
                new_holder = scrapes.after.outlines.get(OutlineKey("", holder.ref)) or holder
            return [ChangedObject(holder, new_holder).unknown(reason, path)]
    return []


def _judged_flags(workload: ChangedObject, scrapes: ScrapePath) -> set[tuple[str, str]]:
    """Returns the containers and names of the well-known flags that agree with every scrape."""
    agreeing, doubted = set[tuple[str, str]](), set[tuple[str, str]]()
    for old_target, new_target in scrapes.target_pairs(workload):
        old = connections.server_of(old_target, scrapes.before.side)
        new = connections.server_of(new_target, scrapes.after.side)
        is_accepted = connections.is_accepted(old_target, new_target, scrapes)
        is_as_before = connections.keeps_its_scheme(old, new)
        behind_proxy = connections.flags_of_upstream(new_target, scrapes.after.side)
        agreeing |= behind_proxy & connections.flags_of_upstream(old_target, scrapes.before.side)
        for server in filter(None, (old, new)):
            container, program = server.container.get("name", ""), server.program
            for flag in (*program.addresses, program.tls_switch, program.certificate):
                agrees = is_accepted or (is_as_before and flag in program.addresses)
                (agreeing if flag and agrees else doubted).add((container, flag))
    return agreeing - doubted


def _containers_on_the_path(workload: Resource, side: Scrapes) -> list[str]:
    """Returns the monitoring containers, without agents whose settings never mention metrics."""
    containers = scrape_path.monitoring_containers(workload)
    settings = _settings(workload, side) if any(containers.values()) else ()
    scraping = {written.container for written in settings if written.setting.is_about_metrics}
    return [name for name, is_agent in containers.items() if name in scraping or not is_agent]


def _settings(workload: Resource, side: Scrapes) -> Iterator[_PlacedSetting]:
    """Yields each container's settings: command, arguments, variables and mounted files."""
    spec, base = _pod_spec(workload), (*workloads.template_path(workload.ref.kind), "spec")
    volumes = {volume.get("name"): volume for volume in as_mappings(spec.get("volumes"))}
    for group in ("containers", "initContainers"):
        for i, container in enumerate(spec.get(group, ())):
            name = container.get("name", "")
            for path, text in _inline_settings(container):
                # A shell command or JAVA_OPTS holds many flags, and each is a setting of its own.
                parts = [text] if "\n" in text else _NEXT_FLAG.split(text)
                for part in parts:
                    flag = match[1] if (match := _FLAG.fullmatch(part)) else ""
                    for setting in outlines.settings_in(part):
                        yield _PlacedSetting(
                            setting, workload, (*base, group, i, *path), name, flag
                        )
            for mount in as_mappings(container.get("volumeMounts")):
                volume, folder = volumes.get(mount.get("name")), as_text(mount.get("mountPath"))
                for reference in references.in_fields(volume, workload.ref.namespace):
                    yield from _stored_settings(reference, side, name, folder=folder)
            for reference in references.in_fields(container.get("envFrom"), workload.ref.namespace):
                yield from _stored_settings(reference, side, name)
            for variable in as_mappings(container.get("env")):
                for reference in references.in_fields(
                    variable.get("valueFrom"), workload.ref.namespace
                ):
                    yield from _stored_settings(
                        reference, side, name, as_text(variable.get("name"))
                    )


def _inline_settings(container: Json) -> Iterator[tuple[FieldPath, str]]:
    """Yields each flag with its value, and each variable, with its path in the container."""
    for field in ("command", "args"):
        words = as_texts(container.get(field))
        for i, word in enumerate(words):
            is_value = i > 0 and _awaits_a_value(words[i - 1]) and not word.startswith("-")
            if is_value and "\n" not in word:
                yield (field, i), f"{words[i - 1]}={word}"
            elif not (_awaits_a_value(word) and words[i + 1 : i + 2] and words[i + 1][:1] != "-"):
                yield (field, i), word
    for i, variable in enumerate(as_mappings(container.get("env"))):
        source = as_mapping(variable.get("valueFrom"))
        # The name of a generated ConfigMap changes with its content, which is compared by itself.
        value = variable.get(
            "value",
            [as_mapping(reference).get("key") or reference for reference in source.values()],
        )
        yield ("env", i), f"{variable.get('name')}={as_text(value)}"


def _awaits_a_value(word: str) -> bool:
    return word.startswith("-") and "=" not in word


def _stored_settings(
    reference: Reference, side: Scrapes, container: str, variable: str = "", folder: str = ""
) -> Iterator[_PlacedSetting]:
    """Yields the settings in a Secret or ConfigMap, as mounted in a folder or put in a variable."""
    is_for_metrics = bool(outlines.ABOUT_METRICS.search(variable))
    keys = (key for key in side.providers.of(reference) if key.ref.kind in DATA_KINDS)
    for holder in filter(None, map(side.outlines.get, keys)):
        for name, value in holder.body["data"].items():
            if reference.key_digest not in (None, digest(name)):
                continue
            for setting in value.settings:
                placed = setting._replace(
                    digest=setting.digest + folder,
                    is_about_metrics=setting.is_about_metrics or is_for_metrics,
                )
                yield _PlacedSetting(placed, holder, ("data", name), container)


def _pod_spec(workload: Resource) -> Json:
    return dig(workloads.template(workload), "spec")
