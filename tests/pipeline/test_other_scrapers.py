"""Other scrapers give generated monitors their labels, and cost none its place or its labels."""

from dataclasses import replace

from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.kubernetes import names
from scrapeplan.pipeline import planning
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from tests.builders import (
    deployment,
    inventory,
    live_cluster,
    plan,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.worlds import ASKS
from tests.pipeline import stacks
from tests.scrapers import (
    allocator,
    collector,
    of_azure,
    pod_monitoring,
    service_scrape,
    vmagent,
    with_metadata,
)

APP = (deployment(annotations=ASKS), service())
KPS, OTEL = {"release": "kps"}, {"otel": "yes"}
PROMETHEUS = prometheus(serviceMonitorSelector={"matchLabels": KPS})
COLLECTOR = collector(serviceMonitorSelector={"matchLabels": OTEL})
AGENT = vmagent(selectAllByDefault=True)
SETTINGS = Settings.model_validate({"sources": [{"cluster": True}], "owner": "dev"})


def planned(*objects, forbidden=(), unanswered=()):
    cluster = replace(live_cluster(*APP, *objects), unanswered=frozenset(unanswered))
    forbidden = (*forbidden, *unanswered)
    cluster = replace(cluster, listed=cluster.listed - {*forbidden}, forbidden=frozenset(forbidden))
    return planning.make_plan(Inputs(SETTINGS, cluster, cluster)), cluster


def applied(*objects):
    return [each.body for each in planned(*objects)[0].objects]


def labels(found):
    """Those of each generated monitor."""
    monitors = (each for each in found.objects if each.ref.kind in kinds.MONITORS)
    return [{k: v for k, v in e.labels.items() if k != ownership.OWNER_LABEL} for e in monitors]


@rows(
    "objects, expected",
    collector=([COLLECTOR], [OTEL]),
    allocator=([allocator(serviceMonitorSelector={"matchLabels": OTEL})], [OTEL]),
    vmagent=(
        [vmagent(serviceScrapeSelector={"matchLabels": OTEL}, serviceScrapeNamespaceSelector={})],
        [OTEL],
    ),
    selector_with_an_unknown_value=(
        [collector(serviceMonitorSelector={"matchLabels": {"team": names.UNKNOWN}})],
        [{}],
    ),
    prometheus_comes_first=([PROMETHEUS, COLLECTOR, service_monitor("db", labels=OTEL)], [KPS]),
    prometheus_looks_elsewhere=(
        [prometheus(serviceMonitorNamespaceSelector=None, podMonitorSelector=None), COLLECTOR],
        [OTEL],
    ),
    covered_for_the_collector=([COLLECTOR, service_monitor(labels=OTEL)], []),
    not_selected_by_the_collector=([COLLECTOR, service_monitor()], [OTEL]),
    covered_for_prometheus=([PROMETHEUS, COLLECTOR, service_monitor(labels=KPS)], []),
    covered_for_the_collector_alone=([PROMETHEUS, COLLECTOR, service_monitor(labels=OTEL)], [KPS]),
    covered_for_vmagent=([AGENT, service_scrape()], []),
    covered_for_one_of_two=([AGENT, collector(serviceMonitorSelector={}), service_scrape()], [{}]),
    covered_for_vmagent_alone=([PROMETHEUS, AGENT, service_scrape()], [KPS]),
    covered_for_a_cloud=([pod_monitoring(), of_azure(service_monitor())], [{}]),
)
def test_a_new_request(objects, expected):
    assert labels(planned(*objects)[0]) == expected


def test_files_cannot_show_that_there_is_no_prometheus():
    assert labels(plan(*APP, AGENT, service_scrape())) == [{}]


def test_a_prometheus_that_cannot_be_read_is_assumed():
    assert labels(planned(AGENT, service_scrape(), forbidden=kinds.SERVERS)[0]) == [{}]
    assert labels(planned(COLLECTOR, service_monitor(), forbidden=kinds.SERVERS)[0]) == []


BUSY = [service_monitor(name, labels=OTEL) for name in ("a", "b")]


@rows(
    "before, after",
    busier_collector=([PROMETHEUS], [PROMETHEUS, COLLECTOR, *BUSY]),
    collector_with_a_monitor=([PROMETHEUS], [PROMETHEUS, COLLECTOR, service_monitor(labels=OTEL)]),
    prometheus_that_wants_no_label=([prometheus()], [prometheus(), COLLECTOR, *BUSY]),
    vmagent_with_a_scrape=([PROMETHEUS], [PROMETHEUS, AGENT, service_scrape()]),
    clouds=([PROMETHEUS], [PROMETHEUS, pod_monitoring(), of_azure(service_monitor(labels=KPS))]),
    prometheus_is_being_reinstalled=([PROMETHEUS], [AGENT, service_scrape()]),
    collector_wants_another_value=(
        [PROMETHEUS],
        [collector(serviceMonitorSelector={"matchLabels": {"release": "otel"}})],
    ),
    vmagent_alone=([AGENT], [AGENT, service_scrape()]),
    collector_alone=([COLLECTOR], [COLLECTOR, service_monitor(labels=OTEL)]),
)
def test_what_exists_stays_as_it_is(before, after):
    assert planned(*applied(*before), *after)[0].writes == []


def test_a_new_prometheus_leaves_the_collector_its_label():
    assert labels(planned(*applied(COLLECTOR), COLLECTOR, PROMETHEUS)[0]) == [KPS | OTEL]


ELSEWHERE = prometheus(serviceMonitorNamespaceSelector=None, podMonitorSelector=None)
BOTH = (*applied(COLLECTOR), COLLECTOR, PROMETHEUS)


@rows(
    "existing, others",
    label_beside_those_for_prometheus=(applied(*BOTH), [PROMETHEUS]),
    label_where_prometheus_does_not_look=(applied(ELSEWHERE, COLLECTOR), [ELSEWHERE]),
    beside_a_monitor_that_it_does_not_select=(applied(COLLECTOR), [service_monitor()]),
)
def test_a_failed_list_of_collectors_changes_nothing(existing, others):
    assert planned(*existing, *others, COLLECTOR)[0].writes == []
    assert planned(*existing, *others, unanswered=[COLLECTOR["kind"]])[0].writes == []


@rows(
    "written",
    not_yet_applied=collector(serviceMonitorSelector={"matchLabels": {"team": "a"}}),
    unknown_value=collector(serviceMonitorSelector={"matchLabels": {"otel": names.UNKNOWN}}),
    malformed=collector(enabled="yes"),
)
def test_the_running_collector_keeps_its_label_whatever_its_file_says(written):
    cluster = live_cluster(*APP, *applied(*BOTH), PROMETHEUS, COLLECTOR)
    sources = cluster.overlay(inventory(written))
    assert labels(planning.make_plan(Inputs(SETTINGS, sources, cluster))) == [KPS | OTEL]


def test_the_guard_counts_a_monitor_that_a_collector_would_lose():
    cluster = live_cluster(*APP, *applied(COLLECTOR), COLLECTOR)
    settings = SETTINGS.model_copy(update={"monitor_labels": KPS})
    (lost,) = stacks.lost_monitors(planning.make_plan(Inputs(settings, cluster, cluster)), cluster)
    assert lost.endswith("(hidden from opentelemetrycollector/monitoring/otel)")


def test_a_label_that_was_added_by_hand_is_not_taken_over():
    *others, monitor = sorted(applied(PROMETHEUS), key=lambda each: each["kind"])
    ours = {"manager": ownership.FIELD_MANAGER, "fieldsV1": {"f:metadata": {"f:labels": {}}}}
    edited = with_metadata(
        monitor, labels=monitor["metadata"]["labels"] | OTEL, managedFields=[ours]
    )
    assert labels(planned(*others, edited, PROMETHEUS, COLLECTOR)[0]) == [KPS]


def test_a_converted_copy_of_ours_is_neither_ours_nor_a_rival():
    existing = applied(AGENT)
    monitor = next(each for each in existing if each["kind"] == "ServiceMonitor")
    copy = monitor | {"apiVersion": AGENT["apiVersion"], "kind": "VMServiceScrape"}
    found, _ = planned(*existing, AGENT, copy)
    assert (found.writes, found.findings) == ([], ())
