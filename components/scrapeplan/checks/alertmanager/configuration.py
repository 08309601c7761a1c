"""An Alertmanager whose configuration is refused, and AlertmanagerConfigs that are skipped."""

from collections.abc import Iterator

from scrapeplan.checks.interface import CheckContext, WholeInput, checker
from scrapeplan.findings.records import Check, Finding
from scrapeplan.inventory import kinds
from scrapeplan.rules.alertmanager import merging

CONFIG_REFUSED = Check("alertmanager/config-refused", "error")
CONFIG_SKIPPED = Check("alertmanager/config-skipped", "error")


@checker(WholeInput)
def unloaded_configurations(_whole: WholeInput, context: CheckContext) -> Iterator[Finding]:
    """Yields a finding for each configuration that does not reach an Alertmanager that wants it."""
    for resource in context.inventory.of_kind(*kinds.ALERTING):
        if refused := resource.spec.get("refused"):
            message = f"the API server refuses it: {refused['reason']}"
            location = resource.locate(*refused["path"])
            yield CONFIG_REFUSED.finding(resource.ref, message, "Correct it.", location)
    for alertmanager in context.inventory.of_kind("Alertmanager"):
        configuration = merging.configuration_of(alertmanager, context.inventory)
        if configuration.refusal:
            place, reason, fix = configuration.refusal
            message = f"the whole configuration of {alertmanager.ref} is refused: {reason}"
            fix += " Until then no change to any route reaches it, and a new pod may not start."
            yield CONFIG_REFUSED.finding(place.object, message, fix, place.locate())
        for place, reason, fix in configuration.skipped:
            message = f"the operator skips it for {alertmanager.ref}: {reason}"
            yield CONFIG_SKIPPED.finding(place.object, message, fix, place.locate())
