"""The one table of fields: read by the prediction, or without effect, each with its reason.

A changed field that no row matches is unknown. So is one whose row has an `unless` that applies.

A row names fields by their dotted paths without list indexes, and covers all that is below them.
`*` stands for any text, and `field[]` for an item that is added to that list or removed from it.
The first row that matches decides. When code starts to read a field, give that field a row here.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cache
from typing import Any, Literal

from scrapeplan.features.diff.accounting import conditions as when
from scrapeplan.features.diff.accounting import routing_conditions as routing
from scrapeplan.features.diff.accounting.conditions import FieldEdit
from scrapeplan.features.diff.accounting.scrape_path import Role
from scrapeplan.features.diff.records import FieldChange
from scrapeplan.intents import keys
from scrapeplan.inventory.resources import FieldPath, as_text

Condition = Callable[[FieldEdit], str | None]


@dataclass(frozen=True)
class Row:
    """Fields that the prediction reads, or that have no effect on scraping, and the reason."""

    column: Literal["read", "no effect"]
    reason: str
    fields: tuple[str, ...] = ()
    unless: Condition | None = None
    # The fields decide which targets there are, so they are judged only if those can be listed.
    selects_targets: bool = False
    # Whether a report may show the field's values, and name an edit to it as a cause.
    is_shown: bool = False

    def under(self, prefix: str) -> "Row":
        """Returns the row with its fields moved below `prefix`."""
        return replace(self, fields=tuple(f"{prefix}.{name}" for name in self.fields))


def read(reason: str, fields: str = "", unless: Condition | None = None, shown: bool = True) -> Row:
    """Returns a row for fields, separated by spaces, that the prediction reads."""
    return Row("read", reason, tuple(fields.split()), unless, is_shown=shown)


def selecting(reason: str, fields: str) -> Row:
    """Returns a row for fields that the prediction reads to decide which targets there are."""
    return replace(read(reason, fields), selects_targets=True)


def no_effect(reason: str, fields: str = "", unless: Condition | None = None) -> Row:
    """Returns a row for fields, separated by spaces, that cannot affect targets or alerts."""
    return Row("no effect", reason, tuple(fields.split()), unless)


def routed(fields: str) -> Row:
    """Returns a row for fields, separated by spaces, that decide where alerts go."""
    return read("it decides where alerts go", fields, routing.hides_the_way, shown=False)


def under(prefixes: str, *rows: Row) -> list[Row]:
    """Repeats the rows below each of the prefixes, which are separated by spaces."""
    return [row.under(prefix) for prefix in prefixes.split() for row in rows]


_PREDICTED = read("the targets and rules are predicted with and without it")
_ROUTED = read("alerts are routed with and without it", "", routing.hides_the_way)
_ONLY_ADDS = no_effect("a new one takes nothing away")


@dataclass(frozen=True)
class Section:
    """The rows for the objects in one role. None for `added` or `deleted` means unknown."""

    # Why a field without a row is unknown, as a clause.
    otherwise: str = "its effect on scraping is not worked out"
    rows: list[Row] = field(default_factory=list)
    added: Row | None = _PREDICTED
    deleted: Row | None = _PREDICTED


_RELEASE_LABELS = """
    labels.helm.sh/chart labels.chart labels.heritage labels.app.kubernetes.io/version
    labels.version labels.app.kubernetes.io/managed-by labels.*.toolkit.fluxcd.io/*
    labels.argocd.argoproj.io/instance labels.scrapeplan/*
"""
READ_ANNOTATION = read("it asks for a scrape, or silences a check")
# These follow the rows of every section.
_ANY_OBJECT = [
    no_effect("a controller reports it, and it cannot be applied", "status"),
    no_effect("the API server converts between versions", "apiVersion", when.is_unserved_version),
    read("it is the object's identity", "kind metadata.name metadata.namespace", shown=False),
    read("selectors match on it", "metadata.labels", shown=False),
    no_effect(
        "it names the operator in charge",
        "metadata.annotations.*/controller-id",
        when.changes_the_operator,
    ),
    no_effect("no selector matches on it, and relabelings that read it are predicted", "metadata"),
]
_SELECTED_BY_A_SERVER = under(
    "metadata",
    read("selectors match on it, though hardly ever an unseen server's", _RELEASE_LABELS),
    read("a server selects by it", "labels", when.may_be_selected_elsewhere),
)
# How pods are placed, sized and replaced. Operators use these names too.
_RUNS_PODS = [
    no_effect("a new release is taken to keep its metrics", "image imagePull* tag sha baseImage"),
    no_effect(
        "it sizes the pods or their disks",
        """resources resizePolicy overhead storage* resourceClaims volumeClaimTemplate*
        persistentVolumeClaimRetentionPolicy""",
    ),
    no_effect("it decides where pods run", "nodeSelector affinity tolerations", when.leaves_nodes),
    no_effect(
        "it decides where pods run",
        "topologySpreadConstraints priority* preemptionPolicy schedulerName runtimeClassName os",
    ),
    no_effect(
        "it decides how pods are replaced",
        """strategy updateStrategy podManagementPolicy minReadySeconds revisionHistoryLimit
        progressDeadlineSeconds terminationGracePeriodSeconds lifecycle podDisruptionBudget
        maximumStartupDurationSeconds terminationMessage*""",
    ),
    no_effect(
        "pods that are not ready are scraped too",
        "livenessProbe readinessProbe startupProbe readinessGates",
    ),
    no_effect(
        "it limits what a process may do on its node",
        "securityContext podSecurityContext hostUsers hostPID hostIPC shareProcessNamespace",
    ),
    no_effect(
        "it only changes what is logged",
        "logLevel logFormat queryLogFile scrapeFailureLogFile tracingConfig*",
    ),
    no_effect(
        "scrapes go to addresses, and not to names",
        "dnsPolicy dnsConfig hostAliases enableServiceLinks setHostnameAsFQDN",
    ),
]
_LIMITS = [
    read("the targets are counted", "targetLimit enforcedTargetLimit"),
    read(
        "it is a limit of the job",
        "sampleLimit label*Limit enforcedSampleLimit enforcedLabel*Limit limits",
        when.tightens_a_limit,
    ),
    no_effect(
        "a higher limit refuses no scrape",
        "bodySizeLimit enforcedBodySizeLimit nativeHistogramBucketLimit",
        when.tightens_a_limit,
    ),
    no_effect("it limits a list in the UI", "keepDroppedTargets enforcedKeepDroppedTargets"),
    no_effect(
        "turning it on only adds to what is accepted",
        "fallbackScrapeProtocol scrapeClassicHistograms",
        when.replaces_a_value,
    ),
    read(
        "each query's window is held against it",
        "interval scrapeInterval scrape_interval",
        when.goes_stale_for_unseen_rules,
    ),
    read("it is the job's timeout", "scrapeTimeout timeout", when.shortens_the_timeout),
]
_CONNECTION = read(
    "a job that connects as before gets the same answer",
    "scheme tlsConfig tls authorization basicAuth bearerToken* oauth2",
    when.changes_the_connection,
)
_ENDPOINT = [
    selecting(
        "it picks the targets",
        """port portNumber targetPort path metricsPath filterRunning relabelings relabelConfigs
        attachMetadata attach_metadata""",
    ),
    read("it decides the series' labels", "honorLabels metricRelabeling* metricRelabelConfigs"),
    read("it is part of the target's URL", "params", when.changes_a_parameter),
    no_effect(
        "it changes samples' times, and not which series there are",
        "honorTimestamps trackTimestampsStaleness",
    ),
    no_effect("the two sides negotiate it", "enableCompression"),
    no_effect(
        "it changes histograms' resolution, and not their series", "nativeHistogramMinBucketFactor"
    ),
    _CONNECTION,
    *_LIMITS,
]
_CONTAINER = [
    read("targets are found by port", "name ports"),
    read("a native sidecar's ports are discovered", "restartPolicy", shown=False),
    read(
        "programs.py compares a program's settings",
        "command args env envFrom volumeMounts",
        shown=False,
    ),
    no_effect("it concerns only the process", "workingDir stdin* tty volumeDevices"),
    *_RUNS_PODS,
]
_POD = [
    *under(
        "metadata",
        read("selectors match on it", "labels"),
        no_effect(
            "relabelings that read it are predicted",
            "annotations",
            when.configures_a_mesh_or_scraping,
        ),
        no_effect("a pod's name is generated", "name namespace creationTimestamp"),
    ),
    *under(
        "spec",
        read(
            "its ports are discovered",
            "containers[] initContainers[]",
            when.removes_the_listener,
            shown=False,
        ),
        no_effect(
            "a new release is taken to keep its metrics", "containers.image", when.stops_monitoring
        ),
        *under("containers initContainers", *_CONTAINER),
        read("programs.py compares a program's settings", "volumes", shown=False),
        read("permissions.py compares its rights", "serviceAccount*", shown=False),
        read(
            "it is in the discovered labels", "hostNetwork nodeName hostname subdomain", shown=False
        ),
        no_effect("a pod that restarts is scraped again", "restartPolicy activeDeadlineSeconds"),
        no_effect(
            "only a pod that calls the API server needs it",
            "automountServiceAccountToken",
            when.drops_a_needed_token,
        ),
        *_RUNS_PODS,
    ),
]
_OPERATED = [
    *under(
        "containers initContainers", no_effect("it only names the container", "name"), *_RUNS_PODS
    ),
    no_effect("it decides how long data is kept", "retention* shardRetentionPolicy"),
    no_effect("it only appears in links", "externalUrl externalPrefix alertQueryUrl"),
    *_RUNS_PODS,
]
_BY_FIELD_NAME = under("spec spec.*", *_RUNS_PODS)

TABLE: dict[Role, Section] = {
    Role.MONITOR: Section(
        "only a real scrape shows what that does",
        [
            *_SELECTED_BY_A_SERVER,
            *under(
                "spec",
                selecting(
                    "it picks the targets",
                    """endpoints[] podMetricsEndpoints[] selector namespaceSelector
                    selectorMechanism serviceDiscoveryRole discoveryRole scrapeClass staticConfigs
                    targets module prober.url prober.path *SDConfigs""",
                ),
                read(
                    "it decides the targets' labels",
                    "jobLabel jobName targetLabels podTargetLabels",
                ),
                _CONNECTION.under("prober"),
                *under("endpoints podMetricsEndpoints", *_ENDPOINT),
                *_ENDPOINT,
            ),
        ],
        deleted=replace(_PREDICTED, unless=when.matched_nothing_in_the_files),
    ),
    Role.SERVER: Section(
        "its effect on scrapes and alerts is not worked out",
        under(
            "spec",
            read(
                "it decides which monitors are loaded, and how",
                """*MonitorSelector probeSelector scrapeConfigSelector *MonitorNamespaceSelector
                probeNamespaceSelector scrapeConfigNamespaceSelector ignoreNamespaceSelectors
                arbitraryFSAccessThroughSMs serviceDiscoveryRole shards shardingStrategy""",
            ),
            read(
                "it decides the targets' labels",
                """podTargetLabels overrideHonorLabels enforcedNamespaceLabel
                excludedFromEnforcement""",
            ),
            read(
                "it decides which rules are loaded",
                "ruleSelector ruleNamespaceSelector prometheusRulesExcludedFromEnforce",
                shown=False,
            ),
            read("its rights are checked", "serviceAccountName"),
            read("it decides which features exist", "version", when.changes_the_major_version),
            no_effect("a minor release scrapes alike", "image", when.changes_the_major_version),
            read(
                "the server's own pods are predicted",
                "replicas podMetadata hostNetwork portName listenLocal",
                shown=False,
            ),
            *under(
                "scrapeClasses",
                read(
                    "monitors inherit it",
                    "name default relabelings metricRelabelings attachMetadata",
                ),
                _CONNECTION,
                *_LIMITS,
            ),
            *_LIMITS,
            no_effect(
                "no job reads a file from it",
                "secrets configMaps volumes volumeMounts",
                when.unmounts_a_file,
            ),
            read(
                "series are followed to the receiving server",
                "remoteWrite[] remoteWrite.url remoteWrite.writeRelabelConfigs",
                when.writes_elsewhere,
                shown=False,
            ),
            read("it decides what rules can do", "enableFeatures", when.toggles_an_unread_feature),
            read("recorded series have this interval", "evaluationInterval"),
            read(
                "each interval is held against it",
                "query.lookbackDelta",
                when.shortens_an_unseen_lookback,
            ),
            no_effect(
                "a new destination takes nothing away",
                "remoteRead[]",
                when.removes_a_destination,
            ),
            read(
                "alerts are followed to it",
                "alerting.alertmanagers[] alertmanagersUrl[]",
                routing.removes_an_alertmanager,
                shown=False,
            ),
            *under(
                "alerting.alertmanagers",
                routed("name namespace port pathPrefix apiVersion relabelings alertRelabelings"),
            ),
            routed("alertmanagersUrl alertDropLabels"),
            no_effect(
                "it tunes how samples are sent",
                """remoteWrite.queueConfig remoteWrite.metadataConfig remoteWrite.name
                remoteWrite.remoteTimeout""",
            ),
            read(
                "alerts are routed by it",
                "externalLabels labels",
                routing.changes_a_label,
                shown=False,
            ),
            no_effect(
                "it delays alerts at most",
                "ruleQueryOffset resendDelay",
                when.outlasts_the_lookback,
            ),
            no_effect(
                "turning it on only adds series",
                "enableRemoteWriteReceiver enableOTLPReceiver",
                when.turns_it_off,
            ),
            no_effect("it is off by default, and no job relies on it", "enableAdminAPI"),
            no_effect("it is as if it were not set", "paused", when.turns_it_on),
            no_effect(
                "it is as if it were not set",
                "automountServiceAccountToken",
                when.drops_a_needed_token,
            ),
            no_effect(
                "it changes samples' times, and not which series there are",
                "overrideHonorTimestamps",
            ),
            no_effect(
                "it concerns how samples are stored and served",
                """walCompression disableCompaction allowOverlappingBlocks tsdb exemplars runtime
                thanos objectStorageConfig* reloadStrategy""",
            ),
            no_effect("no rule looks back that far", "retention", when.drops_samples_in_use),
            *_OPERATED,
        ),
        deleted=replace(_PREDICTED, unless=when.deletes_a_receiver),
    ),
    Role.OTHER_SERVER: Section(
        rows=under(
            "spec",
            no_effect("it concerns where samples go, after the scrape", "config.exporters"),
            read("the jobs in it are compared as a whole", "config.receivers", shown=False),
            read("none run without it", "replicas replicaCount targetAllocator.replicas"),
            *_RUNS_PODS,
            *under("targetAllocator", *_RUNS_PODS),
            read("it decides which monitors are loaded", "*", when.is_dropped_on_reading),
        ),
    ),
    Role.RULE: Section(
        "its effect on the alerts is not worked out",
        [
            *_SELECTED_BY_A_SERVER,
            *under(
                "spec",
                read(
                    "its rules are followed",
                    "groups[] groups.rules[] groups.name groups.rules.alert groups.rules.record",
                ),
                read("its selectors are followed to the targets", "groups.rules.expr"),
                read(
                    "it is held against the gaps in a rule's data",
                    "groups.interval groups.rules.for",
                ),
                read(
                    "recorded series have it, and alerts are routed by it",
                    "groups.labels groups.rules.labels",
                    routing.changes_a_label,
                ),
                no_effect("it is text for people", "groups.rules.annotations"),
                no_effect(
                    "it decides when an alert ends, as its author wants",
                    "groups.rules.keep_firing_for",
                ),
                no_effect(
                    "it delays alerts at most",
                    "groups.query_offset",
                    when.outlasts_the_lookback,
                ),
                no_effect("a higher limit drops no alert", "groups.limit", when.tightens_a_limit),
            ),
        ],
    ),
    Role.ALERTMANAGER: Section(
        "whether alerts still reach their receivers is not worked out",
        under(
            "spec",
            read("one replica is enough to send alerts", "replicas", routing.stops_an_alertmanager),
            routed(
                """alertmanagerConfigSelector alertmanagerConfigNamespaceSelector
                alertmanagerConfigMatcherStrategy portName serviceName"""
            ),
            read("alerts are posted below it", "routePrefix", routing.moves_the_metrics),
            read("its routes are read", "configSecret", routing.changes_a_receiver),
            no_effect("a new release is taken to keep its routes", "version"),
            read("its own pods are predicted", "podMetadata serviceAccountName"),
            no_effect(
                "it decides how replicas share their state",
                "cluster* forceEnableClusterMode additionalPeers",
            ),
            *_OPERATED,
        ),
        added=_ONLY_ADDS,
        deleted=_ROUTED,
    ),
    Role.ALERTMANAGER_CONFIG: Section(
        "only a real notification shows what that does",
        [
            no_effect("a release changes it, and hardly any selector", _RELEASE_LABELS).under(
                "metadata"
            ),
            routed("metadata.labels"),
            *under(
                "spec",
                no_effect(
                    "it decides how alerts are bundled, and when they are sent again",
                    "route*.group* route*.repeatInterval",
                ),
                routed("route inhibitRules receivers[] receivers.name"),
                no_effect(
                    "a new integration takes nothing away",
                    "receivers.*Configs[]",
                    when.replaces_a_value,
                ),
                no_effect("it concerns alerts that have ended", "receivers.*.sendResolved"),
            ),
        ],
        added=_ROUTED,
        deleted=_ROUTED,
    ),
    Role.SERVICE: Section(
        rows=[
            read("monitors select by it", "metadata.labels"),
            no_effect(
                "it makes OpenShift issue a certificate",
                "metadata.annotations.*/serving-cert-secret-name",
                when.replaces_a_value,
            ),
            *under(
                "spec",
                selecting(
                    "it picks the endpoints", "selector ports publishNotReadyAddresses externalName"
                ),
                read("it is in the discovered labels", "type clusterIP* ipFamil*", shown=False),
                no_effect(
                    "scrapes go to the pods' own addresses",
                    """loadBalancer* allocateLoadBalancerNodePorts externalIPs *TrafficPolicy
                    trafficDistribution sessionAffinity* healthCheckNodePort""",
                ),
            ),
        ]
    ),
    Role.RECEIVING_SERVICE: Section(
        "a server sends its alerts or samples there",
        [
            no_effect(
                "no server names it", "metadata.name metadata.namespace", when.removes_a_destination
            ),
            no_effect("a new port takes nothing away", "spec.ports[]", when.replaces_a_value),
            no_effect(
                "it does not decide which pods answer inside the cluster",
                """spec.type spec.loadBalancer* spec.externalTrafficPolicy spec.sessionAffinity*
                spec.ipFamil* spec.ports.appProtocol spec.ports.nodePort""",
            ),
            read(
                "alerts are followed to it", "spec.selector spec.ports", routing.cuts_off_a_sender
            ),
        ],
        added=_ONLY_ADDS,
        deleted=replace(_ROUTED, unless=routing.cuts_off_a_sender),
    ),
    Role.WORKLOAD: Section(
        rows=[
            *under("spec.template spec.jobTemplate.spec.template", *_POD),
            *under(
                "spec",
                read("none run without it", "replicas", when.stops_monitoring, shown=False),
                read(
                    "it decides the pods' names and labels",
                    """selector serviceName ordinals reserveOrdinals workloadRef strategy.canary
                    strategy.blueGreen""",
                    shown=False,
                ),
                no_effect("it is as if it were not set", "paused suspend", when.turns_it_on),
                no_effect(
                    "it decides when pods run, and for how long",
                    """schedule timeZone concurrencyPolicy *JobsHistoryLimit backoffLimit
                    startingDeadlineSeconds ttlSecondsAfterFinished completions parallelism
                    jobTemplate.metadata triggers""",
                ),
            ),
            # A Pod is its own template. These rows also cover a workload's `strategy` and its like.
            *(row for row in _POD if row.fields[0].startswith("spec.")),
        ],
        deleted=replace(_PREDICTED, unless=when.stops_monitoring),
    ),
    Role.NAMESPACE: Section(
        rows=[
            *under(
                "metadata",
                no_effect(
                    "it is no setting of a mesh",
                    "annotations labels.istio.io/dataplane-mode labels.kuma.io/*",
                    when.configures_a_mesh_or_scraping,
                ),
                read("servers and policies select by it", "labels", when.may_be_selected_elsewhere),
            ),
            no_effect("it only delays a deletion", "spec.finalizers"),
        ]
    ),
    Role.INGRESS: Section(
        rows=[
            read("a Probe selects by it", "metadata.labels"),
            read(
                "a Probe's targets are made of it",
                "spec.ingressClassName spec.rules.host spec.rules.http.paths.path spec.tls.hosts",
            ),
            no_effect("a Probe reports a broken route, and is scraped all the same", "spec"),
        ]
    ),
    Role.RBAC: Section(
        rows=[
            read(
                "the rights of each account on the path are compared",
                "rules aggregationRule roleRef subjects",
            ),
            no_effect("it concerns images and legacy tokens", "imagePullSecrets secrets"),
            no_effect("the operator sets it on a server's pods", "automountServiceAccountToken"),
        ]
    ),
    Role.WHOLLY_READ: Section(
        rows=[
            read("selectors match on it", "metadata.labels"),
            read(
                "the prediction reads all of it", "spec specs subsets endpoints ports addressType"
            ),
        ]
    ),
    Role.USED_DATA: Section(
        rows=[read("a key that is used must exist", "data", routing.changes_a_used_key)],
        added=_ONLY_ADDS,
        deleted=replace(_PREDICTED, unless=when.is_needed),
    ),
    Role.DATA_MAKER: Section(
        rows=[
            no_effect(
                "it decides when the Secret is renewed",
                """spec.refresh* spec.duration spec.renewBefore* spec.revisionHistoryLimit
                spec.privateKey.rotationPolicy""",
            ),
            read("a monitor's serverName is checked", "spec.dnsNames", when.loses_a_verified_name),
            no_effect("it is the cipher's own bookkeeping", "sops"),
            no_effect("nothing uses what it makes", "spec", when.is_needed),
        ],
        added=_ONLY_ADDS,
        deleted=no_effect("nothing uses what it makes", unless=when.is_needed),
    ),
    Role.CRD: Section(
        "the objects of its kind go with it, or can no longer be applied",
        [
            no_effect("a new version takes nothing away", "spec.versions", when.replaces_a_value),
            no_effect("it is only for kubectl", "spec.names.shortNames spec.names.categories"),
        ],
        added=_ONLY_ADDS,
        deleted=None,
    ),
    Role.TRAFFIC_POLICY: Section(
        "whether it lets scrapes through is not worked out", added=None, deleted=None
    ),
    Role.UNMODELLED_MONITORING: Section(
        "what it scrapes, evaluates or routes is not predicted",
        [
            no_effect("a release changes it, and hardly any selector", _RELEASE_LABELS).under(
                "metadata"
            ),
            no_effect(
                "no selector relies on a new label", "metadata.labels", when.replaces_a_value
            ),
            no_effect(
                "it is text for people, or says when an alert fires",
                "spec.groups.rules.annotations spec.groups.rules.for",
            ),
            no_effect(
                "a new rule takes nothing away",
                "spec.groups[] spec.groups.rules[]",
                when.replaces_a_value,
            ),
            no_effect("a new release is taken to work as before", "spec.version"),
            *under("spec", *_OPERATED),
            *_BY_FIELD_NAME,
            no_effect("an empty field is as if it were not set", "spec.groups", when.has_a_value),
        ],
        added=no_effect("a new rule takes nothing away", unless=when.is_no_rule),
        deleted=None,
    ),
    Role.OPERATED: Section(
        rows=[
            no_effect(
                "a new release is taken to keep its metrics", "*.image *.imageName *.version"
            ),
            *_BY_FIELD_NAME,
            read(
                "its row reads it, or it does not speak of metrics, labels or ports",
                "spec metadata.annotations",
                when.is_beyond_its_row,
                shown=False,
            ),
        ]
    ),
    Role.POD_MAKER: Section(
        "a monitor may select its pods, which are not predicted",
        [
            no_effect("a release changes it, and hardly any selector", _RELEASE_LABELS).under(
                "*metadata"
            ),
            no_effect(
                "a new release is taken to keep its metrics", "*.image *.imageName *.version"
            ),
            *_BY_FIELD_NAME,
            no_effect(
                "it does not speak of metrics, labels or ports",
                "spec metadata.annotations",
                when.shapes_scraped_pods,
            ),
        ],
        added=_ONLY_ADDS,
        deleted=None,
    ),
    Role.CUSTOM: Section(
        rows=[
            no_effect(
                "a new release is taken to keep its metrics", "*.image *.imageName *.version"
            ),
            *_BY_FIELD_NAME,
            no_effect(
                "no monitor selects its pods, and it asks for none", "spec", when.asks_for_scraping
            ),
            no_effect("nothing on the path refers to it", "*"),
        ],
        added=_ONLY_ADDS,
        deleted=no_effect(
            "no monitor selects its pods, and it asks for none", unless=when.asks_for_scraping
        ),
    ),
    Role.OFF_PATH: Section(
        rows=[
            no_effect("nothing on the path refers to it, or the prediction shows its effect", "*")
        ]
    ),
}


def row_of(role: Role, path: FieldPath, is_whole_item: bool = False) -> Row | None:
    """Returns the row for a field or, with `is_whole_item`, for an added or removed list item."""
    is_modelled = role not in (Role.OPERATED, Role.POD_MAKER, Role.CUSTOM)
    if is_modelled and path[-2:-1] == ("annotations",) and keys.is_read(str(path[-1])):
        return READ_ANNOTATION
    name = ".".join(step for step in path if isinstance(step, str))
    return _first_match(role, name, is_whole_item)


def rows_of(role: Role, changed: FieldChange) -> Iterator[tuple[FieldChange, Row | None]]:
    """Yields each changed value within a field, with its row. An empty value counts as absent."""
    path, before, after = changed
    is_item = bool(path) and isinstance(path[-1], int) and None in (before, after)
    if is_item and (row := row_of(role, path, is_whole_item=True)):
        yield changed, row
    elif any(isinstance(value, dict | list) for value in (before, after)):
        for step, inner in _children(before):
            yield from rows_of(role, FieldChange((*path, step), inner, None))
        for step, inner in _children(after):
            yield from rows_of(role, FieldChange((*path, step), None, inner))
        scalars = [None if isinstance(value, dict | list) else value for value in (before, after)]
        # An empty selector or list item means something, unlike any other empty mapping.
        is_meant = {} in (before, after) and (is_item or str(path[-1]).endswith("elector"))
        if is_meant or scalars != [None, None]:
            yield changed, row_of(role, path)
    elif as_text(before) != as_text(after):
        yield changed, row_of(role, path)


def _children(value: Any) -> list[tuple[str | int, Any]]:
    if isinstance(value, dict):
        return list(value.items())
    return list(enumerate(value)) if isinstance(value, list) else []


@cache
def _first_match(role: Role, name: str, is_whole_item: bool) -> Row | None:
    """Returns the first row that covers a dotted field name, or None."""
    for row in (*TABLE[role].rows, *_ANY_OBJECT):
        patterns = (pattern for pattern in row.fields if pattern.endswith("[]") == is_whole_item)
        if any(_covers(pattern, f"{name}[]" if is_whole_item else name) for pattern in patterns):
            return row
    return None


def _covers(pattern: str, name: str) -> bool:
    """Returns whether a row's pattern names this field or one above it."""
    start, wildcard, _ = pattern.partition("*")
    if not wildcard:
        return name == pattern or name.startswith(f"{pattern}.")
    # Testing the start first spares compiling most of the patterns.
    return name.startswith(start) and fnmatchcase(f"{name}.", f"{pattern}.*")
