"""Counts series on running Prometheus servers, with instant queries that are few and bounded."""

from collections.abc import Iterator, Sequence

from scrapeplan.errors import RemoteError
from scrapeplan.rules.selectors import NAME, Selector, label_text
from scrapeplan.rules.series import Group, Question, Series
from scrapeplan.sources import progress
from scrapeplan.sources.prometheus.client import Prometheus

# A batch is one query, of which the URL must pass a proxy.
MOST_IN_BATCH, MOST_CHARACTERS = 25, 3000
MOST_BATCHES = 400
MOST_ROWS = 100_000
TIMEOUT = "30s"

# Tells the answers in one batch apart.
_NUMBER = "scrapeplan_question"
_NOTHING = Question(Selector(_NUMBER), frozenset({NAME}))


def count(servers: Sequence[Prometheus], questions: Sequence[Question]) -> Series:
    """Returns the groups of series for each selector. Raises RemoteError rather than give a part.

    Servers are shards or replicas, so a group that several have counts once.
    """
    # Even with nothing to ask, a wrong URL or token should show.
    batches = list(_batches(questions or [_NOTHING]))
    if len(batches) > MOST_BATCHES:
        raise RemoteError(f"It would take more than {MOST_BATCHES} queries to count the series.")
    found: dict[Selector, dict[frozenset[tuple[str, str]], Group]] = {
        e.selector: {} for batch in batches for e in batch
    }
    with progress.step("Counting series"):
        for server in servers:
            for batch in batches:
                for selector, group in _answers(server, batch):
                    found[selector].setdefault(frozenset(group.labels.items()), group)
    return {selector: tuple(groups.values()) for selector, groups in found.items()}


def _batches(questions: Sequence[Question]) -> Iterator[list[Question]]:
    batch: list[Question] = []
    size = 0
    for each in questions:
        length = len(_query(0, each))
        if batch and (len(batch) == MOST_IN_BATCH or size + length > MOST_CHARACTERS):
            yield batch
            batch, size = [], 0
        batch.append(each)
        size += length
    if batch:
        yield batch


def _answers(server: Prometheus, batch: Sequence[Question]) -> Iterator[tuple[Selector, Group]]:
    query = " or ".join(_query(number, each) for number, each in enumerate(batch))
    rows = server.query(query, MOST_ROWS + 1, TIMEOUT)
    if len(rows) > MOST_ROWS and len(batch) > 1:
        for each in batch:
            yield from _answers(server, [each])
        return
    if len(rows) > MOST_ROWS:
        raise RemoteError(f"{batch[0].selector} has more than {MOST_ROWS:,} groups of series.")
    numbered = {str(number): each for number, each in enumerate(batch)}
    for labels, value in rows:
        if (question := numbered.get(labels.get(_NUMBER, ""))) is None:
            raise RemoteError(f"{server.url} did not answer as Prometheus does. Check the URL.")
        yield question.selector, Group({name: labels.get(name, "") for name in question.by}, value)


def _query(number: int, question: Question) -> str:
    labels = ",".join(map(label_text, sorted(question.by)))
    return f'label_replace(count by({labels})({question.selector}),"{_NUMBER}","{number}","","")'
