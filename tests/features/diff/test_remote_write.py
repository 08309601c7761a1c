"""What `diff` says when series go from one server to another by remote write."""

import pytest

from scrapeplan.errors import InputError
from scrapeplan.rules.series import remote_write, server_urls
from tests.builders import as_yaml, inventory, manifest, rows, scrapeplan
from tests.features.diff.comparing import compare
from tests.rules.worlds import (
    OPERATOR,
    analysed,
    app,
    by_name,
    dashboard,
    rules,
    server,
    thanos_ruler,
)

OUTSIDE = "https://metrics.example.com/api/v1/write"
ERRORS = 'errors_total{job="web"}'
ONLY_UP, ONLY_RECORDED = by_name("keep", "up"), by_name("keep", "job:.*")


def url(namespace):
    return f"http://prometheus-operated.{namespace}.svc:9090/api/v1/write"


def write(*relabelings, to=None):
    return {"url": to or url("central"), "writeRelabelConfigs": list(relabelings)}


def edge(*writes, **spec):
    """Scrapes everything, and loads the rules of its own namespace."""
    return server(remoteWrite=list(writes), ruleNamespaceSelector=None, **spec)


def agent(*writes):
    body = edge(*writes) | {"kind": "PrometheusAgent", "apiVersion": f"{OPERATOR}alpha1"}
    return body | {"spec": {k: v for k, v in body["spec"].items() if not k.startswith("rule")}}


def receiver(namespace="central", **spec):
    spec = {"enableRemoteWriteReceiver": True, "ruleSelector": {}} | spec
    return manifest(OPERATOR, "Prometheus", namespace, namespace, spec=spec)


def alert(expr=ERRORS, at="central"):
    return rules(expr, namespace=at)


def recording(expr="sum by (job) (errors_total)"):
    return rules({"job:errors": expr}, name="records", namespace="monitoring")


def edited(old, new, *others):
    others = others or (receiver(), alert())
    return [old, *app(), *others], [new, *app(), *others]


def moved(*others, expr=ERRORS):
    return edited(alert(expr, "monitoring"), alert(expr), *others)


SENDER, CENTRAL = edge(write()), receiver()
SCRAPING_CENTRAL = receiver(serviceMonitorSelector={}), *app("own", "central")
RECORDED = CENTRAL, recording(), alert('job:errors{job="web"}')
CHAIN = receiver(remoteWrite=[write(to=url("global"))]), receiver("global"), alert(at="global")
CYCLE = receiver(remoteWrite=[write(to=url("monitoring"))]), alert()
WITH_KEEP = "the remote write to prometheus/central/central now has keep"


@rows(
    "sides, cause, harms",
    moves_to_the_receiver=(moved(SENDER, CENTRAL), None, []),
    moves_without_a_write=(moved(edge(), CENTRAL), "", ["blind"]),
    moves_to_a_closed_receiver=(
        moved(SENDER, receiver(enableRemoteWriteReceiver=False)),
        "",
        ["blind"],
    ),
    moves_behind_a_keep=(moved(edge(write(ONLY_UP)), CENTRAL), "", ["blind"]),
    moves_behind_an_ingress=(moved(edge(write(to=OUTSIDE)), CENTRAL), None, ["unknown"]),
    moves_to_a_remote_reader=(
        moved(edge(), receiver(remoteRead=[{"url": OUTSIDE}])),
        None,
        ["unknown"],
    ),
    moves_away_from_its_recorder=(
        moved(edge(write(ONLY_RECORDED)), CENTRAL, recording(), expr='job:errors{job="web"}'),
        None,
        [],
    ),
    recorded_behind_an_ingress=(
        moved(edge(write(to=OUTSIDE)), CENTRAL, recording(), expr="job:errors"),
        None,
        ["unknown"],
    ),
    keeps_too_little=(edited(SENDER, edge(write(ONLY_UP))), WITH_KEEP, ["blind"]),
    waits_longer=(edited(SENDER, edge(write() | {"remoteTimeout": "60s"})), None, []),
    keeps_enough=(edited(SENDER, edge(write(by_name("keep", "errors_.*")))), None, []),
    a_second_write_brings_it=(
        edited(SENDER, edge(write(ONLY_UP), write(by_name("drop", "up")))),
        None,
        [],
    ),
    keeps_by_an_unknown_label=(
        edited(SENDER, edge(write({"action": "keep", "sourceLabels": ["tier"], "regex": "a"}))),
        None,
        ["unknown"],
    ),
    series_may_collide=(
        edited(SENDER, edge(write({"action": "labeldrop", "regex": "instance|pod"}))),
        None,
        ["unknown"],
    ),
    write_removed=(
        edited(SENDER, edge()),
        "prometheus/monitoring/main no longer writes to",
        ["blind"],
    ),
    bare_metric=(
        edited(SENDER, edge(), CENTRAL, alert("errors_total")),
        "prometheus/monitoring/main no longer",
        ["blind"],
    ),
    bare_metric_and_own_targets=(
        edited(SENDER, edge(), *SCRAPING_CENTRAL, alert("errors_total")),
        None,
        ["unknown"],
    ),
    receiver_switched_off=(
        edited(CENTRAL, receiver(enableRemoteWriteReceiver=False), SENDER, alert()),
        "spec.enableRemoteWriteReceiver of",
        ["blind", "unknown"],
    ),
    shorter_url=(edited(SENDER, edge(write(to=url("central").replace(".svc", "")))), None, []),
    url_leaves_the_input=(edited(SENDER, edge(write(to=OUTSIDE))), None, ["unknown"]),
    outside_write_edited=(
        edited(edge(write(to=OUTSIDE)), edge(write(ONLY_UP, to=OUTSIDE))),
        None,
        ["unknown"],
    ),
    outside_write_added=(edited(SENDER, edge(write(), write(to=OUTSIDE))), None, []),
    invalid_regex=(edited(SENDER, edge(write(by_name("keep", "(")))), None, ["unknown"]),
    external_label=(
        edited(
            *(edge(write(), externalLabels={"cluster": name}) for name in "ab"),
            CENTRAL,
            alert('up{job="web",cluster="a"}'),
        ),
        "spec.externalLabels.cluster of",
        ["blind"],
    ),
    unread_external_label=(
        edited(*(edge(write(), externalLabels={"cluster": name}) for name in "ab")),
        None,
        [],
    ),
    only_recorded=(edited(SENDER, edge(write(ONLY_RECORDED)), *RECORDED), None, []),
    recorded_is_dropped=(
        edited(SENDER, edge(write(ONLY_UP)), *RECORDED),
        "spec.remoteWrite[0].writeRelabelConfigs",
        ["blind"],
    ),
    recorded_lacks_the_kept_label=(
        edited(
            SENDER,
            edge(write({"action": "keep", "sourceLabels": ["namespace"], "regex": "shop"})),
            *RECORDED,
        ),
        "spec.remoteWrite[0]",
        ["blind"],
    ),
    recorded_may_be_dropped=(
        edited(
            SENDER,
            edge(write({"action": "drop", "sourceLabels": ["job"], "regex": "web"})),
            *RECORDED,
        ),
        None,
        ["unknown"],
    ),
    chain=(
        edited(SENDER, edge(write(ONLY_UP)), *CHAIN),
        "the remote write to prometheus/global/global",
        ["blind"],
    ),
    cycle=(
        edited(
            *(edge(each, enableRemoteWriteReceiver=True) for each in (write(), write(ONLY_UP))),
            *CYCLE,
        ),
        WITH_KEEP,
        ["blind"],
    ),
    agent=(edited(agent(write()), agent(write(ONLY_UP))), WITH_KEEP, ["blind"]),
    agent_and_thanos=(
        edited(
            agent(write()),
            agent(write(ONLY_UP)),
            receiver(ruleSelector=None),
            thanos_ruler(),
            alert(),
        ),
        WITH_KEEP,
        ["blind"],
    ),
    a_panel_may_lose_its_series=(
        edited(SENDER, edge(write(ONLY_UP)), CENTRAL, dashboard("rate(errors_total[5m])")),
        None,
        ["unknown"],
    ),
    a_panel_may_lose_a_recorded_series=(
        edited(SENDER, edge(write(ONLY_UP)), CENTRAL, recording(), dashboard("job:errors")),
        None,
        ["unknown"],
    ),
    no_panel_reads_what_is_dropped=(
        edited(SENDER, edge(write(by_name("drop", "go_.*"))), CENTRAL, dashboard("errors_total")),
        None,
        [],
    ),
    a_panel_may_ask_either_receiver_of_an_agent=(
        edited(
            agent(write(), write(to=url("global"))),
            agent(write()),
            *(CENTRAL, receiver("global"), dashboard(ERRORS)),
        ),
        None,
        ["unknown"],
    ),
    thanos_keeps_its_series=(
        edited(
            SENDER,
            edge(write(by_name("drop", "go_.*"))),
            *(receiver(ruleSelector=None), thanos_ruler(), alert()),
        ),
        None,
        [],
    ),
    thanos_may_read_either=(
        edited(SENDER, edge(write(ONLY_UP)), receiver(ruleSelector=None), thanos_ruler(), alert()),
        None,
        ["unknown"],
    ),
)
def test_diff(sides, cause, harms):
    report = compare(*sides)
    certain = (cost for cost in report.costs if cost.is_certain and cost.is_harm)
    causes = {found.text[: len(cause or "")] for cost in certain for found in cost.causes}
    assert (causes, report.harms) == (set() if cause is None else {cause}, harms)


@rows(
    "sender, others, harms",
    panel=(SENDER, [dashboard(ERRORS)], ["unknown"]),
    panel_with_a_bare_metric=(SENDER, [dashboard("rate(errors_total[5m])")], ["unknown"]),
    panel_and_an_agent=(agent(write()), [dashboard(ERRORS)], ["unknown"]),
    panel_and_no_write=(edge(), [dashboard(ERRORS)], []),
    no_reader=(SENDER, [], []),
)
def test_a_deleted_receiver(sender, others, harms):
    kept = [sender, *app(), *others]
    assert compare([CENTRAL, *kept], kept).harms == harms


def test_a_lost_target_blinds_the_receivers_rules():
    others = edge(write(ONLY_RECORDED)), *RECORDED
    report = compare([*app(), *others], [*app()[:2], *others])
    assert {name for _, name in report.blind_alerts} == {"A"}


@rows(
    "expr, checks",
    dropped=('dropped_total{job="web"}', ["rule/dropped-metric"]),
    job_of_another_sender=('up{job="web-metrics"}', []),
    label_of_another_sender=('up{job="web",namespace="shops"}', []),
    too_short_a_range=('rate(up{job="web"}[30s])', ["rule/short-range"]),
)
def test_findings_on_a_receiver(expr, checks):
    objects = edge(write(by_name("drop", "dropped_.*"))), CENTRAL, *app(), alert(expr)
    assert [finding.check for finding in analysed(*objects).findings] == checks


def fronting(port=80, target="web", **selector):
    spec = {"selector": selector, "ports": [{"port": port, "targetPort": target}]}
    return manifest("v1", "Service", "front", "central", spec=spec)


TWIN = manifest(OPERATOR, "Prometheus", "twin", "central", spec={})


@rows(
    "address, objects, is_found",
    operated=("http://prometheus-operated.central.svc.cluster.local:9090/w", [CENTRAL], True),
    with_a_login=("http://u:p@prometheus-operated.central:9090/w", [CENTRAL], True),
    other_port=("http://prometheus-operated.central/w", [CENTRAL], False),
    other_path=("http://prometheus-operated.central:9090/push", [CENTRAL], False),
    other_scheme=("https://prometheus-operated.central:9090/w", [CENTRAL], False),
    other_cluster=(
        "http://prometheus-operated.central.svc.clusterset.local:9090/w",
        [CENTRAL],
        False,
    ),
    route_prefix=(
        "http://prometheus-operated.central:9090/p/w",
        [receiver(routePrefix="/p/")],
        True,
    ),
    two_servers=("http://prometheus-operated.central:9090/w", [CENTRAL, TWIN], False),
    one_pod=(
        "http://prometheus-central-0.prometheus-operated.central.svc:9090/w",
        [CENTRAL, TWIN],
        True,
    ),
    own_service=("http://front.central/w", [CENTRAL, TWIN, fronting(prometheus="central")], True),
    to_the_sidecar=(
        "http://front.central/w",
        [CENTRAL, fronting(target=10902, prometheus="central")],
        False,
    ),
    no_url=("http://[:x", [CENTRAL], False),
)
def test_which_server_a_url_names(address, objects, is_found):
    found = server_urls.server_at(address, "/w", "monitoring", inventory(*objects))
    assert (found and found.ref.name) == ("central" if is_found else None)


def test_servers_that_all_write_to_each_other_are_followed_up_to_a_limit():
    names = [f"s{number}" for number in range(12)]
    mesh = inventory(
        *(receiver(name, remoteWrite=[write(to=url(n)) for n in names]) for name in names)
    )
    writes, first = remote_write.in_inventory(mesh), mesh.of_kind("Prometheus")[0].ref
    assert (len(writes.chains(first)), writes.leaves_input(first)) == (
        remote_write.MAX_CHAINS,
        True,
    )


def test_a_write_of_the_wrong_type_is_an_input_error():
    with pytest.raises(InputError, match="remoteWrite"):
        inventory(server(remoteWrite=["http://a"]))


@pytest.mark.parametrize("output", ["text", "json", "markdown"])
def test_no_credential_of_a_url_is_shown(capsys, tmp_path, output):
    secret = url("central").replace("//", "//user:hunter2@") + "?token=hunter2"
    for name, item in (
        ("old", write(to=secret)),
        ("new", write(to=secret.replace("central", "b"))),
    ):
        (tmp_path / f"{name}.yaml").write_text(as_yaml(edge(item), CENTRAL, *app(), alert()))
    files = "-f", str(tmp_path / "new.yaml"), "--base", str(tmp_path / "old.yaml")
    _, out, err = scrapeplan(capsys, "diff", *files, "-o", output)
    assert ("no longer writes to" in out, "hunter2" in out + err) == (True, False)
