"""Counts series on running Prometheus servers, with instant queries that are few and bounded."""

from collections.abc import Iterator, Sequence

from scrapeplan.errors import RemoteError
from scrapeplan.rules.promql.selectors import NAME, SeriesSelector, label_text
from scrapeplan.rules.series.observed import CountQuery, Series, SeriesGroup
from scrapeplan.sources import progress
from scrapeplan.sources.prometheus.client import Prometheus

# A batch is sent as one query, whose URL must be short enough for a proxy.
MOST_IN_BATCH, MOST_CHARACTERS = 25, 3000
MOST_BATCHES = 400
MOST_ROWS = 100_000
TIMEOUT = "30s"

# The label that says which question of a batch a result answers.
_NUMBER = "scrapeplan_question"
_NOTHING = CountQuery(SeriesSelector(_NUMBER), frozenset({NAME}))


def count(servers: Sequence[Prometheus], questions: Sequence[CountQuery]) -> Series:
    """Returns the groups of series for each selector. Raises RemoteError if any is missing.

    Servers are shards or replicas, so a group that several have counts once.
    """
    # Even with nothing to ask, a wrong URL or token should show.
    batches = list(_batches(questions or [_NOTHING]))
    if len(batches) > MOST_BATCHES:
        raise RemoteError(f"It would take more than {MOST_BATCHES} queries to count the series.")
    groups_by_selector: dict[SeriesSelector, dict[frozenset[tuple[str, str]], SeriesGroup]] = {
        question.selector: {} for batch in batches for question in batch
    }
    with progress.step("Counting series"):
        for server in servers:
            for batch in batches:
                for selector, group in _answers(server, batch):
                    groups_by_selector[selector].setdefault(frozenset(group.labels.items()), group)
    return {selector: tuple(groups.values()) for selector, groups in groups_by_selector.items()}


def _batches(questions: Sequence[CountQuery]) -> Iterator[list[CountQuery]]:
    """Yields the questions in batches that fit into one query each."""
    batch: list[CountQuery] = []
    size = 0
    for question in questions:
        length = len(_query(0, question))
        if batch and (len(batch) == MOST_IN_BATCH or size + length > MOST_CHARACTERS):
            yield batch
            batch, size = [], 0
        batch.append(question)
        size += length
    if batch:
        yield batch


def _answers(
    server: Prometheus, batch: Sequence[CountQuery]
) -> Iterator[tuple[SeriesSelector, SeriesGroup]]:
    """Runs a batch and yields its results. A batch with too many is run again one by one."""
    query = " or ".join(_query(number, question) for number, question in enumerate(batch))
    rows = server.query(query, MOST_ROWS + 1, TIMEOUT)
    if len(rows) > MOST_ROWS and len(batch) > 1:
        for single in batch:
            yield from _answers(server, [single])
        return
    if len(rows) > MOST_ROWS:
        raise RemoteError(f"{batch[0].selector} has more than {MOST_ROWS:,} groups of series.")
    numbered = {str(number): question for number, question in enumerate(batch)}
    for labels, value in rows:
        question = numbered.get(labels.get(_NUMBER, ""))
        if question is None:
            raise RemoteError(f"{server.url} did not answer as Prometheus does. Check the URL.")
        yield (
            question.selector,
            SeriesGroup({name: labels.get(name, "") for name in question.by}, value),
        )


def _query(number: int, question: CountQuery) -> str:
    """Returns the PromQL that counts a question's series and labels the results with `number`."""
    labels = ",".join(map(label_text, sorted(question.by)))
    return f'label_replace(count by({labels})({question.selector}),"{_NUMBER}","{number}","","")'
