from tests.builders import deployment, rows, service, service_monitor
from tests.checks.worlds import ids, pod_monitor, said

METRICS = {"name": "metrics", "containerPort": 9102}
PROXY = {"name": "proxy", "ports": [METRICS]}


def app(*others, annotations=None, ports=(METRICS,), **fields):
    workload = deployment(annotations=annotations)
    own = {"name": "app", "ports": list(ports), **fields}
    workload["spec"]["template"]["spec"]["containers"] = [own, *others]
    return workload


def probing(port, **fields):
    return {"readinessProbe": {"httpGet": {"port": port, **fields}}}


def annotated(port):
    return {"prometheus.io/scrape": "true", "prometheus.io/port": str(port)}


@rows(
    "workload, is_found",
    flag=(app(args=["--metrics-bind-address=127.0.0.1:9102"]), True),
    two_words=(app(args=["-web.listen-address", "localhost:9102"]), True),
    in_a_shell=(app(command=["sh", "-c", "exec app --listen='[::1]:9102' -v"]), True),
    variable=(app(env=[{"name": "METRICS_ADDR", "value": "127.0.0.1:9102"}]), True),
    host_and_port=(app(args=["--telemetry-host=127.0.0.1", "--telemetry-port=9102"]), True),
    bind_address=(app(args=["--bind-address=127.0.0.1", "--secure-port=9102"]), True),
    every_address=(app(args=["--metrics-bind-address=:9102"]), False),
    another_port=(app(args=["--pprof-bind-address=127.0.0.1:91020"]), False),
    host_of_another_port=(app(args=["--host=127.0.0.1", "--telemetry-port=9102"]), False),
    a_client=(app(args=["--upstream=http://127.0.0.1:9102/", "--db.addr=localhost:9102"]), False),
    both=(app(args=["--listen=127.0.0.1:9102", "--listen=$(POD_IP):9102"]), False),
    behind_a_proxy=(app(PROXY, ports=[], args=["--listen=127.0.0.1:9102"]), False),
    mistyped=(app(args="--listen=127.0.0.1:9102", env=[1], readinessProbe=[]), False),
)
def test_a_port_on_loopback(workload, is_found):
    assert ids(workload, pod_monitor()) == ["scrape/loopback"] * is_found


def test_a_target_on_another_host_is_not_the_pods():
    elsewhere = [{"targetLabel": "__address__", "replacement": "prober:9102"}]
    monitor = pod_monitor(podMetricsEndpoints=[{"port": "metrics", "relabelings": elsewhere}])
    assert ids(app(args=["--listen=127.0.0.1:9102"]), monitor) == []


HTTPS = {"scheme": "https"}
UNVERIFIED = HTTPS | {"tlsConfig": {"insecureSkipVerify": True}}


@rows(
    "port, container, endpoint, is_found",
    http_to_https=({"name": "https"}, {}, {}, True),
    part_of_the_name=({"name": "metrics-tls"}, {}, {}, True),
    https_to_http=({"name": "http"}, {}, HTTPS, True),
    app_protocol=({"name": "m", "appProtocol": "https"}, {}, {}, True),
    probed_with_https=({"name": "m"}, probing("metrics", scheme="HTTPS"), {}, True),
    probed_with_http=({"name": "m"}, probing(9102), UNVERIFIED, True),
    right=({"name": "https"}, {}, HTTPS, False),
    a_probe_outweighs_a_name=({"name": "https"}, probing(9102), {}, False),
    tls_on_purpose=({"name": "http-metrics"}, {}, UNVERIFIED, False),
    through_a_mesh=(
        {"name": "m"},
        probing(9102),
        HTTPS | {"tlsConfig": {"certFile": "a", "keyFile": "b"}},
        False,
    ),
    no_sign=({"name": "m"}, probing(8080), HTTPS, False),
)
def test_the_wrong_scheme(port, container, endpoint, is_found):
    exposed = service(ports=[port | {"port": 80, "targetPort": "metrics"}])
    monitor = service_monitor(endpoints=[{"port": port["name"], **endpoint}])
    assert ids(app(**container), exposed, monitor) == ["scrape/scheme"] * is_found


@rows(
    "objects, is_found",
    annotation=([app(annotations=annotated(9200))], True),
    target_port=(
        [app(), service(ports=[{"name": "metrics", "port": 9200}]), service_monitor()],
        True,
    ),
    declared=([app(annotations=annotated(9102))], False),
    no_likely_port=(
        [app(annotations=annotated(9200), ports=[{"name": "web", "containerPort": 80}])],
        False,
    ),
    in_a_flag=([app(annotations=annotated(9200), args=["--port=9200"])], False),
    probed=([app(annotations=annotated(9200), **probing(9200))], False),
    the_other_is_scraped_too=([app(annotations=annotated(9200)), pod_monitor()], False),
    istios_merged_metrics=([app(annotations=annotated(15020))], False),
)
def test_a_port_that_was_left_behind(objects, is_found):
    assert ids(*objects) == ["scrape/undeclared-port"] * is_found


def test_a_member_of_a_shared_monitor_is_named():
    (found,) = said(app(annotations=annotated(9200)), layout="shared")
    assert found.startswith("scrape/undeclared-port service/shop/web-metrics-752b78: ")


def test_the_wording():
    loopback = app(args=["--listen=127.0.0.1:9102"])
    moved = app(ports=[METRICS | {"containerPort": 9200}])
    secure = app(**probing(9102, scheme="HTTPS"))
    assert [
        line.partition(": ")[2]
        for each in (loopback, moved, secure)
        for line in said(each, service(), service_monitor())
    ] == [
        "the container app of deployment/shop/web has --listen=127.0.0.1:9102, so port 9102 most "
        "likely answers only inside the pod | Listen on all addresses, as with 0.0.0.0, or scrape "
        "the port of a proxy in front of it.",
        "port 9102 is scraped, and deployment/shop/web does not declare it. It declares metrics "
        "(9200), which nothing scrapes | If the port has moved, correct the Service's targetPort. "
        "If not, declare it in the pod template.",
        "port 9102 of deployment/shop/web is scraped with http, but its own probes use https, so "
        "the scrape most likely fails | Set the scheme to https in the monitor, with a tlsConfig.",
    ]
