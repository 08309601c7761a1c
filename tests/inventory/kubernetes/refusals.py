"""Objects and the field that the API server refuses in each. tests/e2e holds it to the real one."""

from tests.builders import deployment, manifest, pod_template, service, service_monitor
from tests.checks.worlds import pod_monitor

TEMPLATE = "spec.template"
PORT = f"{TEMPLATE}.spec.containers[0].ports"
METRICS = {"name": "metrics", "port": 9102}


def labelled(labels):
    return service(labels=labels)


def exposing(*ports):
    return service(ports=list(ports))


def declaring(*ports, name="app"):
    workload = deployment()
    workload["spec"]["template"]["spec"]["containers"][0] |= {"name": name, "ports": list(ports)}
    return workload


def job(name, kind="Job"):
    template = pod_template({"app": "job"})
    template["spec"]["restartPolicy"] = "Never"
    spec = {"template": template}
    spec = spec if kind == "Job" else {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    return manifest("batch/v1", kind, name, spec=spec)


def named(name, body):
    return body | {"metadata": body["metadata"] | {"name": name}}


def endpoints(ip, *ports):
    subset = {"addresses": [{"ip": ip}], "ports": list(ports or [METRICS])}
    return manifest("v1", "Endpoints", "web", subsets=[subset])


def endpoint_slice(address, family="IPv4", port=METRICS, labels=None):
    content = {"addressType": family, "endpoints": [{"addresses": [address]}], "ports": [port]}
    return manifest("discovery.k8s.io/v1", "EndpointSlice", "web", labels=labels, **content)


def relabelling(**rule):
    return service_monitor(endpoints=[{"port": "metrics", "relabelings": [rule]}])


IP = "subsets[0].addresses[0].ip"
ADDRESS = "endpoints[0].addresses[0]"
CASES = {
    "longest_name": (named("a" * 253, deployment()), None),
    "name_too_long": (named("a" * 254, deployment()), "metadata.name"),
    "name_with_a_dot": (named("a.b", deployment()), None),
    "name_in_capitals": (named("Web", service_monitor()), "metadata.name"),
    "name_a_number": (named(1, deployment()), "metadata.name"),
    "service_name_too_long": (named("a" * 64, service()), "metadata.name"),
    "service_name_with_a_dot": (named("a.b", service()), "metadata.name"),
    "service_name_after_a_digit": (named("1a", service()), "metadata.name"),
    "stateful_set_name": (named("a.b", deployment() | {"kind": "StatefulSet"}), "metadata.name"),
    "longest_job_name": (job("a" * 63), None),
    "job_name_too_long": (job("a" * 64), "metadata.name"),
    "longest_cron_job_name": (job("a" * 52, "CronJob"), None),
    "cron_job_name_too_long": (job("a" * 53, "CronJob"), "metadata.name"),
    "namespace_name": (manifest("v1", "Namespace", "a_b", None), "metadata.name"),
    "container_name": (declaring(name="my_app"), f"{TEMPLATE}.spec.containers[0].name"),
    "longest_label": (labelled({f"{'a' * 253}/{'b' * 63}": "c" * 63}), None),
    "empty_labels": (labelled({"a": "", "b": None}), None),
    "label_too_long": (labelled({"a": "c" * 64}), "metadata.labels.a"),
    "label_with_a_plus": (labelled({"a": "1.0+b"}), "metadata.labels.a"),
    "label_key": (labelled({"a b": "c"}), "metadata.labels.a b"),
    "label_a_boolean": (labelled({"a": True}), "metadata.labels.a"),
    "label_a_number": (labelled({"status": 1.5}), "metadata.labels.status"),
    "monitor_label": (service_monitor(labels={"a": 1}), "metadata.labels.a"),
    "service_selector": (service(selector={"a": 1}), "spec.selector.a"),
    "service_selector_value": (service(selector={"a": "b/c"}), "spec.selector.a"),
    "template_label": (
        deployment(template=pod_template({"app": "web", "a": "-"})),
        f"{TEMPLATE}.metadata.labels.a",
    ),
    "template_unselected": (deployment(template=pod_template({"app": "x"})), "spec.selector"),
    "monitor_selector": (
        service_monitor(selector={"matchLabels": {"a": True}}),
        "spec.selector.matchLabels.a",
    ),
    "job_label": (service_monitor(jobLabel=1), "spec.jobLabel"),
    "regex": (relabelling(action="keep", regex=True), "spec.endpoints[0].relabelings[0].regex"),
    "longest_port": (declaring({"name": "a" * 15, "containerPort": 65535}), None),
    "port_name_too_long": (declaring({"name": "a" * 16, "containerPort": 1}), f"{PORT}[0].name"),
    "port_name_of_digits": (declaring({"name": "80", "containerPort": 1}), f"{PORT}[0].name"),
    "port_name_twice": (
        declaring({"name": "a", "containerPort": 1}, {"name": "a", "containerPort": 2}),
        f"{PORT}[1].name",
    ),
    "unnamed_container_ports": (declaring({"containerPort": 1}, {"containerPort": 2}), None),
    "port_quoted": (declaring({"containerPort": "80"}), f"{PORT}[0].containerPort"),
    "service_port_quoted": (exposing({"port": "80"}), "spec.ports[0].port"),
    "replicas_quoted": (deployment(replicas="2"), "spec.replicas"),
    "port_zero": (declaring({"containerPort": 0}), f"{PORT}[0].containerPort"),
    "port_too_high": (declaring({"containerPort": 65536}), f"{PORT}[0].containerPort"),
    "protocol": (declaring({"containerPort": 1, "protocol": "tcp"}), f"{PORT}[0].protocol"),
    "long_service_port_name": (exposing({"name": "a" * 63, "port": 1}), None),
    "service_port_name": (exposing({"name": "a_b", "port": 1}), "spec.ports[0].name"),
    "service_port": (exposing({"port": -1}), "spec.ports[0].port"),
    "one_of_two_unnamed": (exposing(METRICS, {"port": 1}), "spec.ports[1]"),
    "service_port_twice": (exposing(METRICS, METRICS | {"name": "b"}), "spec.ports[1].port"),
    "in_two_protocols": (exposing(METRICS, METRICS | {"name": "b", "protocol": "UDP"}), None),
    "target_port_zero": (exposing({"port": 1, "targetPort": 0}), None),
    "target_port_quoted": (exposing({"port": 1, "targetPort": "80"}), "spec.ports[0].targetPort"),
    "target_port": (exposing({"port": 1, "targetPort": 70000}), "spec.ports[0].targetPort"),
    "number_for_a_name": (service_monitor(endpoints=[{"port": 9102}]), "spec.endpoints[0].port"),
    "port_number": (
        pod_monitor(podMetricsEndpoints=[{"portNumber": 70000}]),
        "spec.podMetricsEndpoints[0].portNumber",
    ),
    "ipv6": (endpoints("2001:db8::1"), None),
    "host_name": (endpoints("db.example.com"), IP),
    "ip_and_port": (endpoints("192.0.2.1:9102"), IP),
    "loopback": (endpoints("127.0.0.1"), IP),
    "link_local": (endpoints("fe80::1"), IP),
    "endpoints_port": (endpoints("192.0.2.1", {"port": 0}), "subsets[0].ports[0].port"),
    "endpoints_port_twice": (endpoints("192.0.2.1", METRICS, METRICS | {"port": 1}), None),
    "slice": (endpoint_slice("192.0.2.1"), None),
    "slice_of_names": (endpoint_slice("db.example.com", "FQDN"), None),
    "slice_host_name": (endpoint_slice("db.example.com"), ADDRESS),
    "slice_family": (endpoint_slice("2001:db8::1"), ADDRESS),
    "slice_loopback": (endpoint_slice("127.0.0.1"), ADDRESS),
    "slice_port": (endpoint_slice("192.0.2.1", port={"name": "a", "port": 70000}), None),
    "slice_port_name": (
        endpoint_slice("192.0.2.1", port={"name": "A", "port": 1}),
        "ports[0].name",
    ),
}
