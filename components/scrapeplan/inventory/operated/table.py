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
    own_labels=r"cnpg\.io/.*|postgresql=.*|.*/managed-by=cloudnative-pg",
    unmodelled=r"(role|cnpg\.io/(instanceRole|instanceName|poolerName|jobRole)|.*/version)=.*"
    r"|.*=pooler|port=(pgbouncer|pprof)",
    possible_labels="metadata.labels",
    patches="spec.plugins spec.managed.services metadata.annotations.cnpg.io/podPatch",
    unjudged="spec.monitoring.tls metadata.annotations.cnpg.io/podPatch",
    no_effect="spec.backup spec.bootstrap spec.externalClusters",
    kinds_without_pods=r"(postgresql|barmancloud)\.cnpg\.io/(?!Cluster$|Pooler$).*",
)


def _strimzi_labels(kind: str, component: str, name: str) -> dict[str, str]:
    own = {"kind": kind, "cluster": _NAME, "name": name, "component-type": component}
    return {f"strimzi.io/{key}": value for key, value in own.items()} | _app(
        name=component,
        instance=_NAME,
        part_of=f"strimzi-{_NAME}",
        managed_by="strimzi-cluster-operator",
    )


def _strimzi_component(
    kind: str, component: str, suffix: str, section: str, services: Json, port: Json
) -> tuple[Made, ...]:
    """Returns the pods and Services of the component that `section` of the resource configures.

    `services` maps the end of each Service's name to its key in the section's `template`.
    Each has `port`, and none has the metrics port.
    """
    name, template = f"{_NAME}-{suffix}", f"{section}.template"
    labels = _strimzi_labels(kind, component, name)
    selector = {"strimzi.io/cluster": _NAME, "strimzi.io/kind": kind, "strimzi.io/name": name}
    has_metrics = "" if component == "kafka-exporter" else f"{section}.metricsConfig"
    container = component if component in ("kafka", "cruise-control") else name
    pods = Made(
        "Pod" if section in ("spec", "spec.kafka") else "Deployment",
        name,
        labels,
        _pod(container, _port("tcp-prometheus", 9404, has_metrics)),
        f"{template}.pod.metadata.labels",
        when=section,
    )
    spec = {"selector": selector, "ports": [port]}
    return pods, *(
        Made("Service", name + end, labels, spec, f"{template}.{key}.metadata.labels", section)
        for end, key in services.items()
    )


def _strimzi(kind: str, *made: Made, possible_labels: str = "") -> Row:
    return Row(
        f"kafka.strimzi.io/{kind}",
        "strimzi/strimzi-kafka-operator 1.2.0: cluster-operator/.../model/{KafkaCluster,KafkaPool,"
        "KafkaExporter,CruiseControl,KafkaConnectCluster,ServiceUtils}.java, "
        "operator-common/.../Labels.java",
        made,
        own_labels=r"strimzi\.io/.*|.*/managed-by=strimzi-cluster-operator",
        unmodelled=r"strimzi\.io/(pool-name|pod-name|controller.*|broker-role|discovery)=.*"
        r"|.*=(cluster-operator|.*(entity-.*operator|zookeeper|[bB]ridge|-build))|statefulset\..*"
        r"|port=(healthcheck.*|rest-api.*|jmx|tcp-(?!prometheus).*)",
        possible_labels=f"metadata.labels {possible_labels}",
        no_effect="spec.kafka.listeners spec.bootstrapServers",
        kinds_without_pods=r"kafka\.strimzi\.io/Kafka(Topic|User|Connector|Rebalance)",
    )


_STRIMZI = (
    _strimzi(
        "Kafka",
        *_strimzi_component(
            "Kafka",
            "kafka",
            "kafka",
            "spec.kafka",
            {"-bootstrap": "bootstrapService", "-brokers": "brokersService"},
            {"name": "tcp-replication", "port": 9091},
        ),
        *_strimzi_component(
            "Kafka", "kafka-exporter", "kafka-exporter", "spec.kafkaExporter", {}, {}
        ),
        *_strimzi_component(
            "Kafka",
            "cruise-control",
            "cruise-control",
            "spec.cruiseControl",
            {"": "apiService"},
            {"name": "rest-api", "port": 9090},
        ),
        possible_labels="spec.entityOperator.template.pod.metadata.labels "
        "spec.zookeeper.template.pod.metadata.labels",
    ),
    # A pool's pods are among those of its Kafka, with more labels.
    _strimzi("KafkaNodePool", possible_labels="spec.template.pod.metadata.labels"),
    *(
        _strimzi(
            kind,
            *_strimzi_component(
                kind,
                component,
                suffix,
                "spec",
                {"": "headlessService", "-api": "apiService"},
                {"name": "rest-api", "port": 8083},
            ),
        )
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
    own_labels=r"app=rook-ceph-(mgr|exporter)",
    unmodelled=r"mgr_role=standby"
    r"|(mgr|.*instance|ceph_daemon_id|node_name|.*/hostname|.*version)=.*"
    r"|rook\.io/.*|app=(?!rook-ceph-(mgr|exporter)$).*|port=(mgr|https?|.*dashboard|(tcp|nfs).*)",
    possible_labels="spec.labels.dashboard",
    unjudged="spec.monitoring.metricsDisabled",
    no_effect="spec.placement spec.dashboard",
    kinds_without_pods=r"ceph\.rook\.io/Ceph(BlockPool.*|Client|.*SubVolumeGroup|ObjectStoreUser)",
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
_ENVOY_SERVICE = "proxy.spec.provider.kubernetes.envoyService"
_PROXY = "gateway.envoyproxy.io/EnvoyProxy"


def _envoy_proxies(owner: str, labels: Labels, labels_from: str, when: str) -> tuple[Made, ...]:
    """Returns the pods and the Service of `owner`: a Gateway as NAMESPACE/NAME, or its class."""
    name, labels = f"envoy-{owner.replace('/', '-')}", {**_ENVOY, **labels}
    return (
        Made("Pod", name, labels, _ENVOY_POD, f"{labels_from} {_ENVOY_LABELS}", when),
        Made(
            "Service",
            name,
            labels,
            # This port stands for one for each listener, such as `https-443`.
            _service(labels, "listeners", 10080),
            f"{labels_from} {_ENVOY_SERVICE}.labels",
            f"{when} !{_ENVOY_SERVICE}.name !{_ENVOY_SERVICE}.patch",
            hash_of=owner,
        ),
    )


_ENVOY_GATEWAY = Row(
    "gateway.networking.k8s.io/Gateway",
    "envoyproxy/gateway v1.9.0: internal/infrastructure/kubernetes/proxy/resource{,_provider}.go",
    made=(
        *_envoy_proxies(
            f"{_NAMESPACE}/{_NAME}",
            {f"{_OWNER}-name": _NAME, f"{_OWNER}-namespace": _NAMESPACE},
            "spec.infrastructure.labels",
            when="!proxy.spec.mergeGateways",
        ),
        *_envoy_proxies(
            "{spec.gatewayClassName}",
            {f"{_OWNER}class": "{spec.gatewayClassName}"},
            "",
            when="proxy.spec.mergeGateways",
        ),
    ),
    own_labels=r"gateway\.envoyproxy\.io/.*"
    r"|app\.kubernetes\.io/(name=envoy|managed-by=envoy-gateway)",
    unmodelled=r"gateway\.networking\.k8s\.io/.*|pod-template-hash=.*|.*=.*ratelimit"
    r"|port=(https?|tcp|tls)-\d+",
    patches=_ENVOY_PATCHES,
    unjudged=f"{_ENVOY_PATCHES} proxy.spec.bootstrap proxy.spec.provider.type",
    no_effect=f"spec.listeners spec.addresses {_ENVOY_SERVICE} "
    "proxy.spec.telemetry.accessLog proxy.spec.telemetry.tracing",
    kinds_without_pods=r"gateway\.envoyproxy\.io/(?!EnvoyProxy$).*",
    links=(
        Link("class", "gateway.networking.k8s.io/GatewayClass", "{spec.gatewayClassName}"),
        Link("proxy", _PROXY, "{spec.infrastructure.parametersRef.name}", _NAMESPACE),
        Link(
            "proxy",
            _PROXY,
            "{class.spec.parametersRef.name}",
            "{class.spec.parametersRef.namespace}",
        ),
    ),
    when="class.spec.controllerName=gateway.envoyproxy.io/gatewayclass-controller",
    operator_deployment=("envoy-gateway", "envoy-gateway-system"),
)

ROWS = (_CLOUDNATIVE_PG, *_STRIMZI, _ROOK, _ENVOY_GATEWAY)
