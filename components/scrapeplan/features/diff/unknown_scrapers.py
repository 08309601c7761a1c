"""What a change may cost where other scrapers run, and the input cannot tell."""

import re
from collections import defaultdict
from collections.abc import Iterator
from urllib.parse import urlencode

from scrapeplan.checks import skipped
from scrapeplan.features.diff import edits, risks
from scrapeplan.features.diff.records import Unknown
from scrapeplan.features.diff.sides import Side
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds, scrapers, workloads
from scrapeplan.inventory.resources import Ref, Resource, as_mappings, as_texts, dig
from scrapeplan.inventory.scrapers import victoriametrics
from scrapeplan.targets import changes, engine
from scrapeplan.targets.changes import Scraped
from scrapeplan.targets.prometheus.scraping import Target

_VM_OPERATOR = re.compile(r"(^|/)victoriametrics/operator([:@]|$)")
_VM_SCOPE = re.compile(
    r"VM_ENABLEDPROMETHEUSCONVERTER_(PODMONITOR|PROBE|SCRAPECONFIG|SERVICESCRAPE)|WATCH_NAMESPACE"
)


def between(before: Side, after: Side) -> Iterator[Unknown]:
    for each in skipped.unanswered(after.inventory):
        yield Unknown(f"{each.reason}, so what the other scrapers lose is not known")
    yield from _unselected(before, after)
    yield from _of_unpredicted_kinds(before, after)
    yield from _of_vm_operator(before, after)


def _of_unpredicted_kinds(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each VMAgent that may no longer select a VMNodeScrape or its like."""
    scrapes = [e.ref for e in before.inventory.custom if e.ref.kind in victoriametrics.UNPREDICTED]
    for was in before.inventory.of_kind("VMAgent"):
        now = after.inventory.get(was.ref)
        if affected := some(
            ref
            for ref in scrapes
            if (old := _selection(was, ref.kind))
            and _selection(now, ref.kind) not in (old, ({}, {}))
        ):
            reason = f"it may no longer scrape for {affected}, whose targets are not predicted"
            yield _edited(was, now, reason)


def _selection(agent: Resource | None, kind: str) -> object:
    """Returns how the VMAgent selects the kind, or None if it scrapes none of it."""
    if agent is None or agent.spec.get("ingestOnlyMode") or agent.spec.get("replicaCount") == 0:
        return None
    labels, namespaces = victoriametrics.selectors_for(kind, agent.spec)
    return None if labels is None else (labels, namespaces)


def _of_vm_operator(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields the VictoriaMetrics operator, if it no longer runs or converts other monitors."""
    reason = "a VMAgent gets only the monitors that this operator watches and converts"
    for was in risks.left_undone(_vm_scope, before, after):
        yield _edited(was, after.inventory.get(was.ref), reason)


def _vm_scope(workload: Resource) -> set[str] | None:
    """Returns the settings that say what a running VictoriaMetrics operator looks after."""
    for container in dig(workloads.template(workload), "spec").get("containers", ()):
        if _VM_OPERATOR.search(container.get("image", "")) and not workloads.is_off(workload):
            return {
                f"{each['name']}={each.get('value') or each.get('valueFrom')}"
                for each in as_mappings(container.get("env"))
                if _VM_SCOPE.fullmatch(str(each.get("name")))
                and (each.get("valueFrom") or each.get("value") not in (None, "", "true"))
            } | {each for each in as_texts(container.get("args")) if "disableReconcileFor" in each}
    return None


def _edited(was: Resource, now: Resource | None, reason: str) -> Unknown:
    places = (each.cause.location for each in edits.between(was, now))
    location, verb = next(places, (now or was).locate()), "changed" if now else "was deleted"
    return Unknown(f"{was.ref} {verb}, and {reason}", location, was.ref, not now)


def _unselected(before: Side, after: Side) -> Iterator[Unknown]:
    """Yields each monitor that no scraper selects, and that a Prometheus elsewhere would lose."""
    old = before.analysis.prediction
    if old.servers or not old.other_servers or "Prometheus" in before.inventory.listed:
        return
    unselected = {
        each.ref
        for each in before.inventory.of_kind(*kinds.MONITORS)
        if all(outcome.status == "not-selected" for outcome in old.outcomes_of(each.ref))
    }
    if not unselected:
        return
    # Both sides have every monitor, so that one that stays is not taken for a successor.
    was, now = (engine.predict(scrapers.left_out(side.inventory)) for side in (before, after))
    found = changes.changes(*(Scraped(each.targets, each.cluster) for each in (was, now)))
    scraped = set(map(_asked, after.targets))
    lost = defaultdict[tuple[Ref, Ref], list[str]](list)
    for target in (each.target for each in found if each.effect == "lost"):
        if target.monitor in unselected and _asked(target) not in scraped:
            lost[target.monitor, target.object].append(target.probed)
    for (monitor, reached), probed in lost.items():
        kept = after.inventory.get(monitor)
        location = (kept or before.inventory.objects[monitor]).locate()
        what = f"probes {some(probed)}" if all(probed) else f"reaches {reached}"
        reason = (
            f"{monitor} no longer {what}, and a Prometheus that is not in the input may select it"
        )
        yield Unknown(reason, location, monitor, not kept)


def _asked(target: Target) -> tuple[Ref, int, str, str]:
    """Returns the object, port and path, and for a prober the query with the host and module."""
    query = urlencode(sorted(target.params.items()), doseq=True) if target.probed else ""
    return target.object, target.port, target.path, query
