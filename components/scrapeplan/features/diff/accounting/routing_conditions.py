"""The cases in which an edit on the way from a rule to a receiver is unknown after all.

Each function takes one changed field, and returns the reason as a clause, or None if the routing
of alerts has judged the edit.
"""

from scrapeplan.features.diff.accounting import conditions
from scrapeplan.features.diff.accounting.conditions import FieldEdit
from scrapeplan.features.diff.sides import Side
from scrapeplan.inventory.operator import alertmanagers
from scrapeplan.inventory.resources import Json, Ref
from scrapeplan.rules.alerting import senders
from scrapeplan.rules.alertmanager import merging


def hides_the_way(edit: FieldEdit) -> str | None:
    """Doubts an edit unless the input's alerts can be followed to receivers, before and after."""
    before, after = edit.scrapes.before.side, edit.scrapes.after.side
    if gap := after.alerting.gap or before.alerting.gap:
        return f"where alerts arrive is not known: {gap}"
    found = before.alerting.configurations.keys() | after.alerting.configurations.keys()
    present = {alertmanager.ref for alertmanager in before.inventory.of_kind("Alertmanager")}
    has_written_alerts = any(not alert.variant for alert in before.alerting.alerts)
    if not (found and has_written_alerts) or present - found:
        return "the alerts that take that way are not in the input"
    return None


def removes_an_alertmanager(edit: FieldEdit) -> str | None:
    """Doubts removing an item of `alerting.alertmanagers`, unless its alerts can be followed."""
    return None if edit.before is None else hides_the_way(edit)


def stops_an_alertmanager(edit: FieldEdit) -> str | None:
    """Doubts scaling an Alertmanager to zero, if the alerts that it gets are not known."""
    return conditions.scales_to_zero(edit) and hides_the_way(edit)


def moves_the_metrics(edit: FieldEdit) -> str | None:
    """Doubts a new `routePrefix` unless Alertmanager's own scrapes follow it, as its alerts do."""
    scrapes = edit.scrapes.after
    alertmanager = scrapes.side.inventory.get(edit.change.ref)
    prefix = alertmanager.spec.get("routePrefix", "") if alertmanager else ""
    for target in scrapes.targets.get(edit.change.ref, ()):
        if target.port == senders.WEB_PORT and target.path != senders.path_of(f"{prefix}/metrics"):
            return f"{target.monitor} may ask for its metrics at the old path"
    return hides_the_way(edit)


def cuts_off_a_sender(edit: FieldEdit) -> str | None:
    """Doubts an edit to a Service that gets alerts or samples, unless the alerts are followed."""
    destinations = edit.scrapes.before.side.alerting.destinations
    service = edit.change.before or edit.change.resource
    if any(service.ref in destination.evidence for destination in destinations):
        return hides_the_way(edit)
    return "a server sends its alerts or samples there"


def changes_a_label(edit: FieldEdit) -> str | None:
    """Doubts a changed label if alerts or samples take it where the input does not show."""
    if edit.before is None:
        return None
    side, ref = edit.scrapes.after.side, edit.change.ref
    writes = side.analysis.rules.loading.writes
    receivers = (side.inventory.get(chain[-1].receiver or ref) for chain in writes.chains(ref))
    # The alerts of a receiving server are routed without the labels that remote write adds.
    is_routed_on = any(receiver and receiver.spec.get("alerting") for receiver in receivers)
    if writes.leaves_input(ref) or is_routed_on or side.alerting.gap:
        return "which routes and receivers rely on that label is not worked out"
    return None


def changes_a_used_key(edit: FieldEdit) -> str | None:
    """Doubts a changed key that something reads, but for the routes in Alertmanager's file."""
    configured = edit.scrapes.after.side.inventory.of_kind("Alertmanager")
    is_configuration = edit.change.ref in map(merging.secret_of, configured)
    if is_configuration and edit.path[1:] == (alertmanagers.FILE_KEY,):
        return changes_a_receiver(edit)
    # The other keys are templates, and the operator's default configuration loads none.
    configurations = edit.scrapes.after.side.alerting.configurations.values()
    defaulted = {found.defaulted.place.object for found in configurations if found.defaulted}
    return None if edit.change.ref in defaulted else conditions.changes_a_used_key(edit)


def changes_a_receiver(edit: FieldEdit) -> str | None:
    """Doubts a configuration file that differs in more than its routes and inhibit rules."""
    before, after = edit.scrapes.before.side, edit.scrapes.after.side
    for ref in sorted(before.alerting.configurations.keys() & after.alerting.configurations.keys()):
        old, new = _file_of(ref, before), _file_of(ref, after)
        if "digest" not in old or "digest" not in new:
            continue
        old_digests, new_digests = _receiver_digests(old), _receiver_digests(new)
        for name, digest in new_digests.items():
            if old_digests.get(name, digest) != digest:
                return f"only a real notification shows whether the receiver {name} still works"
        if old["digest"] != new["digest"]:
            return "the effect of its global settings, templates and time intervals is not known"
    return hides_the_way(edit)


def _file_of(alertmanager: Ref, side: Side) -> Json:
    """Returns what the inventory keeps of an Alertmanager's configuration file, or {}."""
    secret = side.inventory.get(merging.secret_of(side.inventory.objects[alertmanager]))
    return secret.body.get(alertmanagers.FIELD, {}) if secret else {}


def _receiver_digests(file: Json) -> dict[str, str]:
    """Returns the digest of the URLs and keys of each receiver that notifies someone."""
    notifying = (receiver for receiver in file["receivers"] if receiver["notifies"])
    return {receiver["name"]: receiver["digest"] for receiver in notifying}
