"""Readers: whatever holds PromQL queries, and the table of where each kind keeps them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from scrapeplan.inventory import dotted_fields
from scrapeplan.inventory.resources import Json, Location, Ref

ReaderKind = Literal["alert", "record", "panel", "autoscaler", "analysis", "objective"]
# The field of a ConfigMap's body that keeps prometheus-adapter's rules, by the key that has them.
ADAPTER_CONFIG = "adapterConfig"


class Outage(NamedTuple):
    """Why a reader gets no answer, whatever series there are."""

    # A clause, with no capital or full stop.
    reason: str
    locate: Callable[[], Location]
    # True if the place is in an object that the change deletes.
    is_in_base: bool = False


@dataclass(frozen=True, slots=True)
class Reader:
    """A panel, a metric of an autoscaler or of a rollout's analysis, or an SLO."""

    name: str
    kind: ReaderKind
    # What needs the answer. For a panel, the kind is "Dashboard" and the name is its title.
    object: Ref
    # Finds the line of the queries, which is slow for a rendered object and rarely needed.
    locate: Callable[[], Location] = field(compare=False)
    # PromQL, with a Grafana variable for each value that is not known. Empty if the input lacks
    # the template or the adapter's rule that would give the query.
    queries: tuple[str, ...]
    # The URL that it asks, or "" if it names none. The URL may hold a password, so never show it.
    address: str = field(default="", compare=False, repr=False)
    # The servers that it asks. None means all.
    servers: frozenset[Ref] | None = None
    # False if its servers are a guess, since its address may lead elsewhere, or if its queries are.
    is_fully_known: bool = True
    outage: Outage | None = field(default=None, compare=False)

    @property
    def location(self) -> Location:
        return self.locate()


class ReaderType(NamedTuple):
    """Where one kind keeps its queries. A field is a dotted path, which passes through lists."""

    api_version: str
    plural: str
    reader_kind: ReaderKind
    # The field of the spec that has an item for each reader. Empty for the spec itself.
    items: str = ""
    # The fields of an item that hold PromQL. The reader needs an answer to all that are set.
    queries: tuple[str, ...] = ()
    # The fields of an item that list labels, by which its queries are summed.
    grouping: tuple[str, ...] = ()
    # The field of an item with the URL of the server.
    address: str = ""
    # The field of an item that, if it is set, must say "prometheus".
    provider: str = ""
    # The other fields of the spec that are read.
    others: tuple[str, ...] = ()
    namespaced: bool = True


# kedacore/keda: pkg/scalers/prometheus_scaler.go
_KEDA = ReaderType(
    *("keda.sh/v1alpha1", "scaledobjects", "autoscaler"),
    items="triggers",
    queries=("metadata.query",),
    address="metadata.serverAddress",
    provider="type",
)
# argoproj/argo-rollouts v1.10: pkg/apis/rollouts/v1alpha1/analysis_types.go
_ARGO = ReaderType(
    *("argoproj.io/v1alpha1", "analysistemplates", "analysis"),
    items="metrics",
    queries=("provider.prometheus.query",),
    address="provider.prometheus.address",
    others=("args.name", "args.value", "args.valueFrom", "templates"),
)
TYPES = {
    "ScaledObject": _KEDA,
    "ScaledJob": _KEDA._replace(plural="scaledjobs"),
    # Its queries are in the ConfigMap of prometheus-adapter.
    "HorizontalPodAutoscaler": ReaderType(
        *("autoscaling/v2", "horizontalpodautoscalers", "autoscaler"),
        others=("metrics", "scaleTargetRef.name"),
    ),
    "AnalysisTemplate": _ARGO,
    "ClusterAnalysisTemplate": _ARGO._replace(plural="clusteranalysistemplates", namespaced=False),
    # fluxcd/flagger v1.44: pkg/apis/flagger/v1beta1/metric.go
    "MetricTemplate": ReaderType(
        *("flagger.app/v1beta1", "metrictemplates", "analysis"),
        queries=("query",),
        address="provider.address",
        provider="provider.type",
    ),
    # Its queries depend on Flagger's flags too. fluxcd/flagger v1.44: pkg/apis/flagger/v1beta1/
    "Canary": ReaderType(
        *("flagger.app/v1beta1", "canaries", "analysis"),
        others=(
            *("metricsServer", "analysis.metrics.name", "analysis.metrics.query"),
            *("analysis.metrics.templateRef", "analysis.metrics.templateVariables"),
            *("analysis.metrics.interval", "targetRef.kind", "targetRef.name", "service.name"),
            *("ingressRef.name", "provider"),
        ),
    ),
    # slok/sloth v0.16: pkg/kubernetes/api/sloth/v1/types.go
    "PrometheusServiceLevel": ReaderType(
        *("sloth.slok.dev/v1", "prometheusservicelevels", "objective"),
        items="slos",
        queries=("sli.events.errorQuery", "sli.events.totalQuery", "sli.raw.errorRatioQuery"),
        others=(
            *("service", "slos.sli.plugin.id"),
            *("slos.sli.plugin.options.job", "slos.sli.plugin.options.filter"),
            *("labels", "slos.labels", "slos.alerting.name", "slos.alerting.labels"),
            *("slos.alerting.pageAlert.labels", "slos.alerting.pageAlert.disable"),
            *("slos.alerting.ticketAlert.labels", "slos.alerting.ticketAlert.disable"),
        ),
    ),
    # pyrra-dev/pyrra v0.10: kubernetes/api/v1alpha1/servicelevelobjective_types.go
    "ServiceLevelObjective": ReaderType(
        *("pyrra.dev/v1alpha1", "servicelevelobjectives", "objective"),
        items="indicator",
        queries=(
            *("ratio.errors.metric", "ratio.total.metric", "bool_gauge.metric"),
            *("latency.success.metric", "latency.total.metric", "latencyNative.total.metric"),
        ),
        grouping=(
            "ratio.grouping",
            "latency.grouping",
            "latencyNative.grouping",
            "bool_gauge.grouping",
        ),
        others=("alerting",),
    ),
}
# Other annotations are dropped, since kubectl copies the whole spec into one.
_IDENTITY = (
    *("apiVersion", "kind", "metadata.name", "metadata.generateName", "metadata.namespace"),
    *("metadata.labels", "metadata.annotations.scrapeplan/silence"),
)


def trimmed(body: Json, reader_type: ReaderType) -> Json:
    """Returns an object with only the fields that are read. The others may hold credentials."""
    of_item = (
        "name",
        *reader_type.queries,
        *reader_type.grouping,
        reader_type.address,
        reader_type.provider,
    )
    fields = [f"{reader_type.items}.{name}".lstrip(".") for name in of_item if name]
    spec = dotted_fields.only(body.get("spec", {}), {*fields, *reader_type.others})
    kept: Json = dotted_fields.only(body, _IDENTITY)
    return kept | {"spec": spec}
