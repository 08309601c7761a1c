"""An HTTP proxy that answers every scrape itself. Run as a module, with a port.

It has no code that opens a connection. CONNECT is not implemented, so https targets stay down.
"""

import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

METRICS = b"# TYPE sandbox_answered gauge\nsandbox_answered 1\n"
FAILING_SUFFIX = "/down"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if urlsplit(self.path).path.endswith(FAILING_SUFFIX):
            self.send_error(HTTPStatus.INTERNAL_SERVER_ERROR)
            return
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/plain; version=0.0.4")
        self.send_header("Content-Length", str(len(METRICS)))
        self.end_headers()
        self.wfile.write(METRICS)

    def log_message(self, *_: object) -> None:
        """A line for each scrape would bury anything worth reading."""


class Server(ThreadingHTTPServer):
    # The default of 5 would make targets time out when thousands are scraped together.
    request_queue_size = 1024


if __name__ == "__main__":
    Server(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
