from tests.builders import deployment, rows, service

PORTS = {"metrics": 9102, "http": 8080}
UNDECLARED = ["scrape/undeclared-port"]
OF_SERVICE = [{"name": "a", "port": 80, "targetPort": 9102}, {"name": "b", "port": 8080}]


def asks(**keys):
    named = {key.replace("metrics_", "metrics."): value for key, value in keys.items()}
    return {f"k8s.grafana.com/{key}": value for key, value in ({"scrape": "true"} | named).items()}


def web(labels=None, **keys):
    return [deployment(annotations=asks(**keys), ports=PORTS, labels=labels)]


def behind_service(**keys):
    return [deployment(ports=PORTS), service(annotations=asks(**keys), ports=OF_SERVICE)]


@rows(
    ("objects", "targets", "checks"),
    by_name=(web(metrics_portName="http"), [(8080, "web")], []),
    undeclared=(web(metrics_portNumber="1", job="a$1"), [(1, "a$1")], UNDECLARED),
    name_then_number=(
        web(metrics_portName="http", metrics_portNumber="1"),
        [(1, "web")],
        UNDECLARED,
    ),
    every_port=(web(), [(8080, "web"), (9102, "web")], ["annotation/several-ports"]),
    other_container=(web(metrics_container="x"), [], ["annotation/no-port"]),
    number_in_another_container=(
        web(metrics_container="x", metrics_portNumber="1"),
        [],
        ["annotation/no-port"],
    ),
    number_in_its_container=(
        web(metrics_container="app", metrics_portNumber="1"),
        [(1, "web")],
        UNDECLARED,
    ),
    name_label_first=(
        web({"app": "a", "app.kubernetes.io/name": "b"}, metrics_portName="http"),
        [(8080, "b")],
        [],
    ),
    container_last=(web({"x": "z"}, metrics_portName="http"), [(8080, "app")], []),
    service_port=(behind_service(metrics_portNumber="80"), [(9102, "web")], []),
    service_filters=(behind_service(metrics_portNumber="9102"), [], ["annotation/no-port"]),
    bad_interval=(web(metrics_scrapeInterval="soon"), [], ["annotation/invalid"]),
    off=(web(scrape="false"), [], []),
)
def test_ports_and_job(run, objects, targets, checks):
    given = {"objects": objects, "conventions": ["k8s.grafana.com"]}
    found = run("targets", **given)[1]["targets"]
    assert sorted((each["port"], each["labels"]["job"]) for each in found) == targets
    assert [each["check"] for each in run("check", **given)[1]["findings"]] == checks


def test_the_other_keys(run):
    keys = {
        "path": "m",
        "scheme": "https",
        "param_a": "b",
        "scrapeInterval": "1m",
        "portName": "http",
    }
    objects = web(**{f"metrics_{key}": value for key, value in keys.items()})
    rendered = run("render", objects=objects, conventions=["k8s.grafana.com"])[1]["items"]
    (endpoint,) = rendered[1]["spec"]["endpoints"]
    assert {key: value for key, value in endpoint.items() if key != "relabelings"} == {
        "port": "metrics8080",
        "honorLabels": True,
        "interval": "1m",
        "params": {"a": ["b"]},
        "path": "/m",
        "scheme": "https",
    }


def test_it_is_opt_in(run):
    objects = web(metrics_portName="http")
    assert run("targets", objects=objects)[1]["targets"] == []
    (finding,) = run("check", objects=objects)[1]["findings"]
    assert finding["fix"].startswith("Add k8s.grafana.com to the setting `conventions`")
