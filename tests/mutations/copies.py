"""A copy of a base in namespaces of its own, so that one cluster can hold many."""

import copy

from sandbox import SandboxError
from tests import builders
from tests.mutations import bases

_LABEL = "mutations.scrapeplan/copy"
_CLUSTER_WIDE = ("Namespace", "ClusterRole", "ClusterRoleBinding")
_BUILT_IN = ("default", "kube-system")
_APPLY = "?fieldManager=kubectl&force=true&fieldValidation=Strict&dryRun=All"
_NAME = "app.kubernetes.io/name"
# The Services that a cluster has and kube-prometheus scrapes: namespace, labels and port.
_CONTROL_PLANE = {
    "kubernetes": ("default", {"component": "apiserver", "provider": "kubernetes"}, "https"),
    "kubelet": ("kube-system", {_NAME: "kubelet", "k8s-app": "kubelet"}, "https-metrics"),
    "kube-dns": ("kube-system", {"k8s-app": "kube-dns"}, "metrics"),
    "kube-scheduler": ("kube-system", {_NAME: "kube-scheduler"}, "https-metrics"),
    "kube-controller-manager": ("kube-system", {_NAME: "kube-controller-manager"}, "https-metrics"),
}


class Copy:
    def __init__(self, box, base, number):
        self.base = base
        self.prefix = f"copy{number}-"
        self._box = box
        # What the cluster holds, by `kind/namespace/name`.
        self.held = {}
        self._healthy = self._placed(bases.objects(base))
        self.restore()

    @property
    def is_whole(self):
        """False once a namespace is deleted, as that takes too long to undo."""
        return all(key in self.held for key in self._healthy if key.startswith("Namespace/"))

    def restore(self):
        self._become(self._healthy)

    def edit(self, objects):
        """Deploys these in place of the base. Returns False if the API server refuses them."""
        wanted = self._placed(objects)
        # An object of ours that cannot be written fails alone, as it does in `pulumi up`.
        for key, body in list(wanted.items()):
            if self.held.get(key) != body and not self._accepts(body):
                if "scrapeplan/owner" not in (body["metadata"].get("labels") or {}):
                    return False
                del wanted[key]
        self._become(wanted)
        return True

    def remove_servers(self):
        self._become({k: v for k, v in self.held.items() if v["kind"] != "Prometheus"})

    def _accepts(self, body):
        if not body["metadata"].get("name"):
            return False
        try:
            self._box.api.request(
                "PATCH", _path(body) + _APPLY, body, "application/apply-patch+yaml"
            )
        except SandboxError as error:
            if error.status not in (400, 404, 422, 500):
                raise
            return False
        if body["kind"] == "StatefulSet":
            # A StatefulSet may be accepted with a template of which no pod can be made.
            metadata = {"name": "trial", "namespace": body["metadata"]["namespace"]}
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
            return self._accepts(body["spec"]["template"] | pod)
        return True

    def _become(self, wanted):
        """Objects are made anew, so that no pod or endpoint is left over from the old one."""
        changed = {key for key in self.held | wanted if self.held.get(key) != wanted.get(key)}
        if any(key.startswith("Secret/") for key in changed):
            # The operator sees that a Secret is gone only when something else wakes it.
            changed |= {key for key in wanted if key.startswith("PodMonitor/")}
        for key in sorted(changed & self.held.keys(), reverse=True):
            old = self.held[key]
            if key not in wanted or old["kind"] not in ("Namespace", "Prometheus", "Alertmanager"):
                self._delete(old)
                if old["kind"] == "Service":
                    self._delete(old | {"kind": "Endpoints"})
        gone = {
            self.held[k]["metadata"]["name"]
            for k in changed - wanted.keys()
            if k.startswith("Namespace/")
        }
        wanted = {k: v for k, v in wanted.items() if v["metadata"].get("namespace") not in gone}
        fresh = [wanted[key] for key in sorted(changed & wanted.keys())]
        # Servers come last, or the operator would write their configuration for each monitor.
        self._box.apply(each for each in fresh if each["kind"] != "Prometheus")
        self._box.apply(each for each in fresh if each["kind"] == "Prometheus")
        self.held = wanted

    def _delete(self, body):
        try:
            self._box.api.request("DELETE", _path(body))
        except SandboxError as error:
            if error.status != 404:
                raise

    def _placed(self, objects):
        given = [*map(builders.namespace, _BUILT_IN), *bases.deployed(self.base, objects)]
        if self.base == bases.KUBE_PROMETHEUS:
            given += _control_plane()
        return {bases.key_of(body): body for body in map(self._moved, given)}

    def _moved(self, body):
        """Returns the object with the prefix on each namespace and cluster-wide name."""
        body = copy.deepcopy(body)
        kind, metadata, spec = body["kind"], body["metadata"], body.get("spec", {})

        def prefix(holder, field):
            if holder.get(field):
                holder[field] = self.prefix + holder[field]

        if kind in _CLUSTER_WIDE:
            prefix(metadata, "name")
        else:
            metadata["namespace"] = self.prefix + (metadata.get("namespace") or "default")
        if kind == "Namespace":
            metadata["labels"] = metadata.get("labels", {}) | {_LABEL: self.prefix + "all"}
        if body.get("roleRef", {}).get("kind") == "ClusterRole":
            prefix(body["roleRef"], "name")
        for subject in body.get("subjects", ()):
            prefix(subject, "namespace")
        if names := spec.get("namespaceSelector", {}).get("matchNames"):
            names[:] = [self.prefix + name for name in names]
        if kind == "Prometheus":
            here = {"key": _LABEL, "operator": "In", "values": [self.prefix + "all"]}
            for field, selector in spec.items():
                if field.endswith("NamespaceSelector"):
                    selector.setdefault("matchExpressions", []).append(here)
        return body


def _control_plane():
    for name, (namespace, labels, port) in _CONTROL_PLANE.items():
        ports = [{"name": port, "port": 10250}]
        spec = {"clusterIP": "None", "ipFamilyPolicy": "SingleStack", "ports": ports}
        yield builders.manifest("v1", "Service", name, namespace, labels, spec=spec)
        subsets = [{"addresses": [{"ip": "198.19.0.1"}], "ports": ports}]
        yield builders.manifest("v1", "Endpoints", name, namespace, labels, subsets=subsets)


def _path(body):
    version, metadata = body["apiVersion"], body["metadata"]
    irregular = {"Endpoints": "endpoints", "NetworkPolicy": "networkpolicies"}
    plural = (irregular | {"Prometheus": "prometheuses"}).get(body["kind"], f"{body['kind']}s")
    group = "/api/v1" if version == "v1" else f"/apis/{version}"
    scope = f"/namespaces/{metadata['namespace']}" if "namespace" in metadata else ""
    return f"{group}{scope}/{plural.lower()}/{metadata['name']}"
