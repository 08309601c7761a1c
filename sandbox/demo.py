"""`make demo`: annotations become monitors, and follow a change, on a throw-away cluster."""

import os
import shlex
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from sandbox import SandboxError, start
from sandbox.box import Sandbox
from sandbox.environment import CHECKOUT

_REMOVE = '[{"op": "remove", "path": "/spec/template/metadata/annotations"}]'


def main() -> int:
    os.chdir(CHECKOUT)
    try:
        # These two choices need nothing to be built but the provider.
        with start(pulumi="oldest", crds="schemaless") as box:
            _tour(box)
    except SandboxError as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("\nInterrupted. The cluster is gone.", file=sys.stderr)
        return 128 + signal.SIGINT
    print("\nDone, and the cluster is gone. For one to explore: python -m sandbox")
    return 0


def _tour(box: Sandbox) -> None:
    box.init_stacks(CHECKOUT)

    _heading("1. Deploy five workloads. Four have annotations, and one has a Monitor spec.")
    _run(box, "kubectl apply -f stacks/workloads")
    box.settle()

    _heading("2. Generate their monitors.")
    print("Pulumi will warn that the sandbox's provider is on PATH and older than its SDK.")
    _run(box, "pulumi up --yes --skip-preview")
    _show_monitors(box)

    _heading("3. One team moves its metrics port, and another removes its annotations.")
    moved = "'scrapeplan/endpoints=[{port: 9200, interval: 10s}]'"
    _run(box, f"kubectl -n shop annotate --overwrite deployment cart {moved}")
    _run(box, f"kubectl -n payments patch deployment ledger --type json -p '{_REMOVE}'")
    box.settle()

    _heading("4. Preview the change: first its targets, then its objects.")
    _run(box, "scrapeplan diff --stack dev --cluster")
    _run(box, "pulumi preview")

    _heading("5. Apply it.")
    _run(box, "pulumi up --yes --skip-preview")
    _show_monitors(box)


def _show_monitors(box: Sandbox) -> None:
    box.settle()
    _run(box, "kubectl get servicemonitors -A")
    _run(box, "kubectl get endpointslices -A -l scrapeplan/owner")


def _heading(text: str) -> None:
    print(f"\n== {text}", flush=True)


def _run(box: Sandbox, line: str) -> None:
    print(f"\n$ {line}", flush=True)
    with _noting_interrupts() as interrupted:
        code = box.run(shlex.split(line))
    # Pulumi catches Ctrl-C, so its exit code does not tell.
    if interrupted.is_set():
        raise KeyboardInterrupt
    if code:
        raise SandboxError(f"`{line}` ended with the exit code {code}")


@contextmanager
def _noting_interrupts() -> Iterator[threading.Event]:
    interrupted = threading.Event()

    def note(_number: int, _frame: object) -> NoReturn:
        interrupted.set()
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGINT, note)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, before)


if __name__ == "__main__":
    sys.exit(main())
