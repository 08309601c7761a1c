"""Exporters on loopback, and a real Prometheus that reaches only those, through a proxy."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import urllib3

from sandbox import processes, tools


@contextmanager
def proxy(metrics_by_port):
    """Answers each scrape by the port that it asks for. It opens no connection."""
    with _serving(lambda url: metrics_by_port[url.port]) as url:
        yield url


@contextmanager
def prober():
    """Gives its host and port. It tells what it was asked about, and opens no connection."""

    def answer(url):
        asked = {name: values[0] for name, values in parse_qs(url.query).items()}
        return f'probe_success{{asked="{url.path} {asked["module"]} {asked["target"]}"}} 1\n'

    with _serving(answer) as url:
        yield url.removeprefix("http://")


@contextmanager
def _serving(answer):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = answer(urlsplit(self.path)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 1024

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def prometheus(supervisor, config, *flags, program=tools.prometheus):
    """Starts one with this configuration, and gives its URL."""
    port = supervisor.free_port()
    name, url = f"prometheus-{port}", f"http://127.0.0.1:{port}"
    file = supervisor.folder / f"{name}.json"
    file.write_text(json.dumps(config))
    command = [
        *(program(), f"--config.file={file}", f"--storage.tsdb.path={name}"),
        f"--web.listen-address=127.0.0.1:{port}",
        # The oldest Prometheus lacks this flag.
        *(["--scrape.discovery-reload-interval=200ms"] if program is tools.prometheus else []),
        *flags,
    ]
    supervisor.start(name, command, {}).wait_until(lambda: processes.answers(f"{url}/-/ready"))
    return url


def get(url, path, **fields):
    answer = urllib3.request("GET", f"{url}/api/v1/{path}", fields=fields, timeout=120).json()
    assert answer["status"] == "success", answer
    return answer["data"]
