"""The pods, Services and servers that the named cases are about."""

from tests.builders import manifest
from tests.conformance.objects import (
    META,
    container,
    expression,
    pod,
    rule,
    server,
    server_for_each_role,
    service,
    suite_namespace,
    workload,
)

HOME, AWAY = "named", "named-away"
# A monitor with this label is meant for the servers that select its value.
FOR = "for"

_WEB = [
    container("app", ("http", 8080), ("metrics", 9102)),
    container("proxy", ("admin", 15090), ("dns", 53, "UDP")),
    container("portless"),
]
_INIT = [
    container("setup", ("setup", 7000)),
    container("shipper", ("logs", 2020), restartPolicy="Always"),
]
_PLAIN = [container("app", ("metrics", 9102))]
_METRICS = [("metrics", 80, 9102)]
_STATES = ("ready", "unready", "pending", "succeeded", "failed", "terminating")


def _app(name, ports=_METRICS, selects=None, namespace=HOME, labels=None, **spec):
    own = {"app": name} | (labels or {})
    return service(name, namespace, own, {"app": selects or name}, ports, **spec)


def _workloads():
    yield workload(
        "Deployment",
        "web",
        HOME,
        {"app": "web", "team": "red", "app.kubernetes.io/name": "shop"},
        _WEB,
        {"note": "Straße ÉTÉ İ\nline two", "path": "/a b/c?d", "empty": ""},
        {"initContainers": _INIT},
    )
    yield workload("StatefulSet", "db", HOME, {"app": "db"}, _PLAIN, serviceName="db", replicas=2)
    yield workload("DaemonSet", "host", HOME, {"app": "host"}, _PLAIN, None, {"hostNetwork": True})
    yield pod("one", HOME, {"app": "one"}, _PLAIN)
    yield pod("one", AWAY, {"app": "one"}, _PLAIN)
    yield pod("twice", HOME, {"app": "twice"}, [*_PLAIN, container("late", ("again", 9102, "UDP"))])
    yield pod("moved-a", HOME, {"app": "moved"}, _PLAIN)
    yield pod("moved-b", HOME, {"app": "moved"}, [container("app", ("metrics", 9103))])
    yield pod("moved-c", HOME, {"app": "moved"}, [container("app", ("other", 9104))])
    yield from (pod(state, HOME, {"app": "states"}, _PLAIN, state) for state in _STATES)


def _services():
    ports = [("metrics", 80, "metrics"), ("undeclared", 81, 9999), ("logs", 82, "logs")]
    ports += [("setup", 83, "setup"), ("dns", 53, "dns", "UDP")]
    yield _app(
        "web", ports, labels={"tier": "front", "version": "1x2", "a.b": "dotted", "none": ""}
    )
    yield _app("db", clusterIP="None")
    yield from map(_app, ("host", "one", "twice", "states", "podless"))
    yield _app("one", namespace=AWAY)
    yield _app("moved", [("metrics", 80, "metrics")])
    yield _app("eager", selects="states", publishNotReadyAddresses=True)
    yield _app("unnamed", [("", 9102)], selects="one")
    yield _app("portless", [], selects="one", clusterIP="None")
    yield _app("doubled", [("a", 80, 9102), ("b", 81, 9102)], selects="one")
    yield _app("alias", selects="one", type="ExternalName", externalName="example.invalid")
    only_v6 = {"ipFamilyPolicy": "SingleStack", "ipFamilies": ["IPv6"]}
    for name, families in (("manual", {}), ("sliced", only_v6), ("second", {})):
        yield service(name, HOME, {"app": name}, None, _METRICS, clusterIP="None", **families)
    port = {"name": "metrics", "port": 9100}
    node = {"ip": "198.19.9.1", "targetRef": {"kind": "Node", "name": "node-a"}}
    subset = {"addresses": [node], "notReadyAddresses": [{"ip": "198.19.9.2"}], "ports": [port]}
    yield manifest("v1", "Endpoints", "manual", HOME, subsets=[subset])
    orphan = {"addresses": [{"ip": "198.19.9.3"}], "ports": [port | {"name": "orphan"}]}
    yield manifest("v1", "Endpoints", "orphan", HOME, subsets=[orphan])
    for name in ("sliced", "second"):
        owner = {"kubernetes.io/service-name": name}
        listed = {"addressType": "IPv6", "endpoints": [{"addresses": ["2001:db8::1"]}]}
        yield manifest(
            "discovery.k8s.io/v1", "EndpointSlice", name, HOME, owner, **listed, ports=[port]
        )


def _servers():
    def meant_for(name):
        return {"matchLabels": {FOR: name}}

    def tagged(name, **fields):
        tag = rule("replace", targetLabel="class", replacement=name)
        return {"name": name, "relabelings": [tag, *fields.pop("more", ())], **fields}

    unlabelled = {"matchExpressions": [expression(FOR, "DoesNotExist")]}
    yield from server_for_each_role(HOME, "named", unlabelled)
    zone = rule("replace", f"{META}node_label_topology_kubernetes_io_zone", targetLabel="zone")
    yield server(
        "strict",
        HOME,
        "named",
        meant_for("strict"),
        scrapeClasses=[
            tagged("usual", default=True),
            tagged("zoned", attachMetadata={"node": True}, more=[zone]),
        ],
        enforcedNamespaceLabel="tenant",
        excludedFromEnforcement=[
            {"resource": "servicemonitors", "namespace": HOME, "name": "exempt-from-enforcement"}
        ],
        ignoreNamespaceSelectors=True,
        arbitraryFSAccessThroughSMs={"deny": True},
        podTargetLabels=["team"],
        scrapeTimeout="20s",
    )
    yield server("sharded", HOME, "named", meant_for("sharded"), shards=2)
    # Between them, these two leave out each selector and give each as `{}`.
    yield server(
        "local",
        HOME,
        "named",
        meant_for("several"),
        serviceMonitorNamespaceSelector=None,
        podMonitorSelector=None,
    )
    yield server(
        "agent",
        AWAY,
        "named",
        meant_for("several"),
        kind="PrometheusAgent",
        serviceMonitorNamespaceSelector={},
        podMonitorSelector={},
        podMonitorNamespaceSelector={"matchLabels": {"place": "away"}},
    )


def manifests():
    return [
        suite_namespace(HOME, "named"),
        suite_namespace(AWAY, "named", place="away"),
        manifest("v1", "Secret", "auth", HOME, stringData={"user": "made-up", "token": "made-up"}),
        manifest("v1", "ConfigMap", "trust", HOME, data={"id": "made-up"}),
        *_workloads(),
        *_services(),
        *_servers(),
    ]
