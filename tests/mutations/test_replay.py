"""The verdict of `diff` on each recorded edit, against what the real programs did."""

from collections import Counter
from functools import cache

import pytest

from scrapeplan.errors import InputError
from scrapeplan.features.diff import comparison
from scrapeplan.sources.revisions import Revision, Revisions
from tests import builders
from tests.mutations import bases, edits, recording
from tests.mutations.recording import KEPT, LOST

# The verdicts that say that every target stays.
GREEN = ("blind", "changes", "no changes")
RECORDS = recording.load()
JUDGED = [each for each in RECORDS if each.outcome in (LOST, KEPT)]
BASES = [bases.SHOP, pytest.param(bases.KUBE_PROMETHEUS, marks=builders.needs_corpus)]


@cache
def healthy(base):
    return Revision(bases.inputs(base, bases.objects(base)))


def said(edit):
    """Returns "lost" if the report names a lost target, and otherwise its verdict."""
    try:
        head = Revision(bases.inputs(edit.base, edits.applied(edit)))
        report = comparison.compare(Revisions(head, healthy(edit.base)))
    except InputError:
        return "blocked"
    return "lost" if report.targets("lost") else report.verdict


def test_the_recording_is_whole():
    assert len({str(each.edit) for each in RECORDS}) == 2 * recording.EDITS_OF_A_BASE
    assert len(JUDGED) >= 300
    assert {each.outcome for each in RECORDS} <= {LOST, KEPT, *recording.UNJUDGED}


@pytest.mark.parametrize("base", BASES)
def test_the_base_is_healthy(base):
    report = comparison.compare(Revisions(healthy(base), healthy(base)))

    assert report.verdict == "no changes"
    assert [each for each in report.older_findings if each.severity == "error"] == []


def test_no_loss_is_green_no_other_edit_is_a_loss_and_few_are_unknown():
    """One test, so that no second worker repeats the replay. `-s` shows the counts."""
    rows = [
        (str(each.edit), each.outcome, said(each.edit))
        for each in JUDGED
        if each.edit.base in bases.available()
    ]
    print(f"\nrecorded: {dict(Counter(each.outcome for each in RECORDS))}")
    for (outcome, verdict), count in sorted(Counter(row[1:] for row in rows).items()):
        print(f"{outcome}, and diff says {verdict}: {count}")

    assert [edit for edit, outcome, verdict in rows if outcome == LOST and verdict in GREEN] == []
    assert [edit for edit, outcome, verdict in rows if (outcome, verdict) == (KEPT, "lost")] == []
    unknown = [edit for edit, _, verdict in rows if verdict == "incomplete"]
    assert len(unknown) <= 0.05 * len(rows), unknown
