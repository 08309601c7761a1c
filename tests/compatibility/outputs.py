"""The keys of each command's JSON, from running it on the project in example/.

A key counts only if the example makes a command print it. To promise a new key, extend the
example or `_RUNS`.
"""

import io
import json
import os
import shutil
import tempfile
import threading
from collections import defaultdict
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from unittest import mock

from scrapeplan import cli

_EXAMPLE = Path(__file__).with_name("example")

# `preview` needs a cluster, and prints its report with the function that `diff` uses.
_RUNS = (
    ("check", "check -s dev"),
    ("check", "check -s dev -f app.yaml -f unpredictable.yaml"),
    ("diff", "diff -s dev --base ../base"),
    ("explain", "explain -s dev deploy/shop/web --relabelings"),
    ("explain", "explain -s dev smon/shop/orphan"),
    ("migrate", "migrate -s dev --scrape-config jobs.yaml"),
    ("migrate", "migrate -s dev --scrape-config jobs.yaml -f app.yaml -f unpredictable.yaml"),
    ("render", "render -s dev"),
    ("resolve", "resolve -f app.yaml 10.0.0.1"),
    ("resolve --watch", "resolve -f app.yaml 10.0.0.1 --watch"),
    ("sd", "sd -f app.yaml"),
    ("targets", "targets -s dev"),
    ("targets", "targets -s dev -f app.yaml -f unpredictable.yaml"),
    ("verify", "verify -s dev --prometheus {url} --server monitoring/main"),
)
# These hold the user's own keys, or a Kubernetes object's.
_FREE_FORM = ("annotations", "discovered", "labels", "settings", "spec", "written")
_TYPES = {
    bool: "boolean",
    dict: "object",
    float: "number",
    int: "number",
    list: "array",
    str: "string",
}
_TARGET = {
    "scrapePool": "serviceMonitor/shop/gone/0",
    "scrapeUrl": "http://10.0.0.9:9102/metrics",
    "labels": {"job": "gone", "namespace": "shop"},
    "health": "down",
    "lastError": "connection refused",
}


def keys():
    """Each key's path, as in "json check > findings > [] > fix", with its types other than null."""
    types, versions = defaultdict(set), {}
    with tempfile.TemporaryDirectory() as folder, _prometheus() as url:
        # Copies, so that no result depends on the git repository around the example.
        base, head = (shutil.copytree(_EXAMPLE, Path(folder, name)) for name in ("base", "head"))
        (base / "monitors-at-base.yaml").replace(base / "monitors.yaml")
        # This also runs outside pytest, and must never reach the cluster of whoever runs it.
        with chdir(head), mock.patch.dict(os.environ, KUBECONFIG=os.devnull):
            os.environ.pop("KUBERNETES_SERVICE_HOST", None)
            for name, line in _RUNS:
                printed = _printed(line.format(url=url).split())
                _collect(f"json {name}", printed, types)
                if "schemaVersion" in printed:
                    versions[f"json {name} > schemaVersion"] = {"value": printed["schemaVersion"]}
    return {name: {"types": sorted(found)} for name, found in types.items()} | versions


def _collect(name, value, types):
    types[name].update([] if value is None else [_TYPES[type(value)]])
    if name.endswith(("> fields > [] > before", "> fields > [] > after")):
        types[name].clear()  # A changed field of an object can hold anything.
    elif isinstance(value, list):
        for each in value:
            _collect(f"{name} > []", each, types)
    elif isinstance(value, dict):
        for key, each in value.items():
            if name.rpartition(" > ")[2] not in _FREE_FORM or key.startswith("__meta_scrapeplan"):
                _collect(f"{name} > {key}", each, types)


class _FirstLine(io.StringIO):
    """Ends a command that would go on watching."""

    def write(self, text):
        super().write(text)
        if text.endswith("\n"):
            raise SystemExit
        return len(text)


def _printed(arguments):
    out, err = _FirstLine() if "--watch" in arguments else io.StringIO(), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err), suppress(SystemExit):
        cli.main([*arguments, "-o", "json"])
    assert out.getvalue(), f"scrapeplan {' '.join(arguments)}: {err.getvalue()}"
    return json.loads(out.getvalue())


class _OneTarget(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        data = {"activeTargets": [_TARGET], "yaml": "{}"}
        self.wfile.write(json.dumps({"status": "success", "data": data}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def _prometheus():
    with HTTPServer(("127.0.0.1", 0), _OneTarget) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
