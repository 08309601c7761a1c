"""The rules as a CrossGuard pack.

These are resource policies, which run before each step. A stack policy would speak only after
`up` had written everything.
"""

import json
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pulumi
from pulumi_policy import (
    EnforcementLevel,
    PolicyConfigSchema,
    PolicyPack,
    ReportViolation,
    ResourceValidationArgs,
    ResourceValidationPolicy,
)
from pulumi_policy.proxy import UnknownValueError
from pydantic import ValidationError
from pydantic.alias_generators import to_camel

from scrapeplan.components import diagnostics
from scrapeplan.inventory.resources import Json, Ref, Resource, dotted
from scrapeplan.parsing import validation
from scrapeplan.policy.config import AS_FOUND, Policies
from scrapeplan.policy.rules import RULES, Policy
from scrapeplan.reports.text import printable
from scrapeplan.sources.pulumi import stacks, urns

_SETTING = f"{stacks.PREFIX}policies"


def serve_policies() -> None:
    """Runs the pack. Call it from the `__main__.py` beside a PulumiPolicy.yaml."""
    if "PULUMI_STACK" not in os.environ:
        # A language host that is older than its CLI passes no configuration on.
        print(f"Pulumi named no stack to the pack, so it cannot see {_SETTING}.", file=sys.stderr)
    try:
        settings = stack_policies(pulumi.runtime.get_config_env())
    except ValidationError as error:
        sys.exit(f"{_SETTING}: {_describe_faults(error)}")
    PolicyPack("scrapeplan", [*pack_policies(settings)])


def stack_policies(config: Mapping[str, str]) -> Policies:
    """Returns the setting `policies` from Pulumi's config.

    If it is not set, policies are disabled for a scrapeplan stack and advisory for any other
    program.
    """
    given: Any = config.get(_SETTING)
    if not given:
        is_ours = f"{stacks.PREFIX}sources" in config
        return Policies(enforcement="disabled" if is_ours else "advisory")
    with suppress(ValueError):
        given = json.loads(given)
    return Policies.model_validate(given)


def pack_policies(settings: Policies) -> Iterator[ResourceValidationPolicy]:
    """Yields a CrossGuard policy for each rule, and an advisory policy for held objects."""
    schemas = Policies.model_json_schema()["properties"]
    # Pulumi would pass each default on as configuration, which would outrank the stack file.
    for schema in schemas.values():
        schema.pop("default", None)
    for name, rule in RULES.items():
        parameters = map(to_camel, ("exempt_namespaces", *rule.parameters))
        yield ResourceValidationPolicy(
            name,
            rule.description,
            partial(_validate, rule, settings),
            EnforcementLevel(settings.level(name)),
            PolicyConfigSchema({key: schemas[key] for key in parameters}),
        )
    # CrossGuard has one level for each policy, so the exception needs a policy of its own.
    yield ResourceValidationPolicy(
        "held",
        "A held or released object stays as the cluster has it, whatever rules it breaks.",
        partial(_validate_held, settings),
        EnforcementLevel.ADVISORY,
    )


def _validate(
    rule: Policy, settings: Policies, args: ResourceValidationArgs, report: ReportViolation
) -> None:
    """Reports a resource's violations of one rule, unless the resource is held or released."""
    if urns.kind_of(args.resource_type) not in rule.kinds or _is_held_or_released(args):
        return
    if overrides := args.get_config():
        try:
            settings = Policies.model_validate(settings.given() | _plain(overrides, []))
        except ValidationError as error:
            report(f"--policy-pack-config: {_describe_faults(error)}", None)
            return
    _report_violations([rule], settings, args, report)


def _validate_held(
    settings: Policies, args: ResourceValidationArgs, report: ReportViolation
) -> None:
    """Reports a held or released resource's violations of every enabled rule."""
    if urns.kind_of(args.resource_type) and _is_held_or_released(args):
        rules = [rule for name, rule in RULES.items() if settings.level(name) != "disabled"]
        _report_violations(rules, settings, args, report)


def _report_violations(
    rules: Sequence[Policy],
    settings: Policies,
    args: ResourceValidationArgs,
    report: ReportViolation,
) -> None:
    """Reports the violations among known values, then raises if a rule needs an unknown value.

    An unknown value must not excuse the rest of an object.
    """
    unknowns: list[UnknownValueError] = []
    resource = _resource(urns.kind_of(args.resource_type) or "", _plain(args.props, unknowns))
    unknown_paths = [tuple(unknown.props) for unknown in unknowns]
    rules = [rule for rule in rules if rule.covers(resource, settings)]
    for rule in rules:
        for path, message, fix in rule.judge(resource, settings):
            steps = tuple(map(str, path))
            if not any(
                unknown_path[: len(steps)] == steps[: len(unknown_path)]
                for unknown_path in unknown_paths
            ):
                report(diagnostics.escaped(printable(f"{dotted(path)}: {message}. {fix}")), None)
    read = {"spec", *(field for rule in rules for field in rule.reads)} if rules else set()
    for unknown in unknowns:
        if next(step for step in reversed(unknown.props) if not step.isdecimal()) in read:
            # The SDK turns this into a notice. `up` asks again, with the value.
            raise unknown


def _is_held_or_released(args: ResourceValidationArgs) -> bool:
    return AS_FOUND in args.opts.ignore_changes and urns.parse(args.urn).is_planned


def _resource(kind: str, body: Json) -> Resource:
    """Returns unvalidated Pulumi inputs as a Resource with labels, annotations and spec."""
    metadata, spec = (_mapping_or_empty(body, key) for key in ("metadata", "spec"))
    ref = Ref(kind, str(metadata.get("namespace") or ""), str(metadata.get("name") or ""))
    marks = {key: _mapping_or_empty(metadata, key) for key in ("labels", "annotations")}
    return Resource(ref, {"metadata": marks, "spec": spec})


def _mapping_or_empty(parent: Json, key: str) -> Json:
    value = parent.get(key)
    return value if isinstance(value, dict) else {}


def _plain(value: Any, unknowns: list[UnknownValueError]) -> Any:
    """The SDK's proxies as plain data, with None for each unknown value, and 80 for 80.0."""

    def at(key: str | int) -> Any:
        try:
            return _plain(value[key], unknowns)
        except UnknownValueError as unknown:
            unknowns.append(unknown)
            return None

    if isinstance(value, Mapping):
        return {key: at(key) for key in sorted(value)}
    if isinstance(value, Sequence) and not isinstance(value, str):
        return [at(i) for i in range(len(value))]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _describe_faults(error: ValidationError) -> str:
    faults = (f"{fault.message}. {fault.fix}" for fault in validation.faults(error))
    return diagnostics.escaped(" ".join(faults))
