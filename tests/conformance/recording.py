"""What the real programs made of the named cases, for the quick tests to replay.

Record it again with `python -m tests.conformance.recording`.
"""

import json
from collections import defaultdict

from tests import builders
from tests.conformance import named_cases
from tests.conformance.comparison import Seen
from tests.conformance.named_world import AWAY, HOME

FILE = builders.ROOT / "tests" / "targets" / "recording.jsonl"
# Controllers make or complete these. All else is replayed from the manifests.
_KINDS = ("EndpointSlice", "Endpoints", "Node", "Pod")
_READ_BY_DISCOVERY = {
    "metadata": ("name", "namespace", "uid", "labels", "annotations", "deletionTimestamp"),
    "spec": ("nodeName", "hostname", "subdomain"),
    "status": ("phase", "podIP", "hostIP"),
}


def load():
    """The inventory, the real targets and the real rejections."""
    lines = defaultdict(list)
    for line in FILE.read_text("utf-8").splitlines():
        tag, *fields = json.loads(line)
        lines[tag].append(fields)
    inventory = builders.inventory(*named_cases.manifests(), *(body for (body,) in lines["object"]))
    targets = [
        Seen(server, *fields, tuple(labels.items()))
        for servers, *fields, labels in lines["target"]
        for server in servers
    ]
    rejected = {(server, monitor) for servers, monitor in lines["rejected"] for server in servers}
    return inventory, targets, rejected


def _lines(observation):
    for each in observation.inventory.of_kind(*_KINDS):
        if each.ref.namespace in ("", HOME, AWAY):
            yield ["object", _trimmed(each.body)]
    for (*fields, labels), servers in _servers_by_rest(observation.targets):
        yield ["target", servers, *fields, dict(labels)]
    for (monitor,), servers in _servers_by_rest(observation.rejected):
        yield ["rejected", servers, monitor]


def _servers_by_rest(rows):
    servers = defaultdict(list)
    for server, *rest in sorted(rows):
        servers[tuple(rest)].append(server)
    return sorted(servers.items())


def _trimmed(body):
    trimmed = body | {
        part: _only(body[part], *fields)
        for part, fields in _READ_BY_DISCOVERY.items()
        if part in body
    }
    if body["kind"] == "Pod":
        owners, conditions = (
            body["metadata"].get("ownerReferences", ()),
            body["status"]["conditions"],
        )
        trimmed["metadata"]["ownerReferences"] = [
            _only(o, "kind", "name", "controller") for o in owners
        ]
        trimmed["status"]["conditions"] = [
            _only(each, "type", "status") for each in conditions if each["type"] == "Ready"
        ]
        for group in {"containers", "initContainers"} & body["spec"].keys():
            fields = ("name", "image", "ports", "restartPolicy")
            trimmed["spec"][group] = [_only(each, *fields) for each in body["spec"][group]]
    return trimmed


def _only(mapping, *fields):
    return {field: mapping[field] for field in fields if field in mapping}


def _record():
    from tests.conformance import observing

    with observing.started() as box:
        observation = observing.observe(box, named_cases.manifests())
    compact = {"separators": (",", ":"), "sort_keys": True, "ensure_ascii": False}
    text = "".join(f"{json.dumps(line, **compact)}\n" for line in _lines(observation))
    FILE.write_text(text, "utf-8")


if __name__ == "__main__":
    _record()
