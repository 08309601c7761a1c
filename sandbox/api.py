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
            maxsize=4,
        )

    def is_ready(self) -> bool:
        try:
            self._send("GET", "/readyz")
        except ApiError:
            return False
        return True

    def request(self, method: str, path: str, body: Object | None = None) -> Object:
        answer: Object = self._send(method, path, body).json()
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
        """Give an event for every object that exists, and then one for each change."""
        url = f"{self._server}{path}?watch=true"
        try:
            with self._pool.request("GET", url, preload_content=False, timeout=None) as response:
                if response.status != 200:
                    raise ApiError(f"watch of {path}: {response.data.decode()}", response.status)
                yield from map(json.loads, response)
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"watch of {path}: {error}") from error

    def _send(self, method: str, path: str, body: Object | None = None) -> urllib3.BaseHTTPResponse:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            response = self._pool.request(
                method,
                self._server + path,
                json=body,
                headers={"Content-Type": content_type},
                timeout=REQUEST_SECONDS,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"{method} {path}: the API server did not answer: {error}") from error
        if response.status >= 400:
            raise ApiError(f"{method} {path}: {response.data.decode()}", response.status)
        return response
