"""Which alerts a change keeps from their receivers."""

import json

from scrapeplan.inventory.index import Unread
from scrapeplan.inventory.resources import Location
from scrapeplan.reports import changes
from tests.builders import deployment, manifest, rows, service_monitor
from tests.checks.worlds import binding, role
from tests.features.diff.comparing import compare
from tests.rules.alerting.worlds import (
    ERRORS,
    PAGE,
    TICKET,
    WORLD,
    alert,
    alertmanager,
    app,
    front,
    route,
    routes,
    ruler,
    rules,
    server,
    team_config,
)
from tests.rules.readers.objects import QUERY, pyrra, sloth

PAGED = alert(severity="page")
BY_NAMESPACE = routes(route("pager", "namespace=shop"))
BY_CLUSTER = routes(route("pager", "cluster=prod")) | server(externalLabels={"cluster": "prod"})
BY_CODE = routes(route("pager", "code=500"))
BY_TEAM = routes(route("pager", "team=shop"))
RENAMED_SEVERITY = alert(severity="p1") | routes(route("pager", "severity=p1"), TICKET)
MISNAMED_KEY = routes(PAGE, TICKET)["routes"]
MISNAMED_KEY["stringData"] = {"alertmanager.yml": MISNAMED_KEY["stringData"]["alertmanager.yaml"]}
ANY_POD = alert("kube_pod_status_ready == 0")
OPERATED = server({"name": "alertmanager-operated"})
URL = "http://alertmanager-main.monitoring.svc:9093"
INHIBIT = {"source_matchers": ["severity=info"], "target_matchers": ["severity=page"]}
NIGHTS = [{"name": "nights", "time_intervals": [{"weekdays": ["sunday"]}]}]
MAY_DISCOVER = server(serviceAccountName="prom") | {
    f"{make.__name__}_{namespace}": make("read", namespace)
    for make in (role, binding)
    for namespace in ("shop", "monitoring")
}
CHAT = {"name": "chat"}
DROP_PAGES = [{"action": "drop", "sourceLabels": ["severity"], "regex": "page"}]


def report(base, change):
    """`base` and then `change` replace objects of the working set-up. None deletes one."""
    before = WORLD | base
    return compare(*(filter(None, side.values()) for side in (before, before | change)))


def outcome(base, change):
    """Returns each affected alert's state and receivers, and whether anything is unknown."""
    found = report(base, change)
    alerts = [reader for cost in found.costs for reader in cost.readers]
    return [(alert.state, alert.went_to, alert.goes_to) for alert in alerts], bool(found.unknown)


def recorded(expr):
    reader = {"alert": "Errors", "expr": 'job:errors:sum{job="web"} > 1'}
    return rules({"record": "job:errors:sum", "expr": expr}, reader)


def sloth_slo(query=QUERY, severity="page", owner="shop", **page_alert):
    """An SLO of Sloth's. Its ticket alert has no route."""
    slo = sloth(raw={"errorRatioQuery": query})
    alerts = {"pageAlert": {"labels": {"severity": severity}} | page_alert}
    slo["spec"]["slos"][0]["alerting"] = {"name": "Burn", "labels": {"severity": "info"}} | alerts
    slo["spec"]["labels"] = {"owner": owner}
    return {"slo": slo}


def pyrra_slo(grouping=(), matcher='job="web"', labels=None, **severities):
    """An SLO of Pyrra's. Only its fastest burn is paged for."""
    slo = pyrra(ratio={"total": {"metric": f"errors_total{{{matcher}}}"}, "grouping": [*grouping]})
    slo["metadata"]["labels"] = labels or {}
    slo["spec"]["alerting"] = {"severities": {"fastBurn": "page"} | severities}
    return {"slo": slo}


def team_with(**fields):
    config = team_config()
    config["config_shop"]["spec"] |= fields
    return config


def timed(nights="sunday", **fields):
    defined = [{"name": "nights", "time_intervals": [{"weekdays": [nights]}]}, {"name": "days"}]
    return routes(PAGE | fields, time_intervals=defined)


def rooted(receiver):
    root = {"receiver": receiver, "routes": [PAGE]}
    return routes(route=root)


def paging(**webhook):
    pager = {"name": "pager", "webhook_configs": [{"url": "http://127.0.0.1:9/"} | webhook]}
    return routes(PAGE, receivers=[{"name": "null"}, pager])


def watchdog(severity, expr="vector(1)"):
    rule = {"alert": "Watchdog", "expr": expr, "labels": {"severity": severity}}
    return rules(rule, name="general")


@rows(
    "base, change",
    severity_without_a_route=({}, alert(severity="critical")),
    severity_removed=({}, alert()),
    sloths_severity=(sloth_slo(), sloth_slo(severity="critical")),
    route_asks_an_slo_for_a_namespace=(sloth_slo(), BY_NAMESPACE),
    slos_sum_drops_the_namespace=(
        routes(route("pager", "namespace=shop", "severity=page"))
        | sloth_slo(QUERY.replace("sum", "sum by (namespace)")),
        sloth_slo(),
    ),
    pyrras_severity=(pyrra_slo(), pyrra_slo(fastBurn="critical")),
    groups_label=(
        rules({"alert": "Errors", "expr": ERRORS}, labels={"severity": "page"}),
        rules({"alert": "Errors", "expr": ERRORS}, labels={"severity": "pgae"}),
    ),
    renamed_under_its_route=(routes(route("pager", "alertname=Errors")), alert(name="Faults")),
    sum_drops_the_namespace=(BY_NAMESPACE, alert(f"sum({ERRORS})")),
    recording_drops_the_namespace=(
        BY_NAMESPACE | recorded("sum by (job, namespace) (errors_total)"),
        recorded("sum by (job) (errors_total)"),
    ),
    target_relabelled=(
        BY_NAMESPACE,
        app(relabelings=[{"targetLabel": "namespace", "replacement": "store"}]),
    ),
    series_relabelled=(
        BY_NAMESPACE,
        app(metricRelabelings=[{"action": "labeldrop", "regex": "namespace"}]),
    ),
    workload_moved=(BY_NAMESPACE, app(namespace="store")),
    namespace_no_longer_enforced=(
        BY_NAMESPACE | alert(f"sum({ERRORS})") | server(enforcedNamespaceLabel="namespace"),
        server(),
    ),
    route_removed=({}, routes(TICKET)),
    null_route_put_first=({}, routes(route("null", "job=web"), PAGE)),
    receiver_emptied=({}, routes(PAGE, receivers=[{"name": "null"}, {"name": "pager"}])),
    inhibited_for_good=(routes(PAGE, inhibit_rules=[INHIBIT]) | watchdog("none"), watchdog("info")),
    inhibited_by_a_comparison=(
        watchdog("info", "vector(1) > 0"),
        routes(PAGE, TICKET, inhibit_rules=[INHIBIT]),
    ),
    team_removed=(BY_TEAM | alert(team="shop"), alert()),
    severity_removed_from_unseen_series=(alert("other > 1", severity="page"), alert("other > 1")),
    key_misnamed=({}, {"routes": MISNAMED_KEY}),
    external_label_changed=(BY_CLUSTER, server(externalLabels={"cluster": "prod-1"})),
    external_label_removed=(BY_CLUSTER, server()),
    dropped_by_a_relabeling=({}, server({"alertRelabelings": DROP_PAGES})),
    alerting_removed=({}, server(alerting=None)),
    port_renamed=({}, front(name="http")),
    port_number_as_text=({}, server({"port": "9093"})),
    port_leads_to_the_reloader=({}, front(targetPort=8080)),
    selector_misspelt=({}, front({"alertmanager": "mian"})),
    service_deleted=({}, {"front": None}),
    operated_port_renamed=(OPERATED, alertmanager(portName="http")),
    route_prefix=({}, alertmanager(routePrefix="/alerts")),
    path_prefix=({}, server({"pathPrefix": "/alerts"})),
    api_v1_removed=(
        server({"apiVersion": "v1"}, version="v2.55.0") | alertmanager(version="v0.26.0"),
        alertmanager(version="v0.27.0"),
    ),
    api_v1_removed_by_the_image=(
        server({"apiVersion": "v1"}, version="v2.55.0") | alertmanager(version="v0.26.0"),
        alertmanager(version="v0.26.0", image="example.com/alertmanager:v0.28.1"),
    ),
    scaled_to_zero=({}, alertmanager(replicas=0)),
    alertmanager_deleted=(OPERATED, {"alertmanager": None}),
    rulers_port=(ruler(URL), front(port=80)),
    ruler_drops_the_label=(ruler(URL), ruler(URL, alertDropLabels=["severity"])),
)
def test_an_alert_that_no_longer_reaches_anyone_is_blind(base, change):
    found = report(base, change)
    alerts = [(alert.state, alert.went_to) for alert in found.blind("alert")]
    assert (alerts, found.harms) == ([("unrouted", ("pager",))], ["blind"])
    edit = next(cost.causes[0] for cost in found.costs)
    assert edit.location.line
    assert not edit.is_consequence


@rows(
    "base, change, went_to, goes_to",
    other_severity=({}, alert(severity="ticket"), ["pager"], ["tickets"]),
    other_receiver=({}, routes(route("tickets", "severity=page"), TICKET), ["pager"], ["tickets"]),
    first_route=(routes(), routes(PAGE), [], ["pager"]),
    team_joins=({}, team_config(), ["pager"], ["pager", "shop/team/chat"]),
    port_mended=(front(name="http"), front(), [], ["pager"]),
)
def test_a_move_to_a_real_receiver_is_green(base, change, went_to, goes_to):
    found = report(base, change)
    listed = json.loads(changes.as_json(found))
    assert (found.verdict, found.harms, listed["rules"]) == ("changes", [], [])
    receivers = [alert["receivers"] for alert in listed["rerouted"]]
    assert receivers == [{"before": went_to, "after": goes_to}]


@rows(
    "base, change",
    reached_nobody_before=(routes(), alert(severity="critical")),
    null_receiver_and_no_replicas=(routes(), alertmanager(replicas=0)),
    label_and_route_together=({}, RENAMED_SEVERITY),
    route_widened=({}, routes(PAGE, route("tickets", "severity=~ticket|warning"))),
    unused_route_to_nobody_removed=(routes(PAGE, route("null", "severity=info")), routes(PAGE)),
    label_that_only_copies_removed=(BY_TEAM | alert(team="{{ $labels.team }}"), alert()),
    port_renamed_on_both=({}, front(name="http") | server({"port": "http"})),
    prefix_on_both=({}, alertmanager(routePrefix="/a/") | server({"pathPrefix": "a"})),
    container_port=({}, server({"port": 9093})),
    name_as_a_regex=({}, server({"name": "alertmanager-.*"})),
    operated_service=({}, OPERATED | {"front": None}),
    rulers_srv_record=(
        ruler(URL),
        ruler("dnssrv+http://_web._tcp.alertmanager-operated.monitoring.svc.cluster.local"),
    ),
    secret_renamed=({}, routes(PAGE, TICKET, name="routes") | alertmanager(configSecret="routes")),
    sum_keeps_the_namespace=(BY_NAMESPACE, alert(f"sum by (namespace) ({ERRORS})")),
    namespace_from_the_rule=(BY_NAMESPACE, alert(f"sum({ERRORS})", namespace="shop")),
    root_replaced_by_a_route_for_its_alerts=(
        routes(route={"receiver": "pager"}),
        rooted("null"),
    ),
    rights_made_cluster_wide=(
        MAY_DISCOVER,
        {"role_monitoring": role("read", None), "binding_monitoring": binding("read", None)},
    ),
    slos_alert_disabled=(sloth_slo(), sloth_slo(owner="cart", disable=True)),
    pyrra_keeps_a_selected_label=(
        BY_NAMESPACE | pyrra_slo(["namespace"]),
        pyrra_slo(matcher='job="web",namespace="shop"'),
    ),
    pyrra_hands_a_label_on=(
        BY_NAMESPACE | pyrra_slo(["namespace"]),
        pyrra_slo(labels={"pyrra.dev/namespace": "shop"}),
    ),
    resolved_alerts_are_sent=(paging(), paging(send_resolved=False)),
    teams_resolved_alerts_are_sent=(
        team_with(receivers=[CHAT | {"webhookConfigs": [{"url": URL}]}]),
        team_with(receivers=[CHAT | {"webhookConfigs": [{"url": URL, "sendResolved": True}]}]),
    ),
    resolve_timeout=({}, routes(PAGE, TICKET, **{"global": {"resolve_timeout": "9m"}})),
    null_route_before_another_regex=(
        routes(PAGE, route("tickets", "team=~db.*")),
        routes(PAGE, route("null", "team=web"), route("tickets", "team=~db.*")),
    ),
    no_longer_muted=(timed(mute_time_intervals=["nights"]), timed()),
    timing=(team_config(), team_config(groupWait="1m")),
    unrelated_route_beside_a_may=(BY_CODE, routes(route("pager", "code=500"), TICKET)),
    real_receiver_on_a_samples_label=({}, routes(route("tickets", "code=404"), PAGE, TICKET)),
    team_with_a_null_top_route=(ANY_POD | team_config(), team_config("blog", receiver="null")),
    inhibitor_that_seldom_fires=(routes(PAGE, inhibit_rules=[INHIBIT]), watchdog("info", "up")),
    ruler_without_alertmanager=(server(alerting=None), alert(severity="critical")),
)
def test_edits_that_change_nobodys_page(base, change):
    assert outcome(base, change) == ([], False)


@rows(
    "base, change",
    route_narrowed_by_a_samples_label=({}, routes(route("pager", "severity=page", "code=500"))),
    null_route_on_a_samples_label=({}, routes(route("null", "code=404"), PAGE)),
    one_may_for_another=(BY_CODE, routes(route("pager", "code=503"))),
    may_removed=(ANY_POD | team_config(), {"config_shop": None}),
    null_route_stops_continuing=(
        routes(route("null", "code=404", **{"continue": True}), PAGE),
        routes(route("null", "code=404"), PAGE),
    ),
    template_changed=(
        alert(severity="{{ if gt $value 9.0 }}page{{ end }}"),
        alert(severity="{{ if gt $value 9.0 }}p1{{ end }}"),
    ),
    relabeling_on_a_samples_label=(
        {},
        server(
            {"alertRelabelings": [{"action": "drop", "sourceLabels": ["code"], "regex": "5.."}]}
        ),
    ),
    route_of_other_alerts_removed=({}, routes(PAGE)),
    route_of_other_alerts_shadowed=({}, routes(PAGE, route("null"), TICKET)),
    route_of_other_alerts_muted=(
        routes(PAGE, TICKET, time_intervals=NIGHTS),
        routes(PAGE, TICKET | {"mute_time_intervals": ["nights"]}, time_intervals=NIGHTS),
    ),
    an_slo_does_not_stand_for_all_alerts=(
        sloth_slo() | {"alerts": None},
        routes(route("null", "team=db"), PAGE, TICKET),
    ),
    malformed_resolve_timeout=({}, routes(PAGE, TICKET, **{"global": {"resolve_timeout": 300}})),
    malformed_send_resolved=(paging(), paging(send_resolved="sometimes")),
    root_of_other_alerts_silenced=(rooted("tickets"), rooted("null")),
    route_of_other_alerts_misspelt=({}, routes(PAGE, route("tickets", "severity=tikcet"))),
    regex_route_of_other_alerts=(routes(PAGE, route("tickets", "team=~db.*")), routes(PAGE)),
    config_of_other_alerts_deleted=(team_config("blog"), {"config_blog": None}),
    unseen_monitor_may_set_the_label=(
        BY_TEAM | alert("other > 1", team="shop"),
        alert("other > 1"),
    ),
    pushed_series_may_have_the_label=(
        BY_TEAM | app(honorLabels=True) | alert(team="shop"),
        alert(),
    ),
    muted_at_times=(
        routes(PAGE, time_intervals=NIGHTS),
        routes(PAGE | {"mute_time_intervals": ["nights"]}, time_intervals=NIGHTS),
    ),
    active_where_it_was_muted=(
        timed(mute_time_intervals=["nights"]),
        timed(active_time_intervals=["nights"]),
    ),
    active_in_fewer_intervals=(
        timed(active_time_intervals=["days", "nights"]),
        timed(active_time_intervals=["nights"]),
    ),
    time_interval_redefined=(
        timed(mute_time_intervals=["nights"]),
        timed("monday", mute_time_intervals=["nights"]),
    ),
    slos_label_sent_elsewhere=(
        server({"name": "central"}) | sloth_slo(),
        sloth_slo(severity="critical"),
    ),
    receivers_url=({}, routes(PAGE, TICKET, url="http://127.0.0.1:9/other")),
    url_in_another_secret=(
        {},
        routes(PAGE, url="http://127.0.0.1:9/a", name="a") | alertmanager(configSecret="a"),
    ),
    teams_url=(team_config(), team_config(url="http://127.0.0.1:9/other")),
    global_setting=({}, routes(PAGE, TICKET, **{"global": {"smtp_smarthost": "a:25"}})),
    may_not_discover_the_alertmanager=(MAY_DISCOVER, {"binding_monitoring": None}),
    alertmanager_elsewhere=({}, server({"name": "central"})),
    label_sent_elsewhere=(server({"name": "central"}), alert(severity="critical")),
    service_leads_to_a_proxy=(
        {"proxy": deployment("proxy", namespace="monitoring")},
        front({"app": "proxy"}),
    ),
    invalid_relabeling=({}, server({"alertRelabelings": [{"action": "drop", "regex": "("}]})),
    relabelings_in_a_secret=({}, server(additionalAlertRelabelConfigs={"name": "a", "key": "a"})),
    routes_not_in_the_input=({"routes": None}, alert(severity="critical")),
    no_rules_in_the_input=({"alerts": None}, routes()),
    no_server_in_the_input=({"server": None}, routes()),
    no_alertmanager_for_a_config=(
        {"alertmanager": None} | team_config(),
        team_config(receiver="null"),
    ),
    external_label_is_a_variable=(
        BY_CLUSTER | server(externalLabels={"cluster": "${CLUSTER}"}),
        routes(route("pager", "cluster=prod-1")),
    ),
    prefix_is_a_variable=({}, server({"pathPrefix": "${PREFIX}"})),
    prefix_moves_its_own_metrics=(
        {"own": service_monitor("alertmanager-main", "monitoring", endpoints=[{"port": "web"}])},
        alertmanager(routePrefix="/a") | server({"pathPrefix": "/a"}),
    ),
    scheme=({}, server({"scheme": "https"})),
)
def test_what_the_input_cannot_tell_is_unknown_and_not_blind(base, change):
    found = report(base, change)
    assert (found.verdict, found.harms) == ("incomplete", ["unknown"])


@rows(
    "change, is_doubted",
    severity_renamed=(RENAMED_SEVERITY, True),
    null_route_put_first=(routes(route("null", "namespace=storage"), PAGE, TICKET), True),
    relabeling_drops=(server({"alertRelabelings": [DROP_PAGES[0] | {"regex": "ticket"}]}), True),
    route_added=(routes(route("tickets", "namespace=storage"), PAGE, TICKET), False),
    port_renamed_on_both=(front(name="http") | server({"port": "http"}), False),
)
def test_a_chart_that_was_not_rendered_may_have_any_alert(change, is_doubted):
    chart = Unread(Location("db.yaml", 1), "its chart could not be fetched", is_touched=False)
    found = compare(WORLD.values(), (WORLD | change).values(), unread=(chart,))
    assert [chart.reason in unknown.reason for unknown in found.unknown] == [True] * is_doubted
    assert not report({}, change).unknown


def added(expr=ERRORS, **labels):
    return rules({"alert": "Slow", "expr": expr, "labels": labels}, name="slow")


@rows(
    "base, change, is_warned",
    misspelt_severity=({}, added(severity="pgae"), True),
    sum_drops_the_namespace=(BY_NAMESPACE, added(f"sum({ERRORS})"), True),
    rewritten_under_another_name=({}, alert("up == 0", name="Slow", severity="p1"), True),
    routed=({}, added(severity="page"), False),
    routed_by_its_series=(BY_NAMESPACE, added(), False),
    samples_may_have_a_severity=({}, added(), False),
    only_informs=({}, added(severity="info"), False),
    sent_to_nobody_on_purpose=(routes(route("null", "alertname=Slow"), PAGE), added(), False),
    nobody_is_ever_told=(routes(), added(), False),
    routes_not_in_the_input=({"routes": None}, added(), False),
    already_in_the_base=(added(), added("up == 0"), False),
)
def test_a_new_alert_without_a_route_gets_a_warning(base, change, is_warned):
    found = report(base, change)
    message = "no route of alertmanager/monitoring/main matches Slow, so nobody is told"
    warnings = [(finding.check, finding.message) for finding in found.new_findings]
    assert (warnings, found.harms) == ([("alertmanager/no-route", message)] * is_warned, [])


def test_a_route_may_go_with_its_alerts():
    both = rules({"alert": "Slow", "expr": ERRORS, "labels": {"severity": "ticket"}}, name="slow")
    assert not report(both, routes(PAGE) | {"slow": None}).unknown


def test_receivers_that_differ_only_in_their_config_keep_their_full_names():
    renamed = team_config()
    renamed["config_shop"]["metadata"]["name"] = "crew"
    text = changes.as_text(report(routes() | team_config(), renamed))
    assert "ROUTED Errors: shop/team/chat -> shop/crew/chat" in text


def test_a_skipped_config_is_not_said_to_have_lost_its_fields():
    found = report(routes() | team_config(), team_config(routes="all"))
    assert [cause.text for cause in found.costs[0].causes] == [
        "routes must be a list",
        'the alert ends at the receiver "null", which notifies nobody',
    ]


def test_the_report_names_the_line_the_reason_and_the_receiver():
    lines = changes.as_text(report({}, routes(route("pager", "severity=p1"), TICKET))).splitlines()
    assert lines[0].endswith("1 alert goes blind")
    assert lines[1].startswith("CAUSE    app.yaml:")
    assert [line.strip() for line in lines[2:5]] == [
        "route.routes[0].matchers[0] of secret/monitoring/alertmanager-main changed from "
        '"severity=page" to "severity=p1"',
        'so the alert ends at the receiver "null", which notifies nobody',
        "BLIND  Errors no longer reaches anyone; it went to pager",
    ]


def test_one_edit_in_many_rules_takes_few_lines():
    def many(severity):
        labelled = {"expr": ERRORS, "labels": {"severity": severity}}
        return rules(*(json.loads(json.dumps(labelled)) | {"alert": f"A{i}"} for i in range(200)))

    found = report(many("page"), many("critical"))
    lines = changes.as_text(found).splitlines()
    assert len(lines) < 16
    assert (
        "  BLIND  A0, A1, A2, A3 and 196 more no longer reach anyone; they went to pager" in lines
    )
    assert {len(rule["causes"]) for rule in json.loads(changes.as_json(found))["rules"]} == {2}


def test_an_alert_that_loses_one_of_its_namespaces_is_blind_in_part():
    both = app("blog", "blog") | alert('up{job=~"web|blog"} == 0') | team_config("blog")
    text = changes.as_text(report(both | team_config(), {"config_shop": None}))
    assert "Errors (in part) no longer reaches anyone; it went to shop/chat" in text


def test_an_alertmanager_that_listens_locally_gets_no_alert():
    assert outcome({}, alertmanager(listenLocal=True))[0] == [("unrouted", ("pager",), ())]


def test_an_alert_that_loses_its_target_is_not_routed_as_well():
    assert outcome(BY_NAMESPACE, {"web_monitor": None}) == ([("silent", (), ())], False)


def test_the_alertmanager_of_a_cluster_is_found_without_its_pods():
    cluster = [*WORLD.values(), manifest("v1", "Namespace", "shop", None)]
    base, head = ([side["alerts"]] for side in (PAGED, alert(severity="critical")))
    found = compare(base, head, cluster)
    assert [alert.name for alert in found.blind("alert")] == ["Errors"]


def test_no_credential_in_a_rulers_url_is_shown():
    found = report(ruler(URL), ruler("http://ruler:s3cret-word@alertmanager-main:9093"))
    assert found.unknown
    assert "s3cret-word" not in changes.as_json(found)
