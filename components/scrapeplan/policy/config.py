"""The settings `policies` and `annotationPrivileges`."""

from typing import Annotated, Literal

from pydantic import Field

from scrapeplan.intents.values import (
    DNS_LABEL,
    Count,
    Duration,
    LabelKey,
    Namespace,
    any_case,
    matching_pattern,
)
from scrapeplan.parsing.validation import Model, Text

# The enforcement levels, as CrossGuard names them.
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

ALL_NAMESPACES = "*"
_Namespaces = tuple[
    Annotated[
        Text,
        matching_pattern(
            rf"\*|{DNS_LABEL}", "a namespace name", 'Name a namespace, or "*" for all.'
        ),
    ],
    ...,
]


class Policies(Model):
    enforcement: _Level = "advisory"
    # The enforcement of single rules, which overrides `enforcement`.
    rules: dict[Annotated[RuleName, any_case(RuleName)], _Level] = Field(default_factory=dict)
    exempt_namespaces: tuple[Namespace, ...] = ()
    min_interval: Duration = "10s"
    max_sample_limit: Annotated[Count, Field(gt=0)] | None = None
    required_labels: tuple[LabelKey, ...] = ()

    def level(self, rule: RuleName) -> Enforcement:
        """Returns the rule's enforcement: its own if it has one, or else the general one."""
        return self.rules.get(rule, self.enforcement)


class AnnotationPrivileges(Model):
    """For each way of reaching past a subject's own pods, the namespaces whose annotations may."""

    namespace_label: _Namespaces = ()
    other_hosts: _Namespaces = ()
    prometheus_files: _Namespaces = ()
    secrets: _Namespaces = ()
