"""Seeded namespaces of pods, Services and monitors that fit each other some of the time."""

import random

from tests.builders import manifest
from tests.conformance.objects import (
    META,
    OPERATOR,
    container,
    expression,
    pod,
    rule,
    service,
    suite_namespace,
    workload,
)

SUITE = "seeded"
APPS = ("web", "db", "cache")
# Some of these differ only where a regex or a sanitised name cannot tell.
VALUES = {"tier": ("front", "back", ""), "version": ("1.2", "1x2", "2"), "a.b/c": ("x", "y")}
KEYS = (*VALUES, "a-b.c")
PORTS = {"metrics": 9102, "http": 8080, "admin": 15090, "logs": 2020}
STATES = ("ready", "ready", "ready", "unready", "pending", "succeeded", "failed", "terminating")
SOURCES = (
    *("pod", "service", "container", "job", "endpoint", "absent", "__address__"),
    *(f"{META}pod_{field}" for field in ("ready", "phase", "ip", "host_ip", "node_name")),
    *(f"{META}pod_{field}" for field in ("label_tier", "controller_kind", "controller_name")),
    *(f"{META}pod_container_{field}" for field in ("init", "port_number", "port_protocol")),
    *(f"{META}{field}" for field in ("service_name", "service_label_version", "pod_name")),
    *(f"{META}{field}" for field in ("endpoint_ready", "endpointslice_port")),
    f"{META}endpointslice_endpoint_conditions_ready",
    f"{META}node_label_topology_kubernetes_io_zone",
)
REGEXES = (
    *("(.*)", "(.+)", ".*", "true|Running", "(web|db).*", r"([^:]+)(?::(\d+))?", "(.*);(.*)"),
    *("(?i)(?P<word>[A-Z]+)(.*)", "(.)(.*)", r"\w*", ".*[13579]", "web(.*)", "(.+);", "db|web-0|"),
)
REPLACEMENTS = ("$1", "${1}x", "$1x", "$2-$1", "fixed", "", "$$", "${word}", "$0", "a b/é")
TARGETS = (
    *("x", "y", "job", "pod", "container", "instance", "__tmp_a", "__param_p", "__metrics_path__"),
    *("__tmp_hash", f"{META}service_name"),
)


def manifests(seed, namespaces, monitors_in_each):
    chance = random.Random(seed)
    names = [f"{SUITE}-{n}" for n in range(namespaces)]
    found = []
    for name in names:
        found.append(suite_namespace(name, SUITE))
        for app in APPS:
            found += _pods(chance, app, name)
            found += (_service(chance, each, app, name) for each in (app, f"{app}-0"))
        found += (_monitor(chance, f"m{n}", name, names) for n in range(monitors_in_each))
    return found


def _some(chance, items, most):
    return chance.sample(list(items), chance.randint(0, most))


def _labels(chance, app):
    return {"app": app} | {key: chance.choice(VALUES[key]) for key in _some(chance, VALUES, 3)}


def _pod_spec(chance):
    """A port is on the app, on a sidecar, on an init container of either sort, or nowhere."""
    places = {"app": [], "sidecar": [], "native": [], "setup": [], None: []}
    for name, number in PORTS.items():
        place = chance.choice(("app", "app", "app", *places))
        forms = ((name, number), (name, number), number, (name, number + 1), (name, number, "UDP"))
        places[place].append(chance.choice(forms))
    on_host = chance.random() < 0.2
    init = [container("setup", *places["setup"])]
    init.append(container("native", *places["native"], restartPolicy="Always"))
    containers = [container(name, *places[name]) for name in ("app", "sidecar")]
    if not on_host and chance.random() < 0.2:
        containers.append(container("late", ("again", PORTS["metrics"])))
    return containers, {"initContainers": _some(chance, init, 2), "hostNetwork": on_host}


def _pods(chance, app, namespace):
    kind = chance.choice(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"))
    containers, spec = _pod_spec(chance)
    labels = _labels(chance, app) | {"controlled": "yes"}
    yield workload(kind, app, namespace, labels, containers, pod_spec=spec)
    for n in range(chance.randint(0, 2)):
        containers, spec = _pod_spec(chance)
        state = chance.choice(STATES)
        yield pod(f"{app}-bare-{n}", namespace, _labels(chance, app), containers, state, **spec)


def _service(chance, name, app, namespace):
    ports = [
        (port, PORTS[port], chance.choice((None, port, port, 9102, 7777)), protocol)
        for port in chance.sample(list(PORTS), chance.randint(1, 3))
        for protocol in [chance.choice((None, None, None, "UDP"))]
    ]
    if len(ports) == 1 and chance.random() < 0.3:
        ports = [("", *ports[0][1:])]
    selector = {"app": app} | ({"tier": "front"} if chance.random() < 0.15 else {})
    spec = {"clusterIP": "None"} if chance.random() < 0.7 else {}
    spec["publishNotReadyAddresses"] = chance.random() < 0.2
    return service(name, namespace, _labels(chance, app), selector, ports, **spec)


def _selector(chance):
    def values(key):
        return VALUES.get(key, VALUES["a.b/c"])

    labels = {"app": chance.choice(APPS)} if chance.random() < 0.6 else {}
    if chance.random() < 0.25:
        key = chance.choice(KEYS)
        labels[key] = chance.choice(values(key))
    expressions = []
    for key in _some(chance, KEYS, 1):
        operator = chance.choice(("In", "NotIn", "Exists", "DoesNotExist"))
        among = chance.sample(values(key), 2) if "In" in operator else ()
        expressions.append(expression(key, operator, *among))
    return {"matchLabels": labels, "matchExpressions": expressions}


def _relabeling(chance):
    sources = chance.sample(SOURCES, chance.choice((1, 1, 2)))
    regex, target = chance.choice(REGEXES), chance.choice(TARGETS)
    replace = {"regex": regex, "targetLabel": target, "replacement": chance.choice(REPLACEMENTS)}
    mapped = f"{META}{chance.choice(('pod', 'service'))}_label_(.+)"
    dropped = chance.choice(("pod|instance", "container|endpoint", "__meta.*", "s.*"))
    choices = (
        *[rule("replace", *sources, **replace)] * 5,
        rule("replace", *sources, separator=chance.choice(("", "/")), targetLabel=target),
        rule("replace", *sources, regex=regex, targetLabel="of_${1}", replacement="yes"),
        rule("replace", f"{META}pod_ip", targetLabel="__address__", replacement="$1:1234"),
        rule("keep", *sources, regex=regex),
        rule("keep", f"{META}{chance.choice(('service', 'pod'))}_name", regex="db|web-0"),
        rule("drop", *sources, regex=regex),
        rule(chance.choice(("keepequal", "dropequal")), sources[0], targetLabel="job"),
        rule(chance.choice(("lowercase", "uppercase")), *sources, targetLabel=target),
        rule("hashmod", *sources, targetLabel=target, modulus=chance.choice((1, 2, 1000))),
        rule("labelmap", regex=mapped, replacement=chance.choice(("$1", "k_${1}"))),
        rule("labeldrop", regex=dropped),
        rule("labelkeep", regex="__.*|job|namespace"),
    )
    if chance.random() < 0.02:
        return chance.choice((rule("keep", regex="(?=a)"), rule("hashmod", targetLabel=target)))
    return chance.choice(choices)


def _endpoint(chance, is_for_pods):
    name = chance.choice(list(PORTS))
    by_number = {"portNumber" if is_for_pods else "targetPort": PORTS[name]}
    ports = ({"port": name}, {"port": name}, {"targetPort": name}, {"targetPort": PORTS[name]})
    extras = (
        {"path": "/stats/prometheus"},
        {"scheme": "https"},
        {"params": {"p": ["1", "2"]}},
        {"interval": "600s"},
        {"scrapeTimeout": "1m"},
        {"filterRunning": False},
    )
    endpoint = {"relabelings": [_relabeling(chance) for _ in range(chance.randint(0, 3))]}
    for fields in (chance.choice((*ports, by_number, {})), *_some(chance, extras, 2)):
        endpoint |= fields
    return endpoint


def _monitor(chance, name, namespace, namespaces):
    is_for_pods = chance.random() < 0.3
    endpoints = [_endpoint(chance, is_for_pods) for _ in range(chance.choice((1, 1, 1, 2)))]
    spec = {"selector": _selector(chance)}
    spec["podMetricsEndpoints" if is_for_pods else "endpoints"] = endpoints
    neighbour = namespaces[namespaces.index(namespace) - 1]
    for field, value, odds in (
        ("jobLabel", chance.choice(KEYS), 0.2),
        ("podTargetLabels", _some(chance, KEYS, 2), 0.2),
        ("targetLabels", _some(chance, KEYS, 2), 0 if is_for_pods else 0.3),
        ("namespaceSelector", {"matchNames": [namespace, neighbour]}, 0.05),
        ("attachMetadata", {"node": True}, 0.05),
        ("selectorMechanism", "RoleSelector", 0.05),
    ):
        if chance.random() < odds:
            spec[field] = value
    kind = "PodMonitor" if is_for_pods else "ServiceMonitor"
    return manifest(OPERATOR, kind, name, namespace, spec=spec)
