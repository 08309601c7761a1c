"""The one table of what operators make. `records.py` explains how to write a row."""

from scrapeplan.inventory.operated.records import Link, Made, Row
from scrapeplan.inventory.resources import Json, Labels

_NAME, _NAMESPACE = "{metadata.name}", "{metadata.namespace}"


def _app(**labels: str) -> dict[str, str]:
    """Returns Kubernetes' recommended labels, such as `app.kubernetes.io/part-of`."""
    return {f"app.kubernetes.io/{key.replace('_', '-')}": value for key, value in labels.items()}


def _port(name: str, number: int | str, when: str = "") -> Json:
    return {"name": name, "containerPort": number, "when": when}


def _pod(container: str, *ports: Json) -> Json:
    return {"containers": [{"name": container, "ports": list(ports)}]}


def _service(selector: Labels, port: str, number: int | str) -> Json:
    return {"selector": selector, "ports": [{"name": port, "port": number}]}


_POSTGRES = {"cnpg.io/cluster": _NAME} | _app(
    name="postgresql", instance=_NAME, component="database", managed_by="cloudnative-pg"
)
_INSTANCES = {"cnpg.io/cluster": _NAME, "cnpg.io/podRole": "instance"}
_INHERITED = "spec.inheritedMetadata.labels"
_POSTGRES_ENDPOINT = {
    "port": "metrics",
    "relabelings": "{spec.monitoring.podMonitorRelabelings}",
    "metricRelabelings": "{spec.monitoring.podMonitorMetricRelabelings}",
}
_OVER_TLS = {"scheme": "https", "tlsConfig": {"insecureSkipVerify": True}}
_CLOUDNATIVE_PG = Row(
    "postgresql.cnpg.io/Cluster",
    "cloudnative-pg/cloudnative-pg v1.30.0: pkg/specs/{pods,services,podmonitor}.go",
    made=(
        Made(
            "Pod",
            _NAME,
            _POSTGRES | _INSTANCES,
            _pod(
                "postgres", _port("postgresql", 5432), _port("metrics", 9187), _port("status", 8000)
            ),
            _INHERITED,
        ),
        # `-rw` and `-ro` select instances by their role, which changes while they run.
        *(
            Made("Service", name, _POSTGRES, _service(_INSTANCES, "postgres", 5432), _INHERITED)
            for name in (f"{_NAME}-r", f"{_NAME}-ro", f"{_NAME}-rw")
        ),
        Made(
            "PodMonitor",
            _NAME,
            _POSTGRES,
            {
                "selector": {"matchLabels": _INSTANCES},
                "podMetricsEndpoints": [
                    _POSTGRES_ENDPOINT | {"when": "!spec.monitoring.tls.enabled"},
                    _POSTGRES_ENDPOINT | _OVER_TLS | {"when": "spec.monitoring.tls.enabled"},
                ],
            },
            # The operator may be set to pass the Cluster's own labels on.
            f"metadata.labels {_INHERITED}",
            when="spec.monitoring.enablePodMonitor",
        ),
    ),
    answers=r"cnpg\.io/.*|postgresql=.*|.*/managed-by=cloudnative-pg",
    omits=r"(role|cnpg\.io/(instanceRole|instanceName|poolerName|jobRole)|.*/version)=.*"
    r"|.*=pooler|port=(pgbouncer|pprof)",
    possible_labels="metadata.labels",
    patches="spec.plugins spec.managed.services metadata.annotations.cnpg.io/podPatch",
    unjudged="spec.monitoring.tls metadata.annotations.cnpg.io/podPatch",
    routine="spec.backup spec.bootstrap spec.externalClusters",
    podless=r"(postgresql|barmancloud)\.cnpg\.io/(?!Cluster$|Pooler$).*",
)


def _strimzi_labels(kind: str, component: str, name: str) -> dict[str, str]:
    own = {"kind": kind, "cluster": _NAME, "name": name, "component-type": component}
    return {f"strimzi.io/{key}": value for key, value in own.items()} | _app(
        name=component,
        instance=_NAME,
        part_of=f"strimzi-{_NAME}",
        managed_by="strimzi-cluster-operator",
    )


def _strimzi_pods(kind: str, component: str, suffix: str, section: str, port_when: str) -> Made:
    """Returns the pods of the component that `section` of the resource configures."""
    name, port = f"{_NAME}-{suffix}", _port("tcp-prometheus", 9404, port_when)
    return Made(
        "Pod" if section in ("spec", "spec.kafka") else "Deployment",
        name,
        _strimzi_labels(kind, component, name),
        _pod(component if component in ("kafka", "cruise-control") else name, port),
        f"{section}.template.pod.metadata.labels",
        when=section,
    )


def _strimzi(kind: str, *made: Made, possible_labels: str = "") -> Row:
    return Row(
        f"kafka.strimzi.io/{kind}",
        "strimzi/strimzi-kafka-operator 1.2.0: cluster-operator/.../model/{KafkaCluster,KafkaPool,"
        "KafkaExporter,CruiseControl,KafkaConnectCluster}.java, operator-common/.../Labels.java",
        made,
        answers=r"strimzi\.io/.*|.*/managed-by=strimzi-cluster-operator",
        omits=r"strimzi\.io/(pool-name|pod-name|controller.*|broker-role|discovery)=.*"
        r"|.*=(cluster-operator|.*(entity-.*operator|zookeeper|[bB]ridge|-build))|statefulset\..*"
        r"|port=(healthcheck.*|rest-api.*|jmx|tcp-(?!prometheus).*)",
        possible_labels=f"metadata.labels {possible_labels}",
        routine="spec.kafka.listeners spec.bootstrapServers",
        podless=r"kafka\.strimzi\.io/Kafka(Topic|User|Connector|Rebalance)",
    )


_STRIMZI = (
    _strimzi(
        "Kafka",
        _strimzi_pods("Kafka", "kafka", "kafka", "spec.kafka", "spec.kafka.metricsConfig"),
        _strimzi_pods("Kafka", "kafka-exporter", "kafka-exporter", "spec.kafkaExporter", ""),
        _strimzi_pods(
            *("Kafka", "cruise-control", "cruise-control"),
            *("spec.cruiseControl", "spec.cruiseControl.metricsConfig"),
        ),
        possible_labels="spec.entityOperator.template.pod.metadata.labels "
        "spec.zookeeper.template.pod.metadata.labels",
    ),
    # A pool's pods are among those of its Kafka, with more labels.
    _strimzi("KafkaNodePool", possible_labels="spec.template.pod.metadata.labels"),
    *(
        _strimzi(kind, _strimzi_pods(kind, component, suffix, "spec", "spec.metricsConfig"))
        for kind, component, suffix in (
            ("KafkaConnect", "kafka-connect", "connect"),
            ("KafkaMirrorMaker2", "kafka-mirror-maker-2", "mirrormaker2"),
        )
    ),
)


def _ceph_daemon(
    daemon: str, pod_labels: Labels, service_port: str, number: int | str, when: str = ""
) -> tuple[Made, ...]:
    """Returns the pods, the Service and the ServiceMonitor of a daemon that serves metrics."""
    name = f"rook-ceph-{daemon}"
    labels = {"app": name, "rook_cluster": _NAMESPACE}
    endpoint = {
        "port": service_port,
        "interval": "{spec.monitoring.interval:10s}",
        "honorLabels": True,
        "relabelings": [{"targetLabel": "cluster", "replacement": _NAMESPACE}],
    }
    container = "mgr" if daemon == "mgr" else "ceph-exporter"
    pod = _pod(container, _port("http-metrics", number))
    own = f"spec.labels.{daemon} spec.labels.all"
    return (
        Made("Pod", name, {**labels, **pod_labels}, pod, own, when),
        Made("Service", name, labels, _service(labels, service_port, number), when=when),
        Made(
            "ServiceMonitor",
            name,
            {"team": "rook"},
            {"selector": {"matchLabels": labels}, "endpoints": [endpoint]},
            f"{'' if daemon == 'mgr' else own} spec.labels.monitoring spec.labels.all",
            when=f"spec.monitoring.enabled {when}",
        ),
    )


_MANAGER = {"ceph_daemon_type": "mgr", "mgr_role": "active"} | _app(
    name="ceph-mgr",
    component="cephclusters.ceph.rook.io",
    part_of=_NAME,
    managed_by="rook-ceph-operator",
    created_by="rook-ceph-operator",
)
_ROOK = Row(
    "ceph.rook.io/CephCluster",
    "rook/rook v1.20.6: pkg/operator/ceph/cluster/{mgr/spec,mgr/mgr,nodedaemon/exporter}.go, "
    "pkg/operator/k8sutil/prometheus.go",
    made=(
        *_ceph_daemon("mgr", _MANAGER, "http-metrics", 9283),
        *_ceph_daemon(
            "exporter",
            {"ceph_daemon_id": "exporter"},
            "ceph-exporter-http-metrics",
            "{spec.monitoring.exporter.port:9926}",
            when="!spec.monitoring.metricsDisabled",
        ),
    ),
    answers=r"app=rook-ceph-(mgr|exporter)",
    omits=r"mgr_role=standby|(mgr|.*instance|ceph_daemon_id|node_name|.*/hostname|.*version)=.*"
    r"|rook\.io/.*|app=(?!rook-ceph-(mgr|exporter)$).*|port=(mgr|https?|.*dashboard|(tcp|nfs).*)",
    possible_labels="spec.labels.dashboard",
    unjudged="spec.monitoring.metricsDisabled",
    routine="spec.placement spec.dashboard",
    podless=r"ceph\.rook\.io/Ceph(BlockPool.*|Client|.*SubVolumeGroup|ObjectStoreUser)",
    when="!spec.external.enable",
)

_ENVOY = _app(name="envoy", component="proxy", managed_by="envoy-gateway")
_OWNER = "gateway.envoyproxy.io/owning-gateway"
_ENVOY_POD = _pod(
    "envoy",
    _port("metrics", 19001, when="!proxy.spec.telemetry.metrics.prometheus.disable"),
    _port("readiness", 19003),
)
_DEPLOYMENT, _DAEMON_SET = (
    f"proxy.spec.provider.kubernetes.envoy{kind}" for kind in ("Deployment", "DaemonSet")
)
_ENVOY_LABELS = f"{_DEPLOYMENT}.pod.labels {_DAEMON_SET}.pod.labels"
_ENVOY_PATCHES = f"{_DEPLOYMENT}.patch {_DAEMON_SET}.patch proxy.spec.mergeType"
_PROXY = "gateway.envoyproxy.io/EnvoyProxy"
_ENVOY_GATEWAY = Row(
    "gateway.networking.k8s.io/Gateway",
    "envoyproxy/gateway v1.9.0: internal/infrastructure/kubernetes/proxy/resource{,_provider}.go",
    made=(
        Made(
            "Pod",
            f"envoy-{_NAMESPACE}-{_NAME}",
            _ENVOY | {f"{_OWNER}-name": _NAME, f"{_OWNER}-namespace": _NAMESPACE},
            _ENVOY_POD,
            f"spec.infrastructure.labels {_ENVOY_LABELS}",
            when="!proxy.spec.mergeGateways",
        ),
        Made(
            "Pod",
            "envoy-{spec.gatewayClassName}",
            _ENVOY | {f"{_OWNER}class": "{spec.gatewayClassName}"},
            _ENVOY_POD,
            _ENVOY_LABELS,
            when="proxy.spec.mergeGateways",
        ),
    ),
    answers=r"gateway\.envoyproxy\.io/.*|app\.kubernetes\.io/(name=envoy|managed-by=envoy-gateway)",
    omits=r"gateway\.networking\.k8s\.io/.*|pod-template-hash=.*|.*=.*ratelimit",
    patches=_ENVOY_PATCHES,
    unjudged=f"{_ENVOY_PATCHES} proxy.spec.bootstrap proxy.spec.provider.type",
    routine="spec.listeners spec.addresses proxy.spec.provider.kubernetes.envoyService "
    "proxy.spec.telemetry.accessLog proxy.spec.telemetry.tracing",
    podless=r"gateway\.envoyproxy\.io/(?!EnvoyProxy$).*",
    links=(
        Link("class", "gateway.networking.k8s.io/GatewayClass", "{spec.gatewayClassName}"),
        Link("proxy", _PROXY, "{spec.infrastructure.parametersRef.name}", _NAMESPACE),
        Link(
            *("proxy", _PROXY),
            *("{class.spec.parametersRef.name}", "{class.spec.parametersRef.namespace}"),
        ),
    ),
    when="class.spec.controllerName=gateway.envoyproxy.io/gatewayclass-controller",
    runs_beside=("envoy-gateway", "envoy-gateway-system"),
)

ROWS = (_CLOUDNATIVE_PG, *_STRIMZI, _ROOK, _ENVOY_GATEWAY)
