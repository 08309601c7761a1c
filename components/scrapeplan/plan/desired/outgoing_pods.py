"""Serving the pods that still run from an earlier template, beside those of the current one.

A file may be ahead of the cluster, and a rollout may be stuck. Until the old pods are gone, the
Service selects both generations, and each is scraped by an endpoint of its own.
"""

import hashlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from scrapeplan.findings import catalog
from scrapeplan.findings.records import Finding
from scrapeplan.intents import keys, rules
from scrapeplan.intents.records import Intent, RequestedScrape
from scrapeplan.intents.rules import META
from scrapeplan.inventory.kubernetes import selectors, services, workloads
from scrapeplan.inventory.resources import Json, Labels, Ref, Resource, as_text, dig

_DECLARED_PORT = f"{META}pod_container_port_number"
_REQUEST_HASH = "__tmp_scrapeplan_request"
_HASH_MODULUS = 2**31 - 1


class Url(NamedTuple):
    """A scrape's URL without the pod's address."""

    port: int
    path: str
    scheme: str
    params: tuple[tuple[str, tuple[str, ...]], ...]

    @classmethod
    def of(cls, port: int, path: str, scheme: str, params: Json) -> "Url":
        pairs = sorted((name, tuple(values)) for name, values in params.items())
        return cls(port, path, scheme.lower(), tuple(pairs))


class RunningPods(NamedTuple):
    """What the cluster says of a subject's pods."""

    of: Callable[[Ref], Sequence[Resource]]
    # How the subject's generated monitor scrapes one pod now. The first call is slow.
    urls: Callable[[Ref, Resource], Collection[Url]]


NO_PODS = RunningPods(lambda _: (), lambda _subject, _pod: ())


class LimitedScrape(NamedTuple):
    scrape: RequestedScrape
    # Relabelings that keep the scrape to one generation of pods.
    rules: list[Json]


class _PodDifference(NamedTuple):
    """What tells a pod from those of the current template, in labels that discovery gives."""

    # The pod's scrape annotations, or nothing if they are the template's.
    annotations: Labels
    # The ports that only the pod declares, and those that only the template does.
    old_ports: set[int]
    new_ports: set[int]

    def rules_for_new_pods(self, port: int) -> list[Json]:
        """Returns relabelings that keep such pods off a port, or none if they may serve it."""
        if self.annotations:
            return _annotation_rules(self.annotations, rules.drop)
        return [rules.keep([_DECLARED_PORT], str(port))] if port in self.new_ports else []

    def rules_for_old_pods(self, port: int) -> list[Json]:
        """Returns relabelings that keep only such pods, or none if new ones may serve the port."""
        if self.annotations:
            return _annotation_rules(self.annotations, rules.keep)
        return [rules.keep([_DECLARED_PORT], str(port))] if port in self.old_ports else []


def widened_selector(selector: Json, subject: Ref, running: RunningPods) -> Json:
    """Returns the selector without the requirements that a pod which is scraped now does not meet.

    The monitor also keeps pods by their controller, so no other pod comes in. If no label would be
    left for a Service, the selector stays as it is, and `pipeline.successors` holds the subject.
    """
    unmet = [
        requirement
        for pod in running.of(subject)
        if not selectors.matches(selector, pod.labels) and running.urls(subject, pod)
        for requirement in selectors.unmet(selector, pod.labels)
    ]
    if not unmet:
        return selector
    widened = {
        "matchExpressions": [
            requirement
            for requirement in selectors.requirements(selector)
            if requirement not in unmet
        ]
    }
    has_label = selectors.equalities(widened) or not selectors.equalities(selector)
    return widened if has_label else selector


def with_ports_by_number(intent: Intent, running: RunningPods) -> Intent:
    """Returns the intent with a number for each port name that a scraped pod does not have."""
    subject, (workload, *other_members) = intent.subject.ref, intent.subject.members
    if other_members:
        return intent  # The members of a custom resource have different ports all the time.
    scrapes = []
    for scrape in intent.scrapes:
        lacking = (
            pod for pod in running.of(subject) if not services.port_number_in(pod, scrape.port)
        )
        is_new_name = any(running.urls(subject, pod) for pod in lacking)
        number = services.port_number_in(workload, scrape.port) if is_new_name else None
        scrapes.append(replace(scrape, port=number) if number else scrape)
    return replace(intent, scrapes=tuple(scrapes))


def scrapes_by_generation(
    intent: Intent, scrapes: Sequence[RequestedScrape], running: RunningPods
) -> list[LimitedScrape]:
    """Returns the scrapes in order, followed by those that only outgoing pods still need.

    A pod is outgoing if its own annotations or ports show that it predates the request, and the
    request replaces a URL that it is scraped on. Ending a scrape takes effect at once.
    """
    subject = intent.subject.ref
    current = [LimitedScrape(scrape, []) for scrape in scrapes]
    if len(intent.subject.members) > 1 or any(map(_rewrites_url, scrapes)):
        return current
    outgoing: dict[tuple[Url, str], LimitedScrape] = {}
    for pod, difference in _earlier_pods(intent, running.of(subject)):
        served = running.urls(subject, pod)
        asked = [(_url(limited.scrape, pod), limited) for limited in current]
        lost = set(served) - {url for url, _ in asked}
        gained = [
            (limited, only_new)
            for url, limited in asked
            if url not in served and (only_new := difference.rules_for_new_pods(url.port))
        ]
        if not (gained and lost):
            continue
        for limited, only_new in gained:
            limited.rules.extend(rule for rule in only_new if rule not in limited.rules)
        model = gained[0][0].scrape
        for url in lost:
            only_old = difference.rules_for_old_pods(url.port)
            outgoing[url, repr(only_old)] = LimitedScrape(_with_url(model, url), only_old)
    return [*current, *(outgoing[key] for key in sorted(outgoing))]


def outgoing_pods_finding(intent: Intent, outgoing: Sequence[LimitedScrape]) -> Finding:
    """Returns the warning for a subject whose objects also serve outgoing pods."""
    places = sorted({f":{limited.scrape.port}{limited.scrape.path}" for limited in outgoing})
    how = f"scraped on {', '.join(places)}" if places else "selected by their old labels"
    return catalog.NOT_IN_CLUSTER.finding(
        intent.subject.ref,
        f"pods of an earlier template still run, so they stay {how} until they are gone",
        "Deploy the workload, which `pulumi up` does not do, or finish its rollout.",
        intent.scrapes[0].place.locate(),
    )


def _rewrites_url(scrape: RequestedScrape) -> bool:
    """Returns whether the scrape's own relabelings decide the URL, as those for Istio do."""
    written = (rule.get("targetLabel", "") for rule in scrape.fields.get("relabelings", ()))
    return any(label.startswith("__") and not label.startswith("__tmp") for label in written)


def _earlier_pods(
    intent: Intent, pods: Sequence[Resource]
) -> Iterator[tuple[Resource, _PodDifference]]:
    """Yields the pods whose scrape annotations differ from the template's, or that lack a port."""
    workload, annotation_keys = intent.subject.members[0], list[str]()
    is_on_template = intent.convention and intent.scrapes[0].place.path[:1] == ("spec",)
    if is_on_template:
        present = {key for holder in (workload, *pods) for key in _pod_annotations(holder)}
        annotation_keys = sorted(filter(keys.is_read, present))

    def request_of(holder: Resource) -> Labels:
        return {key: as_text(_pod_annotations(holder).get(key)) for key in annotation_keys}

    request, ports = request_of(workload), _declared_ports(workload)
    for pod in pods:
        pod_request, pod_ports = request_of(pod), _declared_ports(pod)
        annotations = {} if pod_request == request else pod_request
        if annotations or ports - pod_ports:
            yield pod, _PodDifference(annotations, pod_ports - ports, ports - pod_ports)


def _pod_annotations(workload: Resource) -> Json:
    return dig(workloads.template(workload), "metadata", "annotations")


def _declared_ports(workload: Resource) -> set[int]:
    return {port.number for port in workloads.tcp_ports(workload)}


def _url(scrape: RequestedScrape, pod: Resource) -> Url:
    """Returns the URL on which the scrape would reach this pod."""
    scheme, params = scrape.fields.get("scheme", "http"), scrape.fields.get("params", {})
    return Url.of(services.port_number_in(pod, scrape.port) or 0, scrape.path, scheme, params)


def _with_url(scrape: RequestedScrape, url: Url) -> RequestedScrape:
    params = {name: list(values) for name, values in url.params}
    fields = scrape.fields | {"path": url.path, "scheme": url.scheme, "params": params}
    return replace(scrape, port=url.port, fields=fields)


def _annotation_rules(annotations: Labels, action: Callable[[list[str], str], Json]) -> list[Json]:
    """Returns relabelings that keep or drop the pods whose annotations have these values.

    They compare Prometheus's `hashmod` of the values, since an annotation may hold a token.
    """
    values = ";".join(annotations.values()).encode(errors="replace")
    digest = hashlib.md5(values, usedforsecurity=False).digest()
    hashing = {
        "action": "hashmod",
        "sourceLabels": [f"{META}pod_annotation_{rules.sanitised(key)}" for key in annotations],
        "modulus": _HASH_MODULUS,
        "targetLabel": _REQUEST_HASH,
    }
    return [hashing, action([_REQUEST_HASH], str(int.from_bytes(digest[8:]) % _HASH_MODULUS))]
