"""Autoscalers, analyses and SLOs whose query can have no answer, judged as a rule's is."""

from collections.abc import Iterator

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.checks.rule import never_firing
from scrapeplan.findings.records import Finding
from scrapeplan.rules import readers
from scrapeplan.rules.dead_selectors import DeadSelectorJudge
from scrapeplan.rules.misspelt_jobs import Home
from scrapeplan.rules.promql import dashboard_queries


@checker(WholeInput)
def readers_without_data(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each reader of which every query has a dead selector that it needs."""
    inventory = context.inventory
    asking = [reader for reader in readers.in_inventory(inventory) if reader.is_fully_known]
    if not asking:
        return
    judge = DeadSelectorJudge(whole.rules, whole.settings.external_jobs, whole.live_series)
    for reader in asking:
        if not reader.queries:
            message = f"no rule of prometheus-adapter gives the metric of {reader.name}"
            fix = "Correct the metric's name, or add a rule for it."
            yield never_firing.NO_TARGET.finding(reader.object, message, fix, reader.location)
            continue
        home = Home.of(inventory.objects[reader.object])
        judgements = [
            judge.of_expression(dashboard_queries.parse(query), reader.servers, home)
            for query in reader.queries
        ]
        if all(judgement.result == "empty" for judgement in judgements):
            dead = judgements[0].reasons[0]
            message = f"asks for {never_firing.describe(dead)}, so {reader.name} gets no data"
            fix = never_firing.fix(dead, inventory)
            yield never_firing.check_for(dead).finding(reader.object, message, fix, reader.location)
