"""The setting `prober`, as a job for `prometheus.io/probe` has it."""

from collections.abc import Iterable, Iterator

from pydantic import ValidationError

from scrapeplan.checks.relabeling.relabelings import describe_relabeling
from scrapeplan.intents.probing import Prober
from scrapeplan.inventory.credentials import HIDDEN
from scrapeplan.targets.plain_jobs import PlainJob
from scrapeplan.targets.prometheus.jobs import Job
from scrapeplan.targets.prometheus.relabel import RelabelRule


def prober_of(job: Job) -> Prober | None:
    """Returns the job's prober, or None if it does not name one that a Probe could."""
    urls = [rule.replacement for rule in job.rules if _sets_prober(rule)]
    modules = job.params.get("module", ())
    if not urls or HIDDEN in (*urls, *modules):
        return None
    given = {"url": urls[-1], "module": modules[0] if modules else None}
    if job.scheme != "http":
        given["scheme"] = job.scheme
    if job.path != "/probe":
        given["path"] = job.path
    try:
        return Prober.model_validate(given)
    except ValidationError:
        return None


def beyond_settings(job: Job, routing: Iterable[RelabelRule]) -> Iterator[str]:
    """Yields a clause for each thing that the job does to its URLs and `prober` cannot."""
    if prober_of(job) is None:
        yield "its prober or module cannot be read from the job, so set `prober` by hand"
    for rule in routing:
        is_target = (rule.source_labels, rule.target_label) == (("__address__",), "__param_target")
        copies_address = is_target and (rule.regex, rule.replacement) == ("(.*)", "$1")
        if not _sets_prober(rule) and not copies_address:
            rule_text = describe_relabeling(rule)
            yield f"the rule `{rule_text}` sets the URL; give its targets a spec with a `probe`"
    if others := sorted(job.params.keys() - {"module"}):
        yield f"no setting gives the prober the parameters {', '.join(others)}"


def hints(jobs: Iterable[PlainJob]) -> Iterator[str]:
    """Yields a note for each job that would be compared if the stack had a prober."""
    for plain in jobs:
        if plain.probes_services and (prober := prober_of(plain.job)):
            fields = ", ".join(f'{key}: "{value}"' for key, value in prober.given().items())
            yield f"To move {plain.job.name} too, set `prober: {{{fields}}}` in the stack."


def _sets_prober(rule: RelabelRule) -> bool:
    """Returns whether the rule sends every scrape to one fixed address, which is the prober's."""
    return (rule.action, rule.source_labels, rule.target_label) == ("replace", (), "__address__")
