"""A stand-in for Prometheus's query API, on loopback. The conformance suite asks the real one."""

import json
import re
import threading
from collections import Counter
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, urlsplit

from scrapeplan.rules.promql import expressions

_PART = re.compile(r'label_replace\(count by\((.*?)\)\((.*?)\),"(\w+)","(\d+)","",""\)')


def series(name, job, count):
    """The series of one metric, with the labels of the target of `worlds.app(job)`."""
    own = {"job": job, "service": job, "pod": f"{job}-1", "instance": "10.0.0.1:9102"}
    shared = {"namespace": "shop", "endpoint": "metrics", "container": "app"}
    return {"__name__": name} | own | shared, count


def _result(query, today):
    for by, text, tag, number in _PART.findall(query):
        selector, groups = expressions.parse(text).uses[0].selector, Counter()
        for labels, count in today:
            if selector.accepts_name(labels["__name__"]) and all(
                each.accepts(labels.get(each.label, "")) for each in selector.matchers
            ):
                groups[tuple(e for e in labels.items() if e[0] in by.split(","))] += count
        for labels, count in groups.items():
            yield {"metric": dict(labels) | {tag: number}, "value": [0, str(count)]}


@contextmanager
def answering(today, status=200, requests=None):
    """Gives its URL. `requests` collects the fields and the Authorization header of each."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            fields = {name: value for name, (value,) in parse_qs(urlsplit(self.path).query).items()}
            if requests is not None:
                requests.append((fields, self.headers["Authorization"]))
            self.send_response(status)
            self.end_headers()
            result = list(_result(fields["query"], today))
            self.wfile.write(json.dumps({"data": {"result": result}}).encode())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
