"""Server-side apply of many objects at once. kubectl would send them one after another."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from urllib.parse import quote

from sandbox import crds, processes
from sandbox.api import CONNECTIONS, Api, ApiError, Object
from sandbox.errors import SandboxError

PREREQUISITES = ("Namespace", "CustomResourceDefinition")
# kubectl's name, because Pulumi treats the fields of that manager specially.
OPTIONS = "fieldManager=kubectl&force=true&fieldValidation=Strict"


def apply(api: Api, objects: Iterable[Object]) -> None:
    """Apply all that the server accepts, then report the rest. Of two alike, the later wins."""
    items = list({_identity(item): item for item in objects}.values())

    @cache
    def resources(group_path: str) -> dict[str, Object]:
        listed = (api.find(group_path) or {}).get("resources", [])
        return {entry["kind"]: entry for entry in listed if "/" not in entry["name"]}

    def send(item: Object) -> str | None:
        _, kind, namespace, name = _identity(item)
        resource = resources(_group_path(item)).get(kind)
        if resource is None:
            return f"{kind} {name}: the cluster has no such kind in {item['apiVersion']}"
        scope = f"/namespaces/{namespace}" if resource["namespaced"] else ""
        path = f"{_group_path(item)}{scope}/{resource['name']}/{quote(name)}?{OPTIONS}"
        try:
            api.request("PATCH", path, item, "application/apply-patch+yaml")
        except ApiError as error:
            return f"{kind} {namespace}/{name}: {error}"
        if kind == "CustomResourceDefinition":
            processes.eventually(lambda: crds.is_served(api, item))
        return None

    failures: list[str] = []
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for first in (True, False):
            resources.cache_clear()
            batch = [item for item in items if (item["kind"] in PREREQUISITES) == first]
            failures += filter(None, pool.map(send, batch))
    if failures:
        raise SandboxError("\n  ".join(["these objects were not applied:", *failures]))


def _identity(item: Object) -> tuple[str, str, str, str]:
    metadata = item["metadata"]
    namespace = metadata.get("namespace") or "default"
    return item["apiVersion"], item["kind"], namespace, metadata["name"]


def _group_path(item: Object) -> str:
    return "/api/v1" if item["apiVersion"] == "v1" else f"/apis/{item['apiVersion']}"
