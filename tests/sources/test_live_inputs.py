"""The real client's watches against a scripted API server on loopback."""

import json
import queue
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

from scrapeplan.errors import RemoteError
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import live_inputs
from scrapeplan.sources.cluster import api, informer
from scrapeplan.sources.reading import KindsToList, ReadOptions
from tests.builders import as_yaml, rows, service
from tests.sources.cluster.test_listing import kubeconfig

PATIENCE = 60
CLUSTER = Settings(sources=[Source(cluster=True)])
EXPIRED = {"type": "ERROR", "object": {"code": 410, "message": "too old"}}


def item(name, version="1"):
    return {"metadata": {"name": name, "namespace": "shop", "resourceVersion": version}}


def event(kind, name, version):
    return {"type": kind, "object": item(name, version)}


class Handler(BaseHTTPRequestHandler):
    """The Service list is empty. The monitors' lists and watches follow the script."""

    protocol_version = "HTTP/1.1"

    def do_GET(self):
        url, server = urlsplit(self.path), self.server
        query, is_scripted = parse_qs(url.query), url.path.endswith("monitors")
        if "watch" not in query:
            script = server.lists if is_scripted else [""]
            return self.answer(script.pop(0) if script[1:] else script[0])
        if is_scripted:
            server.versions += query["resourceVersion"]
        script = server.watches.pop(0) if is_scripted and server.watches else None
        if isinstance(script, int):
            return self.answer(script)
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.close_connection = True
        if script is None:
            return server.finished.wait()
        # The first inventory has to be taken before it changes.
        server.started.wait()
        for each in script:
            line = (each if isinstance(each, str) else json.dumps(each) + "\n").encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(line), line))
        return None

    def answer(self, names):
        """A status, or a letter for each object."""
        status, names = (names, "") if isinstance(names, int) else (200, names)
        body = json.dumps({"items": list(map(item, names)), "metadata": {"resourceVersion": "1"}})
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body.encode())

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _hurried(monkeypatch):
    monkeypatch.setattr(api, "BACKOFF", (0.001, 0.002, 0.003))
    monkeypatch.setattr(live_inputs, "POLL", 0.01)
    monkeypatch.setattr(live_inputs, "SETTLE", 0)
    monkeypatch.setattr(informer, "RESUME_PAUSE", 0.001)
    monkeypatch.setattr(informer, "ABSENT_PAUSE", 0.01)
    monkeypatch.setattr(informer, "RETRY_PAUSES", (0.001,))


@pytest.fixture
def server(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        running.versions, running.watches = [], []
        running.started, running.finished = threading.Event(), threading.Event()
        running.url = f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("KUBECONFIG", kubeconfig(tmp_path / "c", running.url, {"token": "t"}))
        yield running
        running.finished.set()
        running.shutdown()


def names(inputs):
    return "".join(sorted(ref.name for ref in inputs.sources.objects))


def followed(server, until):
    """Each different set of names up to that one, and what was said."""
    said, seen = [], []
    lists = KindsToList(["Service"], ["ServiceMonitor"])
    with closing(live_inputs.Feed(ReadOptions(CLUSTER, lists=lists), said.append)) as feed:
        (deadline := threading.Timer(PATIENCE, feed.close)).start()
        for state in map(names, feed):
            server.started.set()
            seen += [state] if [state] != seen[-1:] else []
            if state == until:
                break
        deadline.cancel()
    return seen, [line.replace(server.url, "URL") for line in said]


STAYS = "The last answer stays until the cluster can be read. URL"
AGAIN = "The cluster was read again."
BOOKMARK = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}


def test_a_dropped_watch_goes_on_from_its_last_whole_event(server):
    server.lists = ["ab", "x"]
    cut_off = json.dumps(event("DELETED", "a", "8"))[:-5]
    server.watches = [[event("MODIFIED", "a", "2")], [BOOKMARK, cut_off]]
    server.watches.append([event("DELETED", "b", "9")])
    assert followed(server, until="a") == (["ab", "a"], [])
    assert server.versions[:3] == ["1", "2", "7"]


@rows(
    ("lists", "watches", "said"),
    expired_in_the_stream=(["ab", "bc"], [[EXPIRED]], []),
    expired_at_once=(["ab", "bc"], [[], 410], []),
    crd_not_known_yet=(
        ["ab", 404, 404, "bc"],
        [[EXPIRED]],
        [f"{STAYS} no longer lists ServiceMonitor.", AGAIN],
    ),
    roles_not_known_yet=(
        ["ab", 403, "bc"],
        [[EXPIRED]],
        [f"{STAYS} no longer lists ServiceMonitor.", AGAIN],
    ),
    watch_fails=(
        ["ab", "bc"],
        [[{"type": "ERROR", "object": {"code": 500, "message": "oops"}}]],
        [f"{STAYS} ended the watch of ServiceMonitor: oops.", AGAIN],
    ),
)
def test_trouble_removes_only_what_has_gone(server, lists, watches, said):
    server.lists, server.watches = lists, watches
    assert followed(server, until="bc") == (["ab", "bc"], said)


def test_a_crd_that_stays_away_is_believed(server, monkeypatch):
    monkeypatch.setattr(informer, "VANISHED_KIND_GRACE", 0)
    server.lists, server.watches = ["ab", 404], [[EXPIRED]]
    assert followed(server, until="") == (["ab", ""], [])


def test_a_crd_that_is_installed_later_is_found(server):
    server.lists = [404, 404, "a"]
    assert followed(server, until="a")[0][-1] == "a"


def test_new_credentials_are_not_taken_for_another_cluster(server, tmp_path):
    server.lists, connected = [401], api.Api()
    kubeconfig(tmp_path / "c", f"{server.url}/other", {"token": "t"})
    with pytest.raises(RemoteError, match="no longer points to"):
        connected.list("ServiceMonitor")


def test_files_are_followed_and_count_as_they_were_while_broken(tmp_path):
    def put(text):
        (tmp_path / "draft").write_text(text)
        (tmp_path / "draft").replace(tmp_path / "app.yaml")

    put(as_yaml(service("a")))
    heard, settings = queue.Queue(), Settings(sources=[Source(path="app.yaml")])
    options = ReadOptions(settings, tmp_path)
    with closing(live_inputs.Feed(options, heard.put)) as feed:
        threading.Thread(target=lambda: [heard.put(names(e)) for e in feed], daemon=True).start()
        assert heard.get(timeout=PATIENCE) == "a"
        put("a: [")
        assert heard.get(timeout=PATIENCE).startswith("The files count as they last were")
        put(as_yaml(service("b")))
        assert heard.get(timeout=PATIENCE) == "b"


def test_a_file_that_is_emptied_counts_as_it_was_until_it_is_removed(tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.yaml").write_text(as_yaml(service(name)))
    (tmp_path / "always-empty.yaml").touch()
    heard = queue.Queue()
    options = ReadOptions(Settings(sources=[Source(path=".")]), tmp_path)
    with closing(live_inputs.Feed(options, heard.put)) as feed:
        threading.Thread(target=lambda: [heard.put(names(e)) for e in feed], daemon=True).start()
        assert heard.get(timeout=PATIENCE) == "ab"
        (tmp_path / "b.yaml").write_text("")
        assert "b.yaml: the file is now empty" in heard.get(timeout=PATIENCE)
        (tmp_path / "b.yaml").unlink()
        assert heard.get(timeout=PATIENCE) == "a"
