"""Plain JSON requests to a sandbox's API server, as its administrator.

The Kubernetes client would build a model of every object, which is most of the cost of reading
thousands of pods several times a second.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import urllib3

from sandbox.errors import SandboxError

Object = dict[str, Any]

AUTHORITY_FILE = "authority.crt"
ADMIN_FILE = "admin.pem"
REQUEST_SECONDS = 60
CONNECTIONS = 8


class ApiError(SandboxError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Api:
    def __init__(self, server: str, folder: Path) -> None:
        self._server = server
        self._pool = urllib3.PoolManager(
            ca_certs=str(folder / AUTHORITY_FILE),
            cert_file=str(folder / ADMIN_FILE),
            retries=False,
            maxsize=CONNECTIONS,
        )

    def is_ready(self) -> bool:
        try:
            self._send("GET", "/readyz")
        except ApiError:
            return False
        return True

    def request(
        self, method: str, path: str, body: Object | None = None, content_type: str | None = None
    ) -> Object:
        answer: Object = self._send(method, path, body, content_type).json()
        return answer

    def find(self, path: str) -> Object | None:
        try:
            return self.request("GET", path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    def items(self, path: str) -> list[Object]:
        return self.request("GET", path)["items"] or []

    def watch(self, path: str) -> Iterator[Object]:
        """Give an event for every object that exists, and then one for each change.

        It lists first, as an informer does. A watch with no version waits for the server's cache
        to reach etcd's latest revision. This etcd cannot report its progress, so that would time
        out until an object of this very kind is written.
        """
        listed = self.request("GET", path)
        yield from ({"type": "ADDED", "object": item} for item in listed["items"] or ())
        version = listed["metadata"]["resourceVersion"]
        url = f"{self._server}{path}?watch=true&resourceVersion={version}"
        try:
            with self._pool.request("GET", url, preload_content=False, timeout=None) as response:
                if response.status != 200:
                    raise ApiError(f"watch of {path}: {response.data.decode()}", response.status)
                for event in map(json.loads, response):
                    if event["type"] == "ERROR":
                        status = event["object"]
                        raise ApiError(f"watch of {path}: {status['message']}", status["code"])
                    yield event
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"watch of {path}: {error}") from error

    def _send(
        self, method: str, path: str, body: Object | None = None, content_type: str | None = None
    ) -> urllib3.BaseHTTPResponse:
        usual_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._pool.request(
                method,
                self._server + path,
                body=None if body is None else _encoded(body),
                headers={"Content-Type": content_type or usual_type},
                timeout=REQUEST_SECONDS,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"{method} {path}: the API server did not answer: {error}") from error
        if response.status >= 400:
            is_status = response.headers.get("Content-Type") == "application/json"
            message = response.json()["message"] if is_status else response.data.decode()
            raise ApiError(message, response.status)
        return response


def _encoded(body: Object) -> bytes:
    # An apply is parsed as YAML, which has no surrogate pairs. Dates come from YAML files.
    return json.dumps(body, ensure_ascii=False, default=lambda date: date.isoformat()).encode()
