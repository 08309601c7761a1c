"""As much of GitLab's Notes API as `scrapeplan note` uses, on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

TOKEN, BOT = "glpat-hunter2", 7
NOTES = "/api/v4/projects/12/merge_requests/3/notes"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, body = self.server.faults.pop(0) if self.server.faults else self.answer()
        content = body.encode() if isinstance(body, str) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def do_POST(self):
        self.do_GET()

    def do_PUT(self):
        self.do_GET()

    def answer(self):
        url, notes = urlsplit(self.path), self.server.notes
        if self.headers["PRIVATE-TOKEN"] != TOKEN:
            return 401, {"message": f"{self.headers['PRIVATE-TOKEN']} is unauthorized"}
        if url.path == "/api/v4/user":
            return 200, {"id": BOT}
        if not url.path.startswith(NOTES):
            return 404, {}
        if self.command == "GET":
            query = dict(parse_qsl(url.query))
            size, page = int(query["per_page"]), int(query["page"])
            listed = [{"id": i, "author": {"id": by}, "body": e} for i, (by, e) in enumerate(notes)]
            return 200, listed[size * (page - 1) : size * page]
        assert self.headers["Content-Type"] == "application/json"
        text = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["body"]
        if self.command == "POST":
            notes.append((BOT, text))
            return 201, {}
        if notes[index := int(url.path.rpartition("/")[2])][0] != BOT:
            return 403, {}
        notes[index] = (BOT, text)
        return 200, {}

    def log_message(self, *_):
        pass


@contextmanager
def started():
    """The server's `notes` are pairs of author and text, and `env` is what a job would have."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.notes, server.faults = [], []
        server.env = {
            "CI_API_V4_URL": f"http://127.0.0.1:{server.server_port}/api/v4",
            "CI_MERGE_REQUEST_PROJECT_ID": "12",
            "CI_MERGE_REQUEST_IID": "3",
            "SCRAPEPLAN_GITLAB_TOKEN": TOKEN,
        }
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
