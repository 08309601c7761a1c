"""A watcher's guard adds up the losses of its runs."""

from dataclasses import replace

from scrapeplan.pipeline import planning
from tests.builders import rows
from tests.pipeline.stacks import apps, inputs_of, up

GUARD = {"maxCount": 2, "maxPercent": 20}


def stops(*runs, layout, accept=None):
    """Why each run stops. A run is its minute, or None for CI, and how many of ten apps stay."""
    settings = {"layout": layout, "deletionGuard": GUARD | {"accept": accept}}
    losses, running, found = {}, 10, []
    for minute, count in runs:
        cluster, state = up(apps(running), **settings)
        inputs = inputs_of(apps(count), cluster, **settings)
        at = None if minute is None else 60.0 * minute
        plan = planning.make_plan(replace(inputs, watched_at=at), replace(state, losses=losses))
        found.append(plan.stop)
        if not plan.stop:
            losses, running = plan.losses, count
    return found


@rows("layout", own=("per-subject"), shared=("shared"))
@rows(
    "runs, expected",
    small_runs_add_up=([(0, 9), (1, 8), (2, 7)], [False, False, True]),
    the_window_passes=([(0, 9), (30, 8), (61, 7), (62, 6)], [False, False, False, True]),
    a_flapping_request_counts_once=([(0, 9), (1, 10), (2, 9), (3, 10), (4, 9)], [False] * 5),
    what_came_back_is_not_lost=([(0, 8), (1, 10), (2, 9)], [False] * 3),
    ci_is_judged_alone_and_keeps_the_record=([(0, 8), (None, 7), (2, 6)], [False, False, True]),
    a_run_that_loses_nothing_goes_on=([(0, 8), (1, 7), (2, 8)], [False, True, False]),
)
def test_the_window(runs, expected, layout):
    assert [bool(each) for each in stops(*runs, layout=layout)] == expected


def test_accepting_a_loss_starts_the_window_anew():
    stop = stops((0, 8), (1, 7), layout="per-subject")[-1]
    assert "would lose 1 of 10 monitors, after 2 that were lost in the last 1h." in stop
    accepted = stops((0, 8), (1, 7), (2, 6), layout="per-subject", accept=stop.split()[-1])
    assert accepted == [None, None, None]
