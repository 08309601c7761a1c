"""A silence annotation that names no check, and so silences nothing."""

from collections.abc import Iterator

from scrapeplan.checks import silencing
from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.errors import suggestion
from scrapeplan.findings.records import Check, Finding
from scrapeplan.intents.annotated import SILENCE_KEY
from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Resource

UNKNOWN_CHECK = Check("annotation/unknown-check", "warning")


@checker(WholeInput)
def misspelt_check_ids(whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each id in a silence annotation that no check has."""
    for name, place in silencing.ids_in_annotations(context.inventory):
        if name not in whole.check_ids() and not _inherits_annotations(place.resource):
            message = f'{SILENCE_KEY}: "{name}" is not a check, so it silences nothing'
            fix = suggestion(name, whole.check_ids())
            yield UNKNOWN_CHECK.finding(place.resource.ref, message, fix, place.locate())


def _inherits_annotations(resource: Resource) -> bool:
    """Returns whether a workload controls the object, and so has handed its annotations down."""
    controller = workloads.controller(resource)
    return controller is not None and controller.is_workload
