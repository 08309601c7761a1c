"""PodMonitoring and ClusterPodMonitoring, of Google Cloud Managed Service for Prometheus.

Models `endpointScrapeConfig` of prometheus-engine. Its collectors scrape every such object. They
also add `project_id`, `location` and `cluster`, which no object here tells.
"""

from collections.abc import Iterator
from dataclasses import replace

from scrapeplan.inventory import shapes
from scrapeplan.inventory.resources import Json, Ref, Resource, dig
from scrapeplan.inventory.scrapers import records
from scrapeplan.inventory.scrapers.records import Defect, OtherMonitor
from scrapeplan.inventory.shape_checking import Text, conformer

MONITORS = ("ClusterPodMonitoring", "PodMonitoring")
SERVER = records.implied_server(Ref("ManagedPrometheus", "", "google"), MONITORS)

_SECRET = {"secret": shapes.KEY}
_ENDPOINT = {
    "port": shapes.PORT,
    **dict.fromkeys(("scheme", "path", "interval", "timeout"), Text),
    "params": {"*": [Text]},
    "metricRelabeling": [shapes.RELABELING],
    "authorization": {"credentials": _SECRET},
    "basicAuth": {"password": _SECRET},
    "oauth2": {"clientSecret": _SECRET},
    "tls": dict.fromkeys(("ca", "cert", "key"), _SECRET),
}
_LIMITS = {
    "samples": "sampleLimit",
    "labels": "labelLimit",
    "labelNameLength": "labelNameLengthLimit",
    "labelValueLength": "labelValueLengthLimit",
}
_SPEC = {
    "selector": shapes.SELECTOR,
    "endpoints": [_ENDPOINT],
    "targetLabels": {"metadata": [Text], "fromPod": [{"from!": Text, "to": Text}]},
    "limits": dict.fromkeys(_LIMITS, int),
    "filterRunning": bool,
}
_checked = conformer({"spec": _SPEC})

_POD = "__meta_kubernetes_pod_"
_NAME, _TYPE = "top_level_controller_name", "top_level_controller_type"
_DEFAULT_METADATA = ("container", "namespace", "pod", _NAME, _TYPE)
_ACTIONS = ("drop", "hashmod", "keep", "labeldrop", "labelkeep", "replace")
_PROTECTED = ("__address__", "cluster", "instance", "job", "location", "namespace", "project_id")


def conformed(body: Json) -> Json:
    """Returns the checked spec. Raises ShapeError."""
    spec: Json = _checked(body).get("spec", {})
    return spec


def monitor(resource: Resource) -> OtherMonitor:
    """Returns a PodMonitoring or ClusterPodMonitoring, read as the equivalent PodMonitor."""
    spec, written = resource.spec, resource.spec.get("endpoints", ())
    as_pod_monitor = {
        **({"selector": spec["selector"]} if "selector" in spec else {}),
        "namespaceSelector": {"any": not resource.ref.namespace},
        "podMetricsEndpoints": [_endpoint(fields, resource) for fields in written],
        **{_LIMITS[name]: limit for name, limit in dig(spec, "limits").items() if name in _LIMITS},
    }
    view = records.monitor_like(
        "PodMonitor", as_pod_monitor, resource, defect=next(_defects(spec), None)
    )
    # A pool is named after its port, and not after its place in the list.
    endpoints = (
        endpoint._replace(pool=f"{endpoint.pool.rpartition('/')[0]}/{fields.get('port', '')}")
        for endpoint, fields in zip(view.endpoints, written, strict=True)
    )
    return replace(view, endpoints=tuple(endpoints), protected_labels=_PROTECTED)


def _endpoint(fields: Json, resource: Resource) -> Json:
    """Returns the endpoint as a PodMonitor would have it."""
    port = fields.get("port", "")
    # Older CRDs default the interval, and newer ones require it.
    interval = fields.get("interval") or "1m"
    same = ("authorization", "basicAuth", "oauth2", "params", "path", "proxyUrl", "scheme")
    return {
        **{name: fields[name] for name in same if name in fields},
        **({"tlsConfig": fields["tls"]} if "tls" in fields else {}),
        "port": port if isinstance(port, str) else "",
        "interval": interval,
        "scrapeTimeout": fields.get("timeout") or interval,
        "filterRunning": resource.spec.get("filterRunning", True),
        "relabelings": list(_relabelings(port, resource)),
        # An empty replacement or separator is the default here.
        "metricRelabelings": [
            {name: value for name, value in rule.items() if value != ""}
            for rule in fields.get("metricRelabeling", ())
        ],
    }


def _relabelings(port: int | str, resource: Resource) -> Iterator[Json]:
    """Yields the rules that turn the labels of a PodMonitor's target into Google's."""
    target_labels = dig(resource.spec, "targetLabels")
    metadata = {*target_labels.get("metadata", _DEFAULT_METADATA)}
    if resource.ref.namespace:
        metadata.add("namespace")
    if isinstance(port, int):
        # A number needs no declared port, and so belongs to no container.
        metadata.discard("container")
    unwanted = {"container", "endpoint", "namespace", "pod"} - metadata
    yield {"action": "labeldrop", "regex": "|".join(sorted(unwanted))}
    yield {"targetLabel": "job", "replacement": resource.ref.name}
    if "node" in metadata:
        yield _pod_label_rule("node", "node_name")
    of_deployment = ("controller_kind", "labelpresent_pod_template_hash", "controller_name")
    for label, field, deployment, cron_job in (
        (_NAME, "controller_name", "$1", "$1"),
        (_TYPE, "controller_kind", "Deployment", "CronJob"),
    ):
        if label in metadata:
            yield _pod_label_rule(label, field)
            yield _pod_label_rule(
                label, *of_deployment, regex="ReplicaSet;true;(.+)-[a-z0-9]+", to=deployment
            )
            yield _pod_label_rule(label, *of_deployment[::2], regex=r"Job;(.+)-\d{8}", to=cron_job)
    port_name = ("container_port_name",) if isinstance(port, str) else ()
    suffix = ":${2}" if port_name else f":{port}"
    regex = "(.*);(.+)" if port_name else "(.*)"
    yield _pod_label_rule("instance", "name", *port_name, regex=regex, to="${1}" + suffix)
    on_node = ("controller_kind", "node_name", *port_name)
    yield _pod_label_rule("instance", *on_node, regex=f"DaemonSet;{regex}", to="${1}" + suffix)
    if not port_name:
        yield _pod_label_rule("__address__", "ip", to="${1}" + suffix)
    for mapping in target_labels.get("fromPod", ()):
        key = "".join(
            char if char.isascii() and char.isalnum() else "_" for char in mapping["from"]
        )
        yield _pod_label_rule(mapping.get("to") or mapping["from"], f"label_{key}")


def _pod_label_rule(label: str, *fields: str, regex: str = "", to: str = "$1") -> Json:
    """Returns a relabeling that writes `label` from the pod's meta labels named in `fields`."""
    sources = [_POD + field for field in fields]
    return {"sourceLabels": sources, "regex": regex, "targetLabel": label, "replacement": to}


def _defects(spec: Json) -> Iterator[Defect]:
    """Yields what `validateDistinctJobNames`, `convertRelabelingRule` and their caller refuse."""
    other_label, ports = "Write to another label.", set[str]()
    for i, mapping in enumerate(dig(spec, "targetLabels").get("fromPod", ())):
        if (label := mapping.get("to") or mapping["from"]) in _PROTECTED:
            path = ("spec", "targetLabels", "fromPod", i)
            yield Defect(f"the label {label} is protected", other_label, path)
    for i, endpoint in enumerate(spec.get("endpoints", ())):
        at, port = ("spec", "endpoints", i), endpoint.get("port")
        if not port:
            yield Defect("an endpoint has no port", "Give it a port's name or number.", at)
        elif str(port) in ports:
            fix = "Move one of them to an object of its own."
            yield Defect(f"two endpoints have the port {port}", fix, (*at, "port"))
        ports.add(str(port))
        for j, rule in enumerate(endpoint.get("metricRelabeling", ())):
            action, where = (rule.get("action") or "replace").lower(), (*at, "metricRelabeling", j)
            if action not in _ACTIONS:
                yield Defect(f"the action {action} is not allowed", "Use replace.", where)
            elif action in ("replace", "hashmod") and rule.get("targetLabel") in _PROTECTED:
                yield Defect(f"the label {rule['targetLabel']} is protected", other_label, where)
