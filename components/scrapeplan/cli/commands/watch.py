import gc
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

from scrapeplan.cli import long_running, options
from scrapeplan.errors import InputError
from scrapeplan.parsing import durations
from scrapeplan.sources import progress
from scrapeplan.sources.pulumi import stacks


def watch(
    stack: Annotated[
        str, typer.Option("--stack", "-s", metavar="STACK", help="The stack to keep applied.")
    ],
    once: Annotated[bool, typer.Option("--once", help="Do one round, and end.")] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Serve /healthz and /metrics, on 127.0.0.1 unless HOST says.",
        ),
    ] = None,
    whole_every: Annotated[
        str, typer.Option(metavar="DURATION", help="How often to run on the whole stack.")
    ] = "1h",
    policy_packs: options.PolicyPacks = None,
    permissions: options.Permissions = None,
) -> None:
    """Follow the cluster and the stack's files, and run Pulumi on whatever differs."""
    # Slow to import, and `--help` does not need them.
    from scrapeplan.components.runs import PulumiRunner
    from scrapeplan.features.watch import locks, looping, reconciling

    interval = (durations.milliseconds(whole_every) or 0) / 1000
    if not interval:
        raise InputError(f'--whole-every: "{whole_every}" is not a duration. Give one such as 1h.')
    root = stacks.read(stack).root
    own_runs = locks.OwnRuns(root, stack)
    runs = PulumiRunner(stack, root, own_runs, options.policy_packs(policy_packs))
    reconciler = reconciling.Reconciler(
        stack, runs, own_runs, long_running.say, lambda finding: options.say_findings([finding])
    )
    if permissions is not None:
        reconciler.session = permissions.session
    watcher = looping.Watcher(reconciler, long_running.say)
    gc.enable()  # The commands that end soon run without it.
    with ExitStack() as running:
        running.callback(reconciler.close)
        running.enter_context(progress.shown(False))
        running.enter_context(_on_signals(watcher.stop, runs.interrupt_after_grace))
        if listen is not None:
            from scrapeplan.features.watch.serving import serving

            options.say(f"Listening at {running.enter_context(serving(listen, reconciler.status))}")
        if once:
            watcher.once()
        else:
            watcher.forever(interval)


@contextmanager
def _on_signals(*actions: Callable[[], None]) -> Iterator[None]:
    """Calls the actions on SIGINT or SIGTERM during the block, and raises nothing.

    Raising from the handler would leave Pulumi running, with the stack locked.
    """

    def handle(*_: object) -> None:
        for action in actions:
            action()

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
