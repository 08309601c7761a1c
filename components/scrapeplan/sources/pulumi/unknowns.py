"""Which of a program's objects can be judged although some values are unknown or secret."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial

from scrapeplan.errors import InputError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.index import Inventory, Unread
from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.inventory.outlines import ABOUT_METRICS
from scrapeplan.inventory.resources import FieldPath, Json, Origin, Ref, as_text, dotted
from scrapeplan.sources import manifests
from scrapeplan.sources.pulumi.objects import Declared, OtherSources
from scrapeplan.sources.rendering import unknown_values
from scrapeplan.sources.rendering.deployers.secret_placeholders import has_stand_in
from scrapeplan.sources.rendering.records import (
    changed_paths,
    leaves,
    mapping,
    value_at,
    with_value,
)

# Lists, mappings and numbers that no target depends on. The unknown text cannot stand for them.
_IRRELEVANT = re.compile(
    r".*\.(env|envFrom|resources|volumes|volumeMounts|\w+Probe|imagePullSecrets|securityContext"
    r"|affinity|tolerations|ownerReferences|loadBalancerSourceRanges|nodePort)(\[\d+\])?"
)
_VALUES = (("data",), ("stringData",), ("binaryData",))
# In objects of these kinds, only the fields that select, name and annotate pods decide a target.
_PLAIN_KINDS = (*kinds.WORKLOADS, "Service", "Namespace", "ConfigMap", "Secret")
_DESCRIPTIVE = re.compile(r"metadata\..*|spec\.(externalUrl|image)|.*\.annotations\..*")
_SELECTING = re.compile(r"metadata\.(name|namespace)|.*(metadata\.labels|[sS]elector)\..*|.*\.expr")
_IMAGE_OR_RESOURCES = re.compile(r".*ontainers\[\d+\]\.(image|resources\b.*)")
_CONTAINER_NAME = re.compile(r".*ontainers\[\d+\]\.name")
# What a label that nothing selects on is taken to be.
_UNKNOWN_LABEL = "unknown"


def with_unknowns_held(
    declared: Sequence[Declared], layers: OtherSources, live: Inventory | None
) -> list[Declared]:
    """Returns the programs with each object that needs an unknown value as the state has it."""
    is_selected_on = _label_readers(declared, [*layers[0], *layers[1], *filter(None, [live])])
    risky_changes = cache(partial(_risky_changes, declared, layers))
    return [_held(program, is_selected_on, risky_changes) for program in declared]


def _held(
    program: Declared,
    is_selected_on: Callable[[str], bool],
    risky_changes: Callable[[], list[Ref]],
) -> Declared:
    """Returns one program's objects, with a record of each that is not judged.

    An object that needs a secret is left out of both sides. It counts as touched by any change that
    could affect it, since a loss of its targets would not show.
    """
    olds = {(old.urn, old.ref): old for old in program.before}
    news = {(new.urn, new.ref): new for new in program.after}
    before, after, unread = program.before, [], list(program.unread)
    for new in program.after:
        old = olds.get((new.urn, new.ref))
        body = _settled(new.body, old.body if old else None, is_selected_on)
        needed = _first_needed(body)
        if needed is None:
            after.append(new._replace(body=body))
        elif old and _first_needed(old.body):
            before = [manifest for manifest in before if manifest is not old]
        elif old:
            after.append(old)
        elif unknown_values.occur_in(new.ref):
            after += [olds[key] for key in olds if key[0] == new.urn and key not in news]
        ref = None if unknown_values.occur_in(new.ref) else new.ref
        is_edited = old is None or (old.body != body and any(_edited_paths(old.body, body)))
        # A secret selector or label cannot be judged: we hold only a stand-in for its value,
        # which would not match the real value in a file or in the cluster.
        if path := needed or _first_secret_selector(body):
            is_secret = has_stand_in(as_text(value_at(body, path)))
            reason = (
                f"{ref or f'this {new.ref.kind}'} is not judged: {dotted(path)} "
                f"{'is marked as secret' if is_secret else 'is not known until `pulumi up`'}"
            )
            nearby = [other for other in risky_changes() if _may_affect(other, new.ref)]
            if nearby and not is_edited:
                reason += f", and the change to {nearby[0]} may affect it"
            is_touched = is_edited or bool(nearby) or not is_secret
            unread.append(Unread(new.origin.locate(*path), reason, ref, is_touched=is_touched))
        elif old and is_edited and (path := _first_secret(old.body)):
            reason = f"{ref} is not judged: {dotted(path)} is marked as secret in the state"
            unread.append(Unread(new.origin.locate(*path), reason, ref))
    for key, old in olds.items():
        if key not in news and (path := _first_secret(old.body)):
            reason = f"{old.ref} is deleted, and is not judged: {dotted(path)} is marked as secret"
            unread.append(Unread(old.origin.locate(), reason, old.ref))
    return Declared(before, after, unread)


def _label_readers(
    declared: Sequence[Declared], layers: Sequence[Inventory]
) -> Callable[[str], bool]:
    """Returns a function that tells whether any selector or relabeling may name a label's key."""

    @cache
    def words() -> str:
        bodies = [
            manifest.body for program in declared for manifest in (*program.before, *program.after)
        ]
        bodies += [resource.body for layer in layers for resource in layer.objects.values()]
        specs = (
            mapping(body, "spec").get("selector")
            if body["kind"] in (*kinds.WORKLOADS, "Service")
            else body.get("spec")
            for body in bodies
            if body["kind"] != "PrometheusRule" and kinds.is_used(body["apiVersion"], body["kind"])
        )
        return _as_label_name(json.dumps(list(specs)))

    return lambda key: f"_{_as_label_name(key)}_" in words()


def _as_label_name(text: str) -> str:
    return re.sub(r"\W", "_", text)


def _settled(body: Json, old: Json | None, is_selected_on: Callable[[str], bool]) -> Json:
    """Returns an object with a usable value for each unknown one that scraping does not need.

    `old` is the object in the state, and `is_selected_on` tells if anything reads a label's key.
    """
    for path, value in leaves(body) if unknown_values.occur_in(body) else ():
        if value != UNKNOWN:
            continue
        earlier = value_at(old, path)
        if path in _VALUES:
            body = with_value(
                body, path, dict.fromkeys(mapping(old, "data") | mapping(earlier), UNKNOWN)
            )
        elif _IRRELEVANT.fullmatch(dotted(path)):
            body = with_value(
                body, path, {} if earlier is None and isinstance(path[-1], int) else earlier
            )
        elif path[-3:-1] == ("metadata", "labels") and not is_selected_on(str(path[-1])):
            body = with_value(body, path, earlier or _UNKNOWN_LABEL)
    return body


def _first_needed(body: Json) -> FieldPath | None:
    """Returns the path of an unknown value without which an object cannot be judged, if any."""
    if path := unknown_values.first_decisive_path(body):
        return path
    if not (unknown_values.occur_in(body) and kinds.is_used(body["apiVersion"], body["kind"])):
        return None
    paths = [path for path, value in leaves(body) if unknown_values.occur_in(value)]
    is_read_whole = unknown_values.must_be_certain(body) and body["kind"] not in _PLAIN_KINDS
    for path in paths:
        field = dotted(path)
        if _CONTAINER_NAME.fullmatch(field) or (
            is_read_whole and not _DESCRIPTIVE.fullmatch(field)
        ):
            return path
    # The unknown text may also stand for a whole mapping, or for one word out of a fixed few.
    try:
        refusals = manifests.inventory_of([(body, Origin("", lambda _: 1))], "default").refusals
    except InputError:
        return min(paths, key=len, default=None)
    return next((refusal.path for refusal in refusals if refusal.path in paths), None)


def _first_secret_selector(body: Json) -> FieldPath | None:
    """Returns the path of a secret in a name, a label, a selector, a query or a `job`, if any."""
    if not (unknown_values.must_be_certain(body) and has_stand_in(as_text(body))):
        return None
    for path, value in leaves(body):
        is_job = path[-1] == "replacement" and value_at(body, (*path[:-1], "targetLabel")) == "job"
        if (is_job or _SELECTING.fullmatch(dotted(path))) and has_stand_in(as_text(value)):
            return path
    return None


def _first_secret(deployed: Json) -> FieldPath | None:
    """Returns the path of a deployed object's first field that is secret and decides targets."""
    return _first_needed(deployed) or _first_secret_selector(deployed)


def _edited_paths(old: Json, new: Json) -> Iterator[FieldPath]:
    """Yields an object's changed fields, but for images, resources and scaling that leaves pods."""
    for path in changed_paths(old, new):
        is_scaling = path == ("spec", "replicas") and value_at(new, path) != 0
        if not (is_scaling or _IMAGE_OR_RESOURCES.fullmatch(dotted(path))):
            yield path


def _risky_changes(declared: Sequence[Declared], layers: OtherSources) -> list[Ref]:
    """Returns the objects, of any source, whose change could cost another its targets."""
    olds = [manifest for program in declared for manifest in program.before]
    news = [manifest for program in declared for manifest in program.after]
    before, after = (
        {ref: resource.body for layer in others for ref, resource in layer.objects.items()}
        | {own.ref: own.body for own in side if not own.is_patch}
        for others, side in zip(layers, (olds, news), strict=True)
    )
    old_patches, new_patches = (
        {(own.ref, as_text(own.body)) for own in side if own.is_patch} for side in (olds, news)
    )
    risky = []
    for ref, body in {**before, **after}.items():
        old, new = before.get(ref), after.get(ref)
        if old == new or not unknown_values.must_be_certain(body) or ref.kind == "PrometheusRule":
            continue
        if old is None:
            # A new network policy can take a target away. A new workload or monitor cannot.
            is_risky = ref.kind not in (*_PLAIN_KINDS, *kinds.MONITORS)
        elif new is None:
            is_risky = ref.kind not in ("ConfigMap", "Secret")
        else:
            is_risky = any(_bears_on_scraping(old, new, path) for path in _edited_paths(old, new))
        if is_risky:
            risky.append(ref)
    return [*risky, *sorted(ref for ref, _ in old_patches ^ new_patches)]


def _bears_on_scraping(old: Json, new: Json, path: FieldPath) -> bool:
    if new["kind"] not in _PLAIN_KINDS or unknown_values.is_decisive(new, path):
        return True
    # It is a variable's name, beside its `value`, that speaks of metrics.
    setting = path[:-1] if path[-1] == "value" else path
    return bool(ABOUT_METRICS.search(as_text([value_at(side, setting) for side in (old, new)])))


def _may_affect(changed: Ref, other: Ref) -> bool:
    """Returns whether one object may bear on the targets or the alerts of another."""
    if changed.kind not in _PLAIN_KINDS or other.kind not in _PLAIN_KINDS:
        return True
    return (changed.namespace or changed.name) == (other.namespace or other.name)
