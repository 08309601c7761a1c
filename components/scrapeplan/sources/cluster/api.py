"""Requests to the API server."""

import json
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import quote, urlencode

import urllib3

from scrapeplan.errors import RemoteError
from scrapeplan.inventory import kinds
from scrapeplan.inventory.resources import Json, Ref, dig
from scrapeplan.sources.cluster import kubeconfig
from scrapeplan.sources.cluster.choice import CURRENT, ClusterChoice
from scrapeplan.sources.cluster.connection import Connection

PAGE_SIZE = 500
# Seconds to connect, and to wait for the next bytes.
TIMEOUT = (10.0, 60.0)
# Seconds before each further try.
BACKOFF = (0.25, 1.0, 3.0)

_AUTHORIZATION = "authorization.k8s.io/v1"
_TRANSIENT_STATUSES = (429, 500, 502, 503, 504)
_FIXES = {
    401: " Log in again.",
    403: " Grant that right: see docs/reference/safety.md.",
    **dict.fromkeys((410, *_TRANSIENT_STATUSES), " Run again once the API server has recovered."),
}
_LONGEST_WAIT = 30
_CONNECTION_ERRORS = (urllib3.exceptions.HTTPError, OSError)


class StatusError(RemoteError):
    """The API server answered with an error status. `detail` is the server's own message."""

    def __init__(self, status: int, message: str, detail: str = "") -> None:
        super().__init__(message)
        self.status, self.detail = status, detail


class Watch:
    """Iterates over the events of one watch, until its connection ends for any reason."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[Json]:
        try:
            # A line that was cut off is no JSON.
            with suppress(*_CONNECTION_ERRORS, ValueError):
                yield from map(json.loads, self._response)
        finally:
            self._response.close()

    def interrupt(self) -> None:
        """Ends the events from another thread, unless they have ended."""
        with suppress(OSError, RuntimeError, ValueError):
            self._response.shutdown()


class Api:
    """A client for the API server of a kubeconfig's context, by default the current one."""

    def __init__(self, choice: ClusterChoice = CURRENT) -> None:
        context = kubeconfig.load(choice)
        # A long run keeps its context, whichever becomes the current one.
        self._choice = ClusterChoice(choice.kubeconfig, context.name)
        self._connection, self._renewing = Connection(context), threading.Lock()
        self.server = self._connection.server
        # For each kind and namespace that was listed: the resourceVersion to watch from.
        self.versions: dict[tuple[str, str | None], str] = {}

    def list(self, kind: str, namespace: str | None = None, selector: str = "") -> list[Json]:
        """Returns all objects of a kind, or raises: a partial list would look like deletions."""
        for _ in BACKOFF:
            try:
                return list(self._items(kind, namespace, selector))
            except StatusError as error:
                # The snapshot behind the continue token has been compacted away.
                if error.status != 410:
                    raise
        return list(self._items(kind, namespace, selector))

    def watch(self, kind: str, namespace: str | None, version: str) -> Watch:
        """Opens a watch on a kind from a resourceVersion. It does not retry."""
        path = _path(kind, namespace)
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            # The server hangs up before we would, so a longer silence means a dead connection.
            "timeoutSeconds": str(max(int(TIMEOUT[1] * 0.8), 1)),
        }
        try:
            response = self._open("GET", path, query, None)
            if response.status >= 300:
                raise self._status_error(response.status, "WATCH", path, response.read())
        except _CONNECTION_ERRORS as error:
            raise self._unreachable(error) from error
        return Watch(response)

    def get(self, ref: Ref) -> Json | None:
        """Returns an object, or None if it does not exist."""
        try:
            return self._request("GET", _path(*ref))
        except StatusError as error:
            if error.status != 404:
                raise
            return None

    def delete(self, ref: Ref, as_read: Json) -> bool:
        """Deletes an object, unless it has changed since its metadata `as_read` was read.

        Returns False if it has changed, since it may have another owner by now.
        """
        return self._write_if_unchanged(
            ref, "DELETE", {}, {"preconditions": _preconditions(as_read)}
        )

    def withdraw(self, ref: Ref, as_read: Json, manager: str) -> bool:
        """Removes the fields that only `manager` has set. Returns False if the object changed."""
        body = {
            "apiVersion": kinds.KINDS[ref.kind].api_version,
            "kind": ref.kind,
            "metadata": {"name": ref.name, "namespace": ref.namespace, **_preconditions(as_read)},
        }
        return self._write_if_unchanged(ref, "PATCH", {"fieldManager": manager}, body)

    def patch_metadata(self, ref: Ref, as_read: Json, metadata: Json) -> bool:
        """Merges fields into an object's metadata. Returns False if it changed since `as_read`."""
        body = {"metadata": metadata | _preconditions(as_read)}
        return self._write_if_unchanged(ref, "PATCH", {"fieldManager": "scrapeplan-import"}, body)

    def may(self, verb: str, kind: str, namespace: str) -> bool:
        """Returns whether RBAC allows the verb on a kind. An empty namespace means all of them."""
        attributes = {
            "verb": verb,
            "group": kinds.group_of(kinds.KINDS[kind].api_version),
            "resource": kinds.KINDS[kind].plural,
            "namespace": namespace,
        }
        review = {"apiVersion": _AUTHORIZATION, "kind": "SelfSubjectAccessReview"}
        review_path = f"/apis/{_AUTHORIZATION}/selfsubjectaccessreviews"
        answer = self._request(
            "POST", review_path, body=review | {"spec": {"resourceAttributes": attributes}}
        )
        return bool(answer.get("status", {}).get("allowed"))

    def dry_run(self, ref: Ref, body: Json | None, manager: str) -> tuple[int, str]:
        """Returns the status and any objection to a forced apply or, with no body, a delete."""
        applying = {"fieldManager": manager, "force": "true"} if body else {}
        method, query = "PATCH" if body else "DELETE", {"dryRun": "All"} | applying
        # The server answers an undeclared field with 500, so that is not tried again.
        retried = [status for status in _TRANSIENT_STATUSES if status != 500]
        try:
            self._request(method, _path(*ref), query, body, retried)
        except StatusError as error:
            return error.status, error.detail
        return 200, ""

    def quotas(self, namespace: str) -> Sequence[Json] | None:
        """Returns a namespace's ResourceQuotas, or None if they are forbidden."""
        try:
            listed = self._request("GET", f"/api/v1/namespaces/{namespace}/resourcequotas")
        except StatusError as error:
            if error.status != 403:
                raise
            return None
        return listed.get("items") or ()

    def plurals(self, version: str) -> set[str]:
        """Returns the plural names of the resources that an API version serves."""
        resources = self._request("GET", f"/apis/{version}").get("resources") or ()
        return {resource["name"] for resource in resources}

    def schemas(self, api_version: str) -> Json:
        """Returns the OpenAPI schema of each kind in a group's version."""
        document = self._request("GET", f"/openapi/v3/apis/{api_version}")
        return {
            served["kind"]: schema
            for schema in dig(document, "components", "schemas").values()
            for served in schema.get("x-kubernetes-group-version-kind", ())
        }

    def _write_if_unchanged(self, ref: Ref, method: str, query: dict[str, str], body: Json) -> bool:
        """Sends a write with preconditions. Returns True if it passed or the object is gone."""
        try:
            self._request(method, _path(*ref), query, body)
        except StatusError as error:
            if error.status not in (404, 409):
                raise
            # An apply to an object that has gone is a conflict too.
            return self.get(ref) is None
        return True

    def _items(self, kind: str, namespace: str | None, selector: str) -> Iterator[Json]:
        """Yields a list's objects page by page, and records its resourceVersion at the end."""
        identity = {"apiVersion": kinds.KINDS[kind].api_version, "kind": kind}
        query = {"limit": str(PAGE_SIZE)} | ({"labelSelector": selector} if selector else {})
        while True:
            try:
                page = self._request("GET", _path(kind, namespace), query)
            except StatusError as error:
                # Only a first page can tell that a kind is not served, or not ours to read.
                if "continue" in query and error.status != 410:
                    raise RemoteError(f"The list of {kind} objects broke off. {error}") from error
                raise
            if "items" not in page:
                raise RemoteError(f"{self.server} did not answer with a list of {kind} objects.")
            yield from (item | identity for item in page["items"] or ())
            if not (token := page.get("metadata", {}).get("continue")):
                self.versions[kind, namespace] = page.get("metadata", {}).get("resourceVersion", "")
                return
            query["continue"] = token

    def _request(
        self,
        method: str,
        path: str,
        query: dict[str, str] | None = None,
        body: Json | None = None,
        retried: Sequence[int] = _TRANSIENT_STATUSES,
    ) -> Json:
        """Returns the JSON answer. Retries the statuses in `retried`, and renews a login once."""
        is_renewed = False
        for pause in (*BACKOFF, None):
            used = self._connection
            try:
                response = self._open(method, path, query or {}, body)
                status, content = response.status, response.read()
            except _CONNECTION_ERRORS as error:
                problem = self._unreachable(error)
            else:
                retry_after = response.headers.get("Retry-After", "")
                if status < 300:
                    return self._decoded(content)
                problem = self._status_error(status, method, path, content)
                if status == 401 and not is_renewed:
                    self._renew(used)  # A plugin's token may have expired early.
                    is_renewed = True
                elif status not in retried:
                    raise problem
                elif pause and retry_after.isdecimal():
                    pause = min(int(retry_after), _LONGEST_WAIT)
            if pause is not None:
                time.sleep(pause)
        raise problem

    def _renew(self, stale: Connection) -> None:
        """Reads the kubeconfig and the credentials again, once for all threads."""
        with self._renewing:
            if self._connection is stale:
                renewed = Connection(kubeconfig.load(self._choice))
                if renewed.server != self.server:
                    raise RemoteError(
                        f"The kubeconfig no longer points to {self.server}. Switch it back."
                    )
                self._connection = renewed

    def _open(
        self, method: str, path: str, query: dict[str, str], body: Json | None
    ) -> urllib3.BaseHTTPResponse:
        """Sends one request and returns the unread response. Renews expired credentials first."""
        if (used := self._connection).has_expired:
            self._renew(used)
        # An apply is a whole manifest.
        patch = "apply-patch+yaml" if "kind" in (body or {}) else "merge-patch+json"
        return self._connection.open(
            method,
            quote(path) + (f"?{urlencode(query)}" if query else ""),
            f"application/{patch}" if method == "PATCH" else "application/json",
            None if body is None else json.dumps(body),
            urllib3.Timeout(connect=TIMEOUT[0], read=TIMEOUT[1]),
        )

    def _unreachable(self, error: Exception) -> RemoteError:
        reason = self._connection.redacted(str(error))
        return RemoteError(
            f"Cannot reach the cluster at {self.server}: {reason}. "
            "Check the kubeconfig's context, and the network."
        )

    def _decoded(self, content: bytes) -> Json:
        try:
            decoded = json.loads(content)
        except ValueError:
            decoded = None
        if not isinstance(decoded, dict):
            raise RemoteError(f"{self.server} did not answer in JSON. Is a proxy in the way?")
        return decoded

    def _status_error(self, status: int, method: str, path: str, content: bytes) -> StatusError:
        """Returns the error for a failed request, with the server's message redacted."""
        try:
            detail = self._connection.redacted(str(json.loads(content)["message"]))
        except (ValueError, KeyError, TypeError):
            detail = self._connection.redacted(content.decode(errors="replace"))[:200].strip()
        answer = f"{self.server} answered {status} to {method} {path}: {detail}".rstrip(".: ")
        return StatusError(status, f"{answer}.{_FIXES.get(status, '')}", detail)


def _preconditions(metadata: Json) -> Json:
    """Returns the UID and resourceVersion, which make a write fail if the object has changed."""
    return {key: metadata[key] for key in ("uid", "resourceVersion")}


def _path(kind: str, namespace: str | None, name: str | None = None) -> str:
    """Returns the REST path of a kind's collection or, with a name, of one object."""
    known = kinds.KINDS[kind]
    root = "api" if known.api_version == "v1" else "apis"
    scope = ["namespaces", namespace] if namespace else []
    return "/".join(["", root, known.api_version, *scope, known.plural, *filter(None, [name])])
