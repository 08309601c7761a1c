"""A chart repository, an OCI registry and a git server on loopback."""

import base64
import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml

from tests.sources.rendering.changes import git

_MANIFEST = "application/vnd.oci.image.manifest.v1+json"


class Host(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests, self.login = [], None
        self.pages, self._versions = {"/v2/": b"{}"}, {}
        self.pages["/index.yaml"] = b'{"apiVersion": "v1", "entries": {}}'
        self._git_folder = tempfile.TemporaryDirectory()
        self.git_root = Path(self._git_folder.name)

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):  # A test may kill the client.
            super().handle_error(request, client_address)

    def server_close(self):
        super().server_close()
        self._git_folder.cleanup()

    def commit(self, files, tag, name="team/app.git"):
        """Commits files to `main` of a git repository, tags them, and returns the commit.

        None deletes a file, and a Path makes a link.
        """
        folder = self.git_root / name
        folder.mkdir(parents=True, exist_ok=True)
        for file, content in files.items():
            (path := folder / file).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)
            if content is not None:
                path.symlink_to(content) if isinstance(content, Path) else path.write_text(content)
        for command in ("init --initial-branch main", "add --all", "commit -m Edit", f"tag {tag}"):
            git("-C", folder, *command.split())
        return git("-C", folder, "rev-parse", "HEAD").decode().strip()

    def publish(self, files, version="1.0.0"):
        """Serves a chart, given by its files, in both ways. Only the registry is an imitation."""
        about = yaml.safe_load(files["Chart.yaml"]) | {"version": version}
        name = about["name"]
        archive = packed(files | {"Chart.yaml": yaml.safe_dump(about)})
        self.pages[f"/{name}-{version}.tgz"] = archive
        self._versions.setdefault(name, []).append(version)
        archives = tuple(page for page in self.pages.items() if page[0].endswith(".tgz"))
        self.pages["/index.yaml"] = _index(archives)
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._blob(name, "config.v1+json", json.dumps(about).encode()),
            "layers": [self._blob(name, "chart.content.v1.tar+gzip", archive)],
        }
        content = json.dumps(manifest).encode()
        for reference in (version, _digest(content)):
            self.pages[f"/v2/{name}/manifests/{reference}"] = content
        tags = self._versions[name]
        self.pages[f"/v2/{name}/tags/list"] = json.dumps({"name": name, "tags": tags}).encode()

    def _blob(self, name, kind, content):
        self.pages[f"/v2/{name}/blobs/{_digest(content)}"] = content
        media_type = f"application/vnd.cncf.helm.{kind}"
        return {"mediaType": media_type, "digest": _digest(content), "size": len(content)}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_git = "git-upload-pack" in self.path and not self._is_refused()
        self.wfile.write(self._ask_git() if is_git else self.do_HEAD())

    do_POST = do_GET  # noqa: N815

    def _ask_git(self):
        """Sends the headers of git's own HTTP server, and returns its body."""
        self.server.requests.append(self.path)
        path, _, query = self.path.partition("?")
        repository = path.rpartition("/info/" if "/info/" in path else "/")[0]
        env = {
            "GIT_PROJECT_ROOT": str(self.server.git_root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REQUEST_METHOD": self.command,
            "PATH_INFO": f"{repository.removesuffix('.git')}.git{path.removeprefix(repository)}",
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "PATH": os.environ["PATH"],
        }
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answer = subprocess.run(["git", "http-backend"], env=env, input=body, capture_output=True)
        head, _, content = answer.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        self.send_response(int(headers.pop("Status", "200")[:3]))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        return content

    def _is_refused(self):
        login = self.server.login
        wanted = login and f"Basic {base64.b64encode(login.encode()).decode()}"
        return wanted and self.headers["Authorization"] != wanted

    def do_HEAD(self):
        self.server.requests.append(self.path)
        page, is_refused = self.server.pages.get(self.path.partition("?")[0]), self._is_refused()
        content = b"" if is_refused or page is None else page
        self.send_response(401 if is_refused else 404 if page is None else 200)
        self.send_header("WWW-Authenticate", 'Basic realm="charts"')
        self.send_header("Content-Type", _MANIFEST if "/manifests/" in self.path else "text/plain")
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Docker-Content-Digest", _digest(content))
        self.end_headers()
        return content

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    with Host() as host:
        thread = threading.Thread(target=host.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield host
        finally:
            host.shutdown()
            thread.join()


def packed(files):
    """Returns the archive that `helm package` makes of a chart's files."""
    return _packed(tuple(files.items()))


@cache
def _packed(files):
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files:
            path = Path(folder, "chart", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        subprocess.run(["helm", "package", "chart"], cwd=folder, check=True, capture_output=True)
        (archive,) = Path(folder).glob("*.tgz")
        return archive.read_bytes()


@cache
def _index(archives):
    """Returns the index that `helm repo index` makes of archives, each given with its path."""
    with tempfile.TemporaryDirectory() as folder:
        for path, content in archives:
            Path(folder + path).write_bytes(content)
        subprocess.run(["helm", "repo", "index", folder], check=True, capture_output=True)
        return Path(folder, "index.yaml").read_bytes()


def _digest(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"
