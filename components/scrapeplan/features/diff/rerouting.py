"""Adds to a report the alerts that no longer reach anyone, or reach others, with the causes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

from scrapeplan.checks import silencing
from scrapeplan.features.diff import edits
from scrapeplan.features.diff.edits import ObjectEdit
from scrapeplan.features.diff.records import Cause, Cost, Report, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.catalog import NO_ROUTE
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import some
from scrapeplan.inventory.operator import alertmanagers
from scrapeplan.inventory.resources import FieldPath, Json, Location, Ref, Resource, dotted
from scrapeplan.rules.alerting import unseen_alerts
from scrapeplan.rules.alerting.changes import Rerouting, RoutedAlert, RoutingChange
from scrapeplan.rules.alerting.delivery import Sent
from scrapeplan.rules.alertmanager import merging
from scrapeplan.rules.alertmanager.records import Place
from scrapeplan.rules.impact.alerts import AffectedReader
from scrapeplan.rules.loading.groups import PromqlRule

# The fields of a spec that decide where alerts go. For a kind that `_ROUTING_FIELDS` lacks, such
# as Alertmanager, every field in the inventory counts.
_SERVER_FIELDS = (
    *("alerting", "externalLabels", "prometheusExternalLabelName", "replicaExternalLabelName"),
    *("alertmanagersUrl", "labels", "alertDropLabels", "enforcedNamespaceLabel"),
)
_ROUTING_FIELDS = {
    "Prometheus": _SERVER_FIELDS,
    "ThanosRuler": _SERVER_FIELDS,
    "Service": ("selector", "ports"),
    "AlertmanagerConfig": ("route", "inhibit_rules", "receivers"),
}


def with_reroutings(report: Report, before: Side, after: Side) -> Report:
    """Returns the report with the alerts whose receivers change. It must have its other costs."""
    change = RoutingChange(before.alerting, after.alerting)
    finder = _CauseFinder(before, after, change, report)
    blind = report.blind_alerts
    certain = defaultdict[tuple[Cause, ...], list[AffectedReader]](list)
    doubtful = defaultdict[tuple[Cause, ...], list[str]](list)
    for rerouting in change.reroutings():
        rule = rerouting.after.rule
        if (rule.resource.ref, rule.name) in blind:
            continue  # Where an alert would go is beside the point once it cannot fire.
        if rerouting.effect == "doubtful":
            doubtful[finder.causes(rerouting)].append(rule.name)
        else:
            certain[finder.causes(rerouting)].append(_affected(rerouting))
    states = {alert.state for alerts in certain.values() for alert in alerts}
    # Alerts from outside the input are mentioned only if none of the input's own may be lost.
    if not (change.has_same_routes or doubtful or "unrouted" in states):
        for name, loss in _unseen_losses(before, after):
            doubtful[finder.of_loss(loss)].append(name)
    costs = (Cost(causes, True, tuple(alerts)) for causes, alerts in certain.items())
    settings = after.revision.inputs.settings
    warnings = silencing.without_silenced(_without_a_route(change), after.inventory, settings)
    return replace(
        report,
        costs=(*report.costs, *costs),
        unknown=(*report.unknown, *_doubts(doubtful)),
        new_findings=(*report.new_findings, *warnings),
    )


def _without_a_route(change: RoutingChange) -> Iterator[Finding]:
    """Yields a finding for each PrometheusRule whose new alerts match no route."""
    by_object = defaultdict[Ref, list[tuple[PromqlRule, Sent]]](list)
    for rule, sent in change.added_without_a_route():
        by_object[rule.resource.ref].append((rule, sent))
    for ref, alerts in by_object.items():
        (first, sent), names = alerts[0], some(rule.name for rule, _ in alerts)
        message = f"no route of {sent.destination.alertmanager} matches {names}, so nobody is told"
        fix = "Correct the labels, or add a route. `scrapeplan explain alert/NAME` shows both."
        yield NO_ROUTE.finding(ref, message, fix, first.location)


def _unseen_losses(before: Side, after: Side) -> Iterator[tuple[str, unseen_alerts.Loss]]:
    """Yields the alerts beyond the input that may be lost, each with a phrase for them."""
    old, new, unread = before.alerting, after.alerting, after.inventory.unread
    losses = unseen_alerts.on_unused_routes(old, new)
    for loss in losses:
        matching = f" with {{{', '.join(map(str, loss.matchers))}}}" if loss.matchers else ""
        yield f"alerts{matching} from outside the input", loss
    if unread and not losses and (lost := unseen_alerts.of_any_alert(old, new)):
        yield f"alerts in a part that was not read ({unread[0].reason})", lost


def _affected(rerouting: Rerouting) -> AffectedReader:
    """Returns the report's record of an alert that reaches nobody, or other receivers."""
    effect, before, after, remaining = rerouting
    rule, is_moved = after.rule, effect == "rerouted"
    return AffectedReader(
        rule.name,
        "alert",
        rule.resource.ref,
        selector="",
        state="rerouted" if is_moved else "unrouted",
        location=rule.location,
        went_to=before.reach.receivers,
        goes_to=after.reach.receivers if is_moved else remaining,
    )


def _doubts(alerts: Mapping[tuple[Cause, ...], list[str]]) -> Iterator[Unknown]:
    """Yields one unknown for each edit, wherever it is made, after which alerts may be lost."""
    by_edit = defaultdict[str, list[tuple[Cause, ...]]](list)
    for causes in alerts:
        by_edit[causes[0].text].append(causes)
    for alike in by_edit.values():
        edit, why = alike[0][0], alike[0][-1]
        names = some(name for causes in alike for name in alerts[causes])
        edited = "" if edit.text == why.text else f"{edit.text}, and "
        reason = f"{edited}{names} may no longer reach anyone: {why.text}"
        yield Unknown(reason, edit.location, is_in_base=edit.is_in_base)


class _CauseFinder:
    """Finds the edits to an alert's labels, and to the objects on its way to a receiver."""

    def __init__(self, before: Side, after: Side, change: RoutingChange, report: Report) -> None:
        self._before, self._after, self._change = before, after, change
        self._impacts = {impact.object: impact for impact in report.impacts}
        self._edits = cache(self._edits_to)
        self._by_way: dict[Hashable, list[Cause]] = {}

    def causes(self, rerouting: Rerouting) -> tuple[Cause, ...]:
        """Returns the edits and then, unless the alert still reaches someone, what follows."""
        effect, before, after, _ = rerouting
        # Thousands of alerts may share one way, with hundreds of routes on it.
        way = effect, *(tuple(sent.key for sent in side.sent) for side in (before, after))
        if way not in self._by_way:
            self._by_way[way] = list(self._of_way(before.sent, after.sent))
            if effect != "rerouted":
                self._by_way[way].append(_consequence(after.sent))
        causes = [
            *self._of_rule(before.rule, after.rule, "the alert"),
            *self._of_results(before, after),
            *self._by_way[way],
        ]
        fallback = Cause("the objects on its way to a receiver changed")
        return tuple(dict.fromkeys(causes)) or (fallback,)

    def of_loss(self, loss: unseen_alerts.Loss) -> tuple[Cause, ...]:
        """Returns the edits on the way of alerts that the input lacks, and then what follows."""
        return (*self._of_way(loss.before, loss.after), _consequence(loss.after))

    def _of_rule(self, old: PromqlRule, new: PromqlRule, subject: str) -> Iterator[Cause]:
        """Yields the edits to a rule's name and labels, and its move to another server."""
        if old.name != new.name:
            yield Cause(f"{old.name} was renamed", new.resource.locate(*new.path, "alert"))
        if old.resource.body != new.resource.body:
            for label in sorted(self._change.matched_labels):
                was, now = (rule.labels.get(label) for rule in (old, new))
                if was != now:
                    text = edits.describe_value(f"{subject}'s label {label}", was, now)
                    yield Cause(text, new.resource.locate(*_label_path(new, label)))
        servers = self._after.alerting.servers_of(new)
        if servers != self._before.alerting.servers_of(old):
            text = f"{new.resource.ref} is now loaded by {some(filter(None, servers))}"
            yield Cause(text, new.resource.locate("metadata", "labels"))

    def _of_results(self, before: RoutedAlert, after: RoutedAlert) -> Iterator[Cause]:
        """Yields the edits that give the expression's results other labels."""
        old, new = before.result, after.result
        matched = self._change.matched_labels
        labels = some(label for label in matched if old.labels.get(label) != new.labels.get(label))
        if not labels:
            return
        edited = [rule for rule in new.recorders if rule.name in self._change.changed_recordings]
        edited += [after.rule] if before.rule.text != after.rule.text else []
        for rule in edited:
            text = f"the rule {rule.name} changed, and with it the label {labels} of its results"
            yield Cause(text, rule.location)
        if not edited and (scrape := old.scrape or new.scrape):
            if impact := self._impacts.get(scrape.object):
                yield from impact.causes
            else:
                yield from edits.to_object(scrape.monitor, self._before, self._after)

    def _of_way(self, was_sent: Sequence[Sent], is_sent: Sequence[Sent]) -> Iterator[Cause]:
        """Yields the edits to the servers, Services, Alertmanagers and routes that an alert met."""
        refs, places = list[Ref | None](), list[Place]()
        for side, alerts in ((self._before, was_sent), (self._after, is_sent)):
            for server, destination, _, routing in alerts:
                refs += (server, *destination.evidence)
                if not (routing and destination.alertmanager):
                    continue
                refs.append(merging.secret_of(side.inventory.objects[destination.alertmanager]))
                for receiver, routes, _ in routing.deliveries:
                    places += (receiver.place, *(route.place for route in routes))
                if inhibition := routing.inhibition:
                    places.append(inhibition.rule.place)
                    yield from self._of_inhibitor(inhibition.source.get("alertname"))
        paths = defaultdict[Ref, set[FieldPath]](set)
        for place in places:
            paths[place.object].add(place.path)
        namespaces = [Ref("Namespace", "", ref.namespace) for ref in paths if ref.kind != "Secret"]
        for ref in dict.fromkeys(filter(None, (*refs, *paths, *namespaces))):
            edited = self._edits(ref)
            met = [edit for edit in edited if _part_edited(edit) in paths[ref]]
            yield from (_reworded(edit, ref) for edit in met or edited)
        for problem in self._after.alerting.problems:
            if problem.place.object in (*refs, *paths):
                yield Cause(problem.reason, problem.place.locate())

    def _of_inhibitor(self, name: str | None) -> Iterator[Cause]:
        """Yields the edits to an alert that always fires."""
        old, new = (
            next((rule for rule in side.alerting.always_firing if rule.name == name), None)
            for side in (self._before, self._after)
        )
        if old and new:
            yield from self._of_rule(old, new, new.name)
        elif rule := new or old:
            text = f"{name} {'now always fires' if new else 'no longer fires at all times'}"
            yield Cause(text, rule.location, is_in_base=new is None)

    def _edits_to(self, ref: Ref) -> list[ObjectEdit]:
        """Returns the edits to those fields of an object that decide where alerts go."""
        old, new = self._before.inventory.get(ref), self._after.inventory.get(ref)
        if ref.kind == "Secret" and old and new:
            old, new = _file_in(old), _file_in(new)
            return edits.between(old, new, lambda file: file.body) if old and new else []
        # Nothing is kept of a spec that does not load, so every field would seem to be gone.
        if old and new and ("invalid" in new.spec or "unknown" in new.spec):
            return []
        return edits.between(old, new, _routing_fields)


def _consequence(alerts: Sequence[Sent]) -> Cause:
    """Returns why an alert may reach nobody, at the destination where it gets furthest."""
    furthest = max(alerts, key=lambda sent: sent.routing is not None)
    gaps = furthest.routing.gaps if furthest.routing else ()
    location = gaps[0].place.locate() if gaps else Location()
    return Cause(furthest.why_not_notified, location, is_consequence=True)


def _reworded(edit: ObjectEdit, ref: Ref) -> Cause:
    """Returns an edit's cause, without the word `notifies`, which is no field of Alertmanager."""
    if edit.path[-1:] != ("notifies",):
        return edit.cause
    return edit.cause._replace(
        text=f"the integrations of {dotted(edit.path[:-1])} in {ref} changed"
    )


def _label_path(rule: PromqlRule, label: str) -> FieldPath:
    """Returns where a rule's label is set: on the rule, unless only its group has it."""
    if rule.variant:
        return (*rule.path, "labels", label)
    *group_path, _, index = rule.path
    own = rule.resource.spec["groups"][group_path[-1]]["rules"][index].get("labels") or {}
    return (*(group_path if label in rule.labels.keys() - own else rule.path), "labels", label)


def _routing_fields(resource: Resource) -> Json:
    """Returns those of an object's fields that decide where alerts go."""
    kind, spec = resource.ref.kind, resource.spec
    fields = {field: spec[field] for field in _ROUTING_FIELDS.get(kind, spec) if field in spec}
    is_selected = kind in ("AlertmanagerConfig", "Namespace")
    return {"metadata": {"labels": dict(resource.labels) if is_selected else {}}, "spec": fields}


def _file_in(secret: Resource) -> Resource | None:
    """Returns a Secret's routes, inhibit rules and receivers as an object, if it has any."""
    kept = secret.body.get(alertmanagers.FIELD, {})
    if "route" not in kept:
        return None
    receivers = [{key: item[key] for key in ("name", "notifies")} for item in kept["receivers"]]
    body = {"route": kept["route"], "inhibit_rules": kept["inhibit_rules"], "receivers": receivers}
    return Resource(secret.ref, body, secret.origin and secret.origin.inside(*kept["path"]))


def _part_edited(edit: ObjectEdit) -> FieldPath:
    """Returns the path of the innermost route, receiver or inhibit rule that holds an edit."""
    ends = [
        i + (1 if step == "route" else 2)
        for i, step in enumerate(edit.path)
        if step in ("route", "routes", "receivers", "inhibit_rules")
    ]
    return edit.path[: max(ends, default=0)]
