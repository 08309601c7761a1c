"""`diff` on Probes that share a host or a prober."""

from scrapeplan.reports import change_phrases
from tests.builders import (
    as_yaml,
    deployment,
    ingress,
    manifest,
    pod_template,
    probe,
    prometheus,
    rows,
    service,
    service_monitor,
)
from tests.checks.worlds import policy
from tests.features.diff.comparing import compare
from tests.scrapers import collector

SERVER = prometheus(probeSelector={}, probeNamespaceSelector={})
WEB = {"selector": {"matchLabels": {"app": "web"}}}


def static(name, *hosts, url="blackbox:9115", module="http"):
    spec = {"prober": {"url": url}, "module": module}
    return probe(name, spec=spec, staticConfig={"static": list(hosts)})


def through(url, module="http"):
    return probe(f"{url}-{module}", spec={"prober": {"url": url}, "module": module}, ingress=WEB)


def effects(before, after):
    report = compare(before, after)
    found = sorted((e.effect, e.target.probed) for each in report.impacts for e in each.changes)
    return found + [each.reason for each in report.unknown]


ONE, SITE = static("one", "a"), ingress("web", "a")


@rows(
    "before, after, expected",
    duplicate_removed=([ONE, static("two", "a")], [ONE], [("changed", "a")]),
    with_a_host_of_its_own=(
        [ONE, static("two", "a", "b")],
        [ONE],
        [("changed", "a"), ("lost", "b")],
    ),
    other_module_removed=([ONE, static("two", "a", module="tcp")], [ONE], [("lost", "a")]),
    other_prober_removed=([ONE, static("two", "a", url="eu")], [ONE], [("lost", "a")]),
    other_prober_of_an_ingress_removed=(
        [SITE, through("eu"), through("us")],
        [SITE, through("us")],
        [("lost", "http://a/")],
    ),
    prober_of_an_ingress_replaced=(
        [SITE, through("eu")],
        [SITE, through("us")],
        [("changed", "http://a/")],
    ),
)
def test_a_host_that_two_probes_share(before, after, expected):
    assert effects([SERVER, *before], [SERVER, *after]) == expected


def exporter(port=9115, namespace="monitoring", **spec):
    return service("blackbox", ports=[{"port": port}], namespace=namespace, **spec)


GONE = "service/monitoring/blackbox was deleted, and it is the prober for a"


@rows(
    "url, before, after, expected",
    deleted=("blackbox.monitoring:9115", [exporter()], [], [GONE]),
    full_name=("blackbox.monitoring.svc.cluster.local:9115", [exporter()], [], [GONE]),
    beside_the_server=("blackbox:9115", [exporter()], [], [GONE]),
    renumbered=(
        "blackbox.monitoring.svc:9115",
        [exporter()],
        [exporter(80)],
        ["service/monitoring/blackbox no longer has the port 9115, and it is the prober for a"],
    ),
    headless=("blackbox:9115", [exporter(clusterIP="None")], [exporter(80, clusterIP="None")], []),
    kept=("blackbox:9115", [exporter()], [exporter()], []),
    never_in_the_input=("blackbox:9115", [], [], []),
    of_another_namespace=("blackbox:9115", [exporter(namespace="shop")], [], []),
    outside_the_cluster=("blackbox.monitoring.example:9115", [exporter()], [], []),
)
def test_the_service_of_the_prober(url, before, after, expected):
    shared = [SERVER, static("one", "a", url=url)]
    assert effects([*shared, *before], [*shared, *after]) == expected


def running(name="blackbox", port="http", **spec):
    ports, labels = {port: 9115}, spec.pop("labels", {"app": "blackbox"})
    return deployment(name, ports=ports, namespace="monitoring", labels=labels, **spec)


def front(name="blackbox", port=80, target=9115, **spec):
    ports = [{"port": port, "targetPort": target}]
    spec.setdefault("selector", {"app": "blackbox"})
    return service(name, ports=ports, namespace="monitoring", **spec)


def via(url):
    return static("one", "a", url=url)


FRONT = front(target="http")
THROUGH_FRONT = [SERVER, FRONT, via("blackbox.monitoring:80")]
NO_PODS = (
    "service/monitoring/blackbox no longer reaches deployment/monitoring/blackbox on port 80, "
    "and it is the prober for a"
)


@rows(
    "before, after, expected",
    deleted=([running()], [], [NO_PODS]),
    scaled_to_zero=([running()], [running(replicas=0)], [NO_PODS]),
    relabelled=([running()], [running(labels={"app": "prober"})], [NO_PODS]),
    port_renamed=([running()], [running(port="web")], [NO_PODS]),
    renamed=([running()], [running("prober")], []),
    one_of_two_deleted=([running(), running("prober")], [running()], []),
    never_in_the_input=([], [], []),
    shut_out=([running()], [running(), policy(namespace="monitoring")], [("lost", "a")]),
    let_in_on_the_pods_port=(
        [running()],
        [running(), policy(namespace="monitoring", ingress=[{"ports": [{"port": 9115}]}])],
        [],
    ),
)
def test_the_pods_of_the_prober(before, after, expected):
    assert effects([*THROUGH_FRONT, *before], [*THROUGH_FRONT, *after]) == expected


def fence(name="fence", **labels):
    return policy(name, "monitoring", podSelector={"matchLabels": labels})


ASKS, MOVED, LOST = via("blackbox:80"), ("changed", "a"), ("lost", "a")
WORKING = [front(), running(), ASKS]
TEMPLATE = pod_template({"app": "blackbox", "track": "extra"}, ports={})
JOB = manifest("batch/v1", "Job", "setup", "monitoring", spec={"template": TEMPLATE})
CANARY = running("canary", labels={"app": "blackbox", "track": "extra"})
ALIAS = manifest(
    "v1",
    "Service",
    "alias",
    "monitoring",
    spec={"type": "ExternalName", "externalName": "blackbox.monitoring.svc.cluster.local"},
)
SET = running(serviceName="blackbox") | {"kind": "StatefulSet"}
BY_POD = [front(clusterIP="None"), SET, via("blackbox-1.blackbox.monitoring.svc:9115")]
FAR = [front(), running(), via("blackbox.monitoring.svc.eu.example:80")]


def unanswered(predicate, name="blackbox"):
    return f"service/monitoring/{name} {predicate}, and it is the prober for a"


@rows(
    "before, after, expected",
    the_url_has_another_port=(
        WORKING,
        [front(), running(), via("blackbox:81")],
        [MOVED, unanswered("has no port 81")],
    ),
    renamed_in_both=(WORKING, [front("prober"), running(), via("prober:80")], [MOVED]),
    renamed_differently=(
        WORKING,
        [front("prober"), running(), via("probe:80")],
        [MOVED, unanswered("is not in the input, unlike service/monitoring/blackbox", "probe")],
    ),
    renamed_with_its_selector=(
        WORKING,
        [front("prober", selector={"app": "prober"}), running(), via("prober:80")],
        [
            MOVED,
            unanswered("no longer reaches deployment/monitoring/blackbox on port 80", "prober"),
        ],
    ),
    moved_out_of_the_cluster=(WORKING, [via("prober.example:80")], [MOVED]),
    another_target_port=(
        WORKING,
        [front(target=8080), running(), ASKS],
        [
            unanswered(
                "leads to port 8080 of deployment/monitoring/blackbox, which is not declared there"
            )
        ],
    ),
    only_a_job_is_left=([*WORKING, JOB], [front(), ASKS, JOB], [NO_PODS]),
    a_job_is_shut_out=(WORKING, [*WORKING, JOB, fence(track="extra")], []),
    one_of_two_is_shut_out=([*WORKING, CANARY], [*WORKING, CANARY, fence(track="extra")], []),
    and_then_the_other=(
        [*WORKING, CANARY, fence(track="extra")],
        [*WORKING, CANARY, fence(track="extra"), fence("all")],
        [LOST],
    ),
    behind_an_alias=(
        [front(), ALIAS, via("alias:80")],
        [ALIAS, via("alias:80")],
        [unanswered("was deleted")],
    ),
    one_pod_by_its_name=(BY_POD, [*BY_POD, fence()], [LOST]),
    under_another_domain=(
        FAR,
        [*FAR, fence()],
        [
            "networkpolicy/monitoring/fence was added, and NetworkPolicy cannot be checked: "
            "a host under another domain than cluster.local may be in another cluster"
        ],
    ),
)
def test_the_way_to_the_prober(before, after, expected):
    assert effects([SERVER, *before], [SERVER, *after]) == expected


def test_an_edit_to_the_prober_that_meets_a_policy_is_the_cause():
    shared = [SERVER, front(), ASKS, fence(track="extra")]
    relabelled = running(labels={"app": "blackbox", "track": "extra"})
    (impact,) = compare([*shared, running()], [*shared, relabelled]).impacts
    assert impact.causes[0].text == 'the pod label track ("extra") was added'


def test_the_line_that_stops_the_prober_is_named():
    after = [running(replicas=0), *THROUGH_FRONT]
    (unknown,) = compare([running(), *THROUGH_FRONT], after).unknown
    assert as_yaml(*after).splitlines()[unknown.location.line - 1] == "  replicas: 0"


ADDRESS = "blackbox.monitoring.svc:80"
TO_THE_PROBER = [
    {"targetLabel": "__param_target", "replacement": "a"},
    {"targetLabel": "__address__", "replacement": ADDRESS},
]


@rows(
    "asking, use",
    a_static_target=(
        [
            manifest(
                "monitoring.coreos.com/v1alpha1",
                "ScrapeConfig",
                "own",
                spec={"staticConfigs": [{"targets": [ADDRESS]}]},
            )
        ],
        "the address of a target of scrapeconfig/shop/own",
    ),
    a_relabelled_address=(
        [
            deployment(),
            service(labels={"app": "web"}),
            service_monitor(endpoints=[{"port": "metrics", "relabelings": TO_THE_PROBER}]),
        ],
        "the prober for a",
    ),
)
def test_other_scrapes_that_go_to_a_service_by_name(asking, use):
    shared = [prometheus(scrapeConfigSelector={}, scrapeConfigNamespaceSelector={}), *asking]
    assert effects([*shared, FRONT], shared) == [
        f"service/monitoring/blackbox was deleted, and it is {use}"
    ]


def test_another_module_hides_no_loss_of_a_probe_that_no_collector_selects():
    selected = through("eu", "tcp")
    selected["metadata"]["labels"] = {"by": "otel"}
    shared = [collector(probeSelector={"matchLabels": {"by": "otel"}}), SITE, selected]
    assert effects([*shared, through("eu")], shared) == [
        "probe/shop/eu-http no longer probes http://a/, and a Prometheus that is not in the input "
        "may select it"
    ]


def test_the_report_counts_what_is_probed_and_not_the_prober():
    (impact,) = compare([SERVER, static("one", "a", "b", "c")], [SERVER, ONE]).impacts
    assert change_phrases.heading(impact) == "shop/one (2 targets): b, c"
