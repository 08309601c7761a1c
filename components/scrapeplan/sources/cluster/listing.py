"""The live cluster as an inventory."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from scrapeplan.errors import RemoteError, UnsafeRunError
from scrapeplan.inventory import cilium, kinds, ownership, scrapers, shapes
from scrapeplan.inventory.index import Inventory
from scrapeplan.inventory.kubernetes import network_policies
from scrapeplan.inventory.operator import alertmanagers
from scrapeplan.inventory.resources import Json, Ref, Resource, dotted
from scrapeplan.inventory.shape_checking import ShapeError
from scrapeplan.sources import progress
from scrapeplan.sources.cluster.api import Api, StatusError

PIN = Ref("Namespace", "", "kube-system")

# Secrets and ConfigMaps are never read from a cluster, and specs do not live in one. A service
# account matters only where a change deletes it, which the files show.
_KINDS = sorted(kinds.KINDS.keys() - {"Secret", "ConfigMap", "Monitor", "ServiceAccount"})
# These act on a namespace from outside it, so they are read everywhere if that is allowed.
_READ_CLUSTER_WIDE = (
    *kinds.SERVERS,
    *kinds.MONITORS,
    *kinds.OTHER_SCRAPERS,
    *kinds.ALERTING,
    "PrometheusRule",
    "ThanosRuler",
    "PeerAuthentication",
)
_PLUGIN_POLICIES = (*cilium.KINDS, *network_policies.CALICO_KINDS)
_WITH_CONVERSION_WEBHOOKS = (*kinds.OTHER_SCRAPERS, *kinds.READERS, "AlertmanagerConfig")
_PARALLEL_LISTS = 4


@dataclass(frozen=True, slots=True)
class _Listing:
    resources: list[Resource] = field(default_factory=list)
    # 403 or 404, if the kind could not be listed.
    refusal: int | None = None
    # Whether the list failed, which counts as a 403.
    has_failed: bool = False


def read(
    api: Api,
    namespaces: Collection[str] | None,
    required: Collection[str],
    only: Collection[str] = _KINDS,
) -> Inventory:
    """Reads these namespaces, or all. A `required` kind that is Forbidden raises RemoteError."""
    scope = None if namespaces is None else sorted(namespaces)
    # One request first, so that a cluster that is down is waited for only once.
    first = "Namespace" if "Namespace" in only else "Service"
    listings = {first: _list_kind(api, first, scope, is_required=True)}
    rest = [kind for kind in _KINDS if kind in only and kind not in listings]
    pool = ThreadPoolExecutor(_PARALLEL_LISTS)
    try:
        results = pool.map(lambda kind: _list_kind(api, kind, scope, kind in required), rest)
        with progress.step("Reading the cluster"):
            listings |= dict(zip(rest, results, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    return Inventory(
        {live.ref: live for listing in listings.values() for live in listing.resources},
        listed=frozenset(kind for kind, listing in listings.items() if listing.refusal != 403),
        scope=None if scope is None else frozenset(scope),
        forbidden=frozenset(kind for kind, listing in listings.items() if listing.refusal == 403),
        unserved=frozenset(kind for kind, listing in listings.items() if listing.refusal == 404),
        unanswered=frozenset(kind for kind, listing in listings.items() if listing.has_failed),
    )


def uid(api: Api) -> str:
    """Returns the UID of `kube-system`, which identifies the cluster: it cannot be deleted."""
    namespace = api.get(PIN)
    if namespace is None:
        raise RemoteError(f"{api.server} has no namespace {PIN.name}. Is it a Kubernetes cluster?")
    return str(namespace["metadata"]["uid"])


def require_pinned(api: Api, pinned: str | None) -> None:
    """Raises UnsafeRunError if the stack is pinned to another cluster's UID."""
    if pinned and (actual := uid(api)) != pinned:
        raise UnsafeRunError(
            f"Stopped: this stack is pinned to the cluster {pinned}, but "
            f"{api.server} is the cluster {actual}.\n"
            "Switch the kubeconfig's context. Only if the stack is meant to move, run:\n"
            f"  pulumi config set scrapeplan:clusterUid {actual}"
        )


def _list_kind(api: Api, kind: str, scope: list[str] | None, is_required: bool) -> _Listing:
    """Lists one kind. A refusal that a run can do without is recorded, and others are raised."""
    try:
        return _Listing([as_resource(body) for body in _bodies(api, kind, scope)])
    except StatusError as error:
        if error.status == 403 and kind in _PLUGIN_POLICIES and not _is_served(api, kind):
            # RBAC answers 403 even for a kind that is not installed, and so has no policies.
            return _Listing(refusal=404)
        # Kubernetes serves our version of HorizontalPodAutoscaler only since 1.23.
        may_be_absent = kinds.is_custom(kinds.KINDS[kind].api_version) or kind in kinds.READERS
        is_unserved = error.status == 404 and may_be_absent
        if is_unserved or (error.status == 403 and not is_required):
            return _Listing(refusal=error.status)
        if error.status >= 500 and kind in _WITH_CONVERSION_WEBHOOKS:
            # Their conversion webhooks may be down, which must not stop Prometheus's monitors.
            return _Listing(refusal=403, has_failed=True)
        raise


def _is_served(api: Api, kind: str) -> bool:
    """Returns False only if discovery says that the cluster does not know the kind."""
    known = kinds.KINDS[kind]
    try:
        return known.plural in api.plurals(known.api_version)
    except StatusError as error:
        return error.status != 404


def _bodies(api: Api, kind: str, scope: list[str] | None) -> list[Json]:
    """Lists a kind cluster-wide where that is wanted and allowed, or else by namespace."""
    if scope is None or kind in _READ_CLUSTER_WIDE or not kinds.KINDS[kind].namespaced:
        try:
            return api.list(kind)
        except StatusError as error:
            is_local = kind in kinds.ALL_MONITORS and kinds.KINDS[kind].namespaced
            if error.status != 403 or scope is None or not (is_local or kind == "Namespace"):
                raise
    if kind == "Namespace":
        return list(filter(None, (api.get(Ref(kind, "", name)) for name in scope)))
    return [body for namespace in scope for body in api.list(kind, namespace)]


def as_resource(body: Json) -> Resource:
    """Converts an object from the API server. Raises RemoteError if its shape is wrong."""
    try:
        if body["kind"] in kinds.OTHER_SCRAPERS:
            return Resource.of(scrapers.conform(body))
        if body["kind"] in kinds.ALERTING:
            return Resource.of(alertmanagers.conform(ownership.without_managed_fields(body)))
        return Resource.of(shapes.conform(ownership.without_managed_fields(body), body["kind"]))
    except ShapeError as error:
        if (
            body["kind"] in (*kinds.CUSTOM_WORKLOADS, *kinds.READERS)
            and error.path[0] != "metadata"
        ):
            # Its CRD may let anything pass. A workload's ReplicaSets or pods tell what runs.
            return as_resource({key: body[key] for key in ("apiVersion", "kind", "metadata")})
        problem = f"{dotted(error.path)} {error}. Correct it there."
        raise RemoteError(f"The cluster's {Resource.of(body).ref}: {problem}") from error
