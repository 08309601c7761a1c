"""What each edit did to the targets of a real cluster, for the quick tests to replay.

Record it again with `python -m tests.mutations.recording`.
"""

import itertools
import json
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from tests.mutations import bases, edits, observing
from tests.mutations.copies import Copy

FILE = Path(__file__).with_name("recording.jsonl")
SEED, EDITS_OF_A_BASE, COPIES_OF_A_BASE = 1, 250, 16
LOST, KEPT = "lost", "kept"
# The other outcomes, which the sandbox cannot judge.
UNJUDGED = {
    "refused": "the API server refuses the edit",
    "configuration": "the operator or Prometheus refuses the configuration, and keeps the last",
    "account": "a pod's service account is absent, which the sandbox does not enforce",
    "address": "a target has another port or path, and no container runs that could answer",
    "connection": "a target has another scheme, credentials or TLS settings",
    "network": "a NetworkPolicy has to decide anew, and the sandbox has no network plugin",
}


class Record(NamedTuple):
    edit: edits.Edit
    outcome: str
    # The workloads, and Services of the control plane, that lost a target.
    losers: tuple = ()


def load():
    rows = map(json.loads, FILE.read_text("utf-8").splitlines())
    return [
        Record(edits.Edit(base, key, tuple(path), action, value), outcome, tuple(losers))
        for base, key, path, action, value, outcome, losers in rows
    ]


def record(box, wanted, copies_of_a_base):
    """Returns a record of each edit. In each round, every copy of a base takes one edit."""
    box.kubectl("delete", "prometheus", "sandbox", "--namespace=monitoring")
    waiting = {base: [each for each in wanted if each.base == base] for base in bases.available()}
    numbers, records = itertools.count(), {}
    copies = [
        Copy(box, base, next(numbers))
        for base, queue in waiting.items()
        for _ in queue[:copies_of_a_base]
    ]
    healthy = _healthy(box, copies)
    while any(waiting.values()):
        edited = {}
        for copy in copies:
            copy.restore()
            while waiting[copy.base] and copy not in edited:
                edit = waiting[copy.base].pop(0)
                if copy.edit(edits.applied(edit)):
                    edited[copy] = edit
                else:
                    records[str(edit)] = Record(edit, "refused")
        for (copy, edit), seen in zip(edited.items(), observing.observe(box, edited), strict=True):
            records[str(edit)] = Record(edit, *_outcome(healthy[copy.base], seen))
        for copy in [each for each in copies if not each.is_whole]:
            copy.remove_servers()
            copies[copies.index(copy)] = Copy(box, copy.base, next(numbers))
        print(len(records), dict(Counter(e.outcome for e in records.values())), file=sys.stderr)
    # An edit that was not undone would have spoilt those after it.
    for copy in copies:
        copy.restore()
    assert _healthy(box, copies) == healthy
    return [records[str(edit)] for edit in wanted]


def _healthy(box, copies):
    found = {}
    for copy, seen in zip(copies, observing.observe(box, copies), strict=True):
        assert seen.endpoints
        assert seen == found.setdefault(copy.base, seen._replace(doubt=None)), copy.prefix
    return found


def _outcome(healthy, seen):
    if seen.doubt == "configuration":
        return seen.doubt, ()
    old, new = healthy.endpoints, seen.endpoints
    fresh, losers, doubts = [each for each in new if each not in old], set(), {seen.doubt}
    for endpoint, was in old.items():
        now = new.get(endpoint)
        if now is None:
            successor = next((each for each in fresh if each.owner == endpoint.owner), None)
            if successor is None:
                losers.add(endpoint.owner)
                continue
            fresh.remove(successor)
            now = new[successor]
            # A container that declares its named port under a new number listens there.
            if (
                successor.path != endpoint.path
                or not was.port_name
                or was.port_name != now.port_name
            ):
                doubts.add("address")
        if was.connections.isdisjoint(now.connections):
            doubts.add("connection")
        if now.network not in (None, was.network):
            doubts.add("network")
    if losers:
        return LOST, tuple(sorted(losers))
    return next((name for name in UNJUDGED if name in doubts), KEPT), ()


def _record_all():
    import sandbox

    if bases.KUBE_PROMETHEUS not in bases.available():
        sys.exit("Recording needs kube-prometheus in ../shared/corpus.")
    wanted = [e for base in bases.available() for e in edits.generate(base, EDITS_OF_A_BASE, SEED)]
    with sandbox.start(prometheus=True) as box:
        records = record(box, wanted, COPIES_OF_A_BASE)
    rows = ([*each.edit, each.outcome, each.losers] for each in records)
    FILE.write_text("".join(f"{json.dumps(row)}\n" for row in rows), "utf-8")


if __name__ == "__main__":
    _record_all()
