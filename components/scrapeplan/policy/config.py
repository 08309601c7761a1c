"""The setting `policies`."""

from typing import Annotated, Literal

from pydantic import Field

from scrapeplan.intents.values import Count, Duration, LabelKey, Namespace, any_case
from scrapeplan.parsing.validation import Model

# CrossGuard's own words.
Enforcement = Literal["advisory", "mandatory", "disabled"]
RuleName = Literal[
    "file-credentials",
    "headless-service",
    "min-interval",
    "required-labels",
    "same-namespace",
    "sample-limit",
    "verified-tls",
]

# In `ignore_changes`, this tells the pack that an object is held or released. No object has such
# a field, so Pulumi sees no change and the cluster gets no write.
AS_FOUND = "scrapeplanAsFound"

_Level = Annotated[Enforcement, any_case(Enforcement)]


class Policies(Model):
    enforcement: _Level = "advisory"
    # An enforcement for some rules, in place of the one above.
    rules: dict[Annotated[RuleName, any_case(RuleName)], _Level] = Field(default_factory=dict)
    exempt_namespaces: tuple[Namespace, ...] = ()
    min_interval: Duration = "10s"
    max_sample_limit: Annotated[Count, Field(gt=0)] | None = None
    required_labels: tuple[LabelKey, ...] = ()

    def level(self, rule: RuleName) -> Enforcement:
        return self.rules.get(rule, self.enforcement)
