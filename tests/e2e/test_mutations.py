"""A seeded sample of the recorded edits, made again in a real cluster."""

import random

import sandbox
from tests.mutations import bases, recording

# For each base. Every copy takes one edit in a round, and a round is mostly waiting.
SAMPLE = {recording.LOST: 5, recording.KEPT: 3, "refused": 1}
COPIES_OF_A_BASE = 4


def test_the_real_programs_still_do_what_was_recorded():
    chance, records = random.Random(recording.SEED), recording.load()
    sample = [
        record
        for base in bases.available()
        for outcome, count in SAMPLE.items()
        for record in chance.sample(
            [each for each in records if (each.edit.base, each.outcome) == (base, outcome)], count
        )
    ]

    with sandbox.start(prometheus=True) as box:
        again = recording.record(box, [each.edit for each in sample], COPIES_OF_A_BASE)

    assert again == sample
