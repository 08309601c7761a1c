"""What a change costs in alerts, panels and series, under the edits that cause it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from scrapeplan.checks.relabeling import relabelings
from scrapeplan.checks.relabeling.relabelings import spelled
from scrapeplan.checks.rule import loading as rule_loading
from scrapeplan.checks.rule import never_firing
from scrapeplan.errors import RemoteError
from scrapeplan.features.diff import edits
from scrapeplan.features.diff.causes import Explainer
from scrapeplan.features.diff.effects import Effects
from scrapeplan.features.diff.records import Cause, Cost, Impact, Report, Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import counted, some
from scrapeplan.inventory import ownership, rulers, workloads
from scrapeplan.inventory.resources import Json, Ref, Resource
from scrapeplan.rules import loading
from scrapeplan.rules.alerts import Alert, Blindness, Comparison, Panel
from scrapeplan.rules.evaluation import Evaluation
from scrapeplan.rules.groups import Rule
from scrapeplan.rules.loading import Loading
from scrapeplan.rules.losses import Change, Loss
from scrapeplan.rules.scrapes import Scrape
from scrapeplan.rules.series import Series
from scrapeplan.sources.prometheus import series
from scrapeplan.sources.prometheus.client import Prometheus
from scrapeplan.targets import unlisted
from scrapeplan.targets.changes import TargetChange

_Causes = tuple[Cause, ...]


def added_to(
    report: Report,
    sides: tuple[Side, Side],
    effects: Effects,
    explainer: Explainer,
    running: Sequence[Prometheus] = (),
) -> Report:
    """Returns the report, which has its impacts, with what reads their series."""
    before, after = sides
    is_read = any(each.inventory.of_kind("PrometheusRule") for each in sides)
    if not (is_read or after.inventory.dashboards or running):
        return report
    comparison = _comparison(before, after, effects)
    today, unknown = _asked(comparison, running)
    found = comparison.blindness(today)
    blamer = _Blamer(sides, comparison, report.impacts, explainer)
    costs = tuple(_costs(found, blamer, report))
    by_impact = defaultdict[int, dict[Alert, None]](dict)
    for alert in found.alerts:
        for impact in filter(None, map(blamer.impact, alert.losses)):
            by_impact[id(impact)][alert] = None
    return replace(
        report,
        impacts=tuple(replace(each, alerts=tuple(by_impact[id(each)])) for each in report.impacts),
        costs=costs,
        has_series=today is not None,
        unknown=(*report.unknown, *unknown, *_doubts(costs, bool(running))),
        notes=(*report.notes, *_unread(found, after)),
    )


def _comparison(before: Side, after: Side, effects: Effects) -> Comparison:
    was = _working_jobs(before)
    known = {each.identity for each in was}
    lost = defaultdict[tuple[Ref | None, str], set[str | None]](set)
    for target in (each.target for each in effects.changes if each.effect == "lost"):
        services = (
            {target.service.name if target.service else None} if target.is_unlisted else set()
        )
        lost[target.server, target.pool] |= services

    def is_lost(scrape: Scrape) -> bool:
        """A pool that loses its targets may then be unpredicted, which does not bring them back."""
        services = lost.get((scrape.server, scrape.job.name))
        if services is None:
            return False
        return scrape.identity not in known or bool(services & {None, scrape.labels.get("service")})

    change = Change(
        Evaluation.index_of(before.targets, was),
        Evaluation.index_of(
            (each for each in effects.remaining if not each.is_unlisted),
            (each for each in _working_jobs(after) if not is_lost(each)),
        ),
        has_server=bool(before.analysis.prediction.servers),
    )
    return Comparison(change, *_loadings(before, after), after.inventory.dashboards)


def _loadings(before: Side, after: Side) -> tuple[Loading, Loading]:
    was, now = (rulers.in_inventory(side.inventory) for side in (before, after))
    if was and all(each.selector is None and each.resource.origin for each in (*was, *now)):
        # Older exports leave ruleSelector out, so such files do not show that no rule is loaded.
        refs = [each.ref for each in (*was, *now)]
        old, new = (loading.predict(e.inventory.changed(remove=refs)) for e in (before, after))
        return old, new
    old, new = before.analysis.rules.loading, after.analysis.rules.loading
    if any(not after.inventory.get(each.ref) for each in was):
        # A server was deleted, so none may be assumed in its place.
        new = loading.predict(after.inventory, has_every_server=True)
    return old, new


def _working_jobs(side: Side) -> list[Scrape]:
    """Returns the scrapes that cannot be listed, less those that are certain to fail."""
    jobs = {(each.server, each.pool): each.labels["job"] for each in side.unlisted}
    every = {(each.server, each.pool) for each in unlisted.targets(side.analysis.prediction)}
    found = []
    for each in side.analysis.rules.unlisted:
        key = each.server, each.job.name
        if key in jobs and not isinstance(each.labels.get("job"), str):
            # The report calls the job by its likely name, and the alerts go with that.
            found.append(replace(each, labels={**each.labels, "job": jobs[key]}))
        elif key in jobs or key not in every:
            found.append(each)
    return found


def _asked(
    comparison: Comparison, running: Sequence[Prometheus]
) -> tuple[Series | None, list[Unknown]]:
    """Returns today's series, or None, and what Prometheus left open."""
    if not running:
        return None, []
    try:
        today = series.count(running, comparison.observer.questions())
        if questions := comparison.questions(today):
            today = {**today, **series.count(running, questions)}
    except RemoteError as error:
        reason = "this is the offline answer, since Prometheus could not be asked"
        return None, [Unknown(f"{reason}: {str(error).removesuffix('.')}")]
    touched = comparison.change.touched.scrapes
    unseen = {each.monitor for each in touched if comparison.observer.is_unseen(each, today)}
    reason = (
        f"Prometheus has no series of {some(unseen)}, so the answer for those is the offline one"
    )
    return today, [Unknown(reason)] if unseen else []


class _Blamer:
    """Finds the edits behind each loss of series, and behind each rule that is no longer loaded."""

    def __init__(
        self,
        sides: tuple[Side, Side],
        comparison: Comparison,
        impacts: Sequence[Impact],
        explainer: Explainer,
    ) -> None:
        (self._before, self._after), self._explainer = sides, explainer
        self._old, self._new = comparison.before, comparison.after
        self._successors = comparison.versions.successors
        self._impacts: dict[object, Impact] = {}
        for impact in impacts:
            for target in filter(None, (each.before for each in impact.changes)):
                key = (target.server, target.pool) if target.is_unlisted else id(target)
                self._impacts.setdefault(key, impact)
        self.of_loss, self.of_selection = cache(self._of_loss), cache(self._of_selection)

    def impact(self, loss: Loss) -> Impact | None:
        if (scrape := loss.scrape) is None or loss.relabeling:
            return None
        key = id(scrape.target) if scrape.target else (scrape.server, scrape.job.name)
        return self._impacts.get(key)

    def of_alert(self, alert: Alert) -> list[_Causes]:
        if alert.state == "deleted":
            return [self._of_deletion(alert.rule)]
        if alert.state == "unloaded":
            return [self.of_selection(alert.rule)]
        # With no edit behind the loss, the rule has gone to a server that lacks the targets.
        found = (self.of_loss(each) or self.of_selection(alert.rule) for each in alert.losses)
        return list(dict.fromkeys(found))

    def _of_loss(self, loss: Loss) -> _Causes:
        scrape, successor, rule, recorder, _ = loss
        if recorder:
            return self._of_rule(recorder)
        assert scrape is not None
        if impact := self.impact(loss):
            return impact.causes
        if successor and successor.identity == scrape.identity:
            return ()
        monitor = self._after.inventory.get(successor.monitor) if successor else None
        if successor and rule and monitor and not ownership.is_generated(monitor):
            text = f"metricRelabelings of {monitor.ref} now have {spelled(rule)}"
            return (Cause(text, relabelings.locate(successor, rule, self._after.inventory)),)
        if scrape.target and successor and successor.target:
            return self._explainer.impact([TargetChange(scrape.target, successor.target)]).causes
        service = Ref(
            "Service", str(scrape.labels.get("namespace")), str(scrape.labels.get("service"))
        )
        for ref in filter(None, (scrape.monitor, service, scrape.server)):
            if found := edits.between(*self._versions(ref)):
                return tuple(each.cause for each in found)
        return (Cause(f"{scrape.monitor} no longer gives the same series"),)

    def _of_rule(self, old: Rule) -> _Causes:
        if not (new := self._successors.get(old)):
            return self._of_deletion(old.resource.ref)
        # `enforcedNamespaceLabel` changes the expression and the labels, and leaves the text.
        is_edited = new.text != old.text or (
            new.labels != old.labels and new.expression == old.expression
        )
        if is_edited and new.resource.ref in self._new.scopes:
            text = f"the recording rule {new.name} changed, and its series have other labels"
            return (Cause(text, new.location),)
        return self.of_selection(new.resource.ref)

    def _of_deletion(self, ref: Ref) -> _Causes:
        was, now = self._versions(ref)
        if now:
            return (Cause(f"rules were removed from {ref}, or renamed", now.locate("spec")),)
        return tuple(each.cause for each in edits.between(was, now))

    def _of_selection(self, ref: Ref) -> _Causes:
        inventory, old = self._after.inventory, self._old
        outcomes = self._new.outcomes[ref]
        fault = rule_loading.fault(inventory.objects[ref], outcomes, inventory)
        if fault and any(each.rejection for each in outcomes):
            return (Cause(f"{ref}: {fault.message}", fault.location),)
        found: list[Cause] = []
        for server in (e.server.ref for e in old.outcomes.get(ref, ()) if e.server and e.is_loaded):
            was, now = self._versions(server)
            if now and workloads.is_off(now):
                found.append(
                    Cause(f"{server} was scaled to 0 replicas", now.locate("spec", "replicas"))
                )
            else:
                found += (each.cause for each in edits.between(was, now, _selectors))
        for each in () if found else (ref, Ref("Namespace", "", ref.namespace)):
            found += (edit.cause for edit in edits.between(*self._versions(each), _labels))
        other = Cause(f"{ref}: {fault.message}" if fault else f"other servers now load {ref}")
        return tuple(found) or (other,)

    def _versions(self, ref: Ref) -> tuple[Resource | None, Resource | None]:
        return self._before.inventory.get(ref), self._after.inventory.get(ref)


def _selectors(server: Resource) -> Json:
    fields = (
        "ruleSelector",
        "ruleNamespaceSelector",
        "enforcedNamespaceLabel",
        "excludedFromEnforcement",
        "prometheusRulesExcludedFromEnforce",
    )
    return {"spec": {name: server.spec[name] for name in fields if name in server.spec}}


def _labels(resource: Resource) -> Json:
    return {"metadata": {"labels": dict(resource.labels)}}


def _costs(found: Blindness, blamer: _Blamer, report: Report) -> Iterator[Cost]:
    alerts = defaultdict[tuple[_Causes, bool], list[Alert]](list)
    panels = defaultdict[tuple[_Causes, bool], list[Panel]](list)
    for is_certain, rules, shown in (
        (True, found.alerts, found.panels),
        (False, found.doubtful_alerts, found.doubtful_panels),
    ):
        for alert in rules:
            for causes in blamer.of_alert(alert):
                alerts[causes, is_certain].append(alert)
        for panel in shown:
            for causes in dict.fromkeys(map(blamer.of_loss, panel.losses)):
                panels[causes, is_certain].append(panel)
    counts = defaultdict[tuple[_Causes, bool], dict[str, int]](dict)
    for loss, count in found.lost_series.items():
        by_namespace = counts[blamer.of_loss(loss), True]
        namespace = loss.scrape.object.namespace if loss.scrape else ""
        by_namespace[namespace] = by_namespace.get(namespace, 0) + count
    on_rules = [each for each in report.new_findings if each.object.kind == "PrometheusRule"]
    for key in dict.fromkeys((*alerts, *panels, *counts)):
        states = {(each.rule, each.state == "unloaded") for each in alerts[key]}
        told = (e for e in on_rules if (e.object, e.check not in never_firing.CHECKS) in states)
        yield Cost(*key, tuple(alerts[key]), tuple(panels[key]), counts[key], tuple(told))


def _doubts(costs: Sequence[Cost], was_asked: bool) -> Iterator[Unknown]:
    for cost in (each for each in costs if not each.is_certain):
        names = [each.name for each in cost.alerts] + [f'"{e.dashboard}"' for e in cost.panels]
        hint = "" if was_asked else "; --prometheus tells"
        cause = cost.causes[0]
        reason = f"{cause.text}, and {some(names)} may have no other source of its series{hint}"
        yield Unknown(reason, cause.location, is_in_base=cause.is_in_base)


def _unread(found: Blindness, after: Side) -> Iterator[str]:
    if found.unread:
        yield f"Rules whose PromQL cannot be read: {some(found.unread)}."
    if faulty := [f"{e.title} ({e.fault})" for e in after.inventory.dashboards if e.fault]:
        yield f"{counted(len(faulty), 'dashboard')} cannot be read: {some(faulty)}."
    if found.unread_queries:
        yield f"Queries in dashboards that cannot be read as PromQL: {found.unread_queries}."
