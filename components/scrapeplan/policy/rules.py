"""What each policy rule forbids.

The CrossGuard pack passes in unvalidated objects, so a value of the wrong type counts as absent.
The API server refuses such an object anyway.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from scrapeplan.findings.records import Check
from scrapeplan.inventory import kinds, ownership
from scrapeplan.inventory.resources import FieldPath, Json, Resource, as_mapping
from scrapeplan.parsing import durations
from scrapeplan.policy.config import Policies, RuleName

FILE_CREDENTIALS = Check("policy/file-credentials", "warning")
HEADLESS_SERVICE = Check("policy/headless-service", "warning")
MIN_INTERVAL = Check("policy/min-interval", "warning")
REQUIRED_LABELS = Check("policy/required-labels", "warning")
SAME_NAMESPACE = Check("policy/same-namespace", "warning")
SAMPLE_LIMIT = Check("policy/sample-limit", "warning")
VERIFIED_TLS = Check("policy/verified-tls", "warning")

# Mappings whose keys are the user's own words, and not field names.
_FREE_FORM = ("endpointParams", "labels", "matchLabels", "params", "proxyConnectHeader")
_INTERVALS = tuple(sorted({kind.interval_field for kind in kinds.MONITOR_KINDS.values()}))
_CREDENTIAL_FILES = ("bearerTokenFile", "certFile", "credentialsFile", "keyFile")


class Violation(NamedTuple):
    path: FieldPath
    message: str
    fix: str


@dataclass(frozen=True, slots=True)
class Policy:
    """One policy: what it forbids, on which kinds, and the function that finds violations."""

    check: Check
    description: str
    judge: Callable[[Resource, Policies], Iterator[Violation]]
    # The fields that the verdict depends on, and the fields of `Policies` that tune the rule.
    reads: tuple[str, ...]
    parameters: tuple[str, ...] = ()
    kinds: tuple[str, ...] = kinds.MONITORS

    def covers(self, resource: Resource, policies: Policies) -> bool:
        """Returns whether the rule applies to the object's kind and namespace."""
        ref = resource.ref
        return ref.kind in self.kinds and ref.namespace not in policies.exempt_namespaces

    def violations(self, resource: Resource, policies: Policies) -> list[Violation]:
        """Returns the object's violations of this rule, or none if the rule does not apply."""
        return list(self.judge(resource, policies)) if self.covers(resource, policies) else []


def _min_interval_violations(monitor: Resource, policies: Policies) -> Iterator[Violation]:
    least = durations.milliseconds(policies.min_interval) or 0
    for path, fields in _mappings(monitor.spec):
        # A relabeling can set a target's interval, too.
        is_relabeling = fields.get("targetLabel") == "__scrape_interval__"
        for key in ("replacement",) if is_relabeling else _INTERVALS:
            interval = str(fields.get(key))
            if 0 < (durations.milliseconds(interval) or 0) < least:
                message = f"the interval {interval} is below the minimum of {policies.min_interval}"
                yield Violation((*path, key), message, f"Use {policies.min_interval} or more.")


def _sample_limit_violations(monitor: Resource, policies: Policies) -> Iterator[Violation]:
    limit, most, path = monitor.spec.get("sampleLimit"), policies.max_sample_limit, ("spec",)
    if not isinstance(limit, int) or limit <= 0:
        fix = "Set sampleLimit."
        if ownership.is_generated(monitor):
            fix = "Set sampleLimit in a Monitor spec, or in the stack's endpointDefaults."
        yield Violation((*path, "sampleLimit"), "there is no sample limit", fix)
    elif most and limit > most:
        message = f"the sample limit {limit} is above the maximum of {most}"
        yield Violation((*path, "sampleLimit"), message, f"Use {most} or less.")


def _verified_tls_violations(monitor: Resource, _: Policies) -> Iterator[Violation]:
    fix = "Remove it, and give tlsConfig the `ca` and `serverName` that fit the certificate."
    for path, fields in _mappings(monitor.spec):
        if fields.get("insecureSkipVerify") is True:
            message = "insecureSkipVerify turns certificate checks off"
            yield Violation((*path, "insecureSkipVerify"), message, fix)


def _file_credential_violations(monitor: Resource, _: Policies) -> Iterator[Violation]:
    for path, fields in _mappings(monitor.spec):
        for key in filter(fields.get, _CREDENTIAL_FILES):
            instead = {"certFile": "cert", "keyFile": "keySecret"}.get(key)
            yield Violation(
                (*path, key),
                f"{key} uses a credential from Prometheus's own file system",
                f"Use `{instead or 'authorization.credentials'}`, which refers to a Secret.",
            )


def _same_namespace_violations(monitor: Resource, _: Policies) -> Iterator[Violation]:
    own = monitor.ref.namespace
    fix = "Give each namespace a monitor of its own."
    for path, names in _namespace_selections(monitor):
        if names is None:
            yield Violation(path, "it looks for targets in every namespace", fix)
        # While the monitor's namespace is unknown, any single name may turn out to be its own.
        elif (others := sorted(names - {own})) and (own or len(others) > 1):
            yield Violation(path, f"it looks for targets in {', '.join(others)}", fix)


def _namespace_selections(monitor: Resource) -> Iterator[tuple[FieldPath, set[str] | None]]:
    """Yields each field that picks namespaces, with its names or with None for all."""
    for path, fields in _mappings(monitor.spec):
        if path[-1] == "namespaceSelector":
            if fields.get("any") is True:
                yield (*path, "any"), None
            else:
                yield (*path, "matchNames"), _strings_in_list(fields.get("matchNames"))
        elif path[-2:-1] == ("kubernetesSDConfigs",) and str(fields.get("role")).lower() != "node":
            chosen = as_mapping(fields.get("namespaces"))
            names = _strings_in_list(chosen.get("names"))
            yield (*path, "namespaces"), names if names or chosen.get("ownNamespace") else None


def _headless_service_violations(service: Resource, _: Policies) -> Iterator[Violation]:
    if ownership.owner_of(service) and service.spec.get("clusterIP") != "None":
        message = f"the Service has the label {ownership.OWNER_LABEL}, but is not headless"
        yield Violation(("spec", "clusterIP"), message, "Set clusterIP: None, or remove the label.")


def _required_label_violations(monitor: Resource, policies: Policies) -> Iterator[Violation]:
    is_generated = ownership.is_generated(monitor)
    fix = f"Add it to {'the setting monitorLabels' if is_generated else 'metadata.labels'}."
    for key in policies.required_labels:
        if not monitor.labels.get(key):
            yield Violation(("metadata", "labels", key), f"the monitor lacks the label {key}", fix)


def _mappings(value: Any, path: FieldPath = ("spec",)) -> Iterator[tuple[FieldPath, Json]]:
    """Yields every mapping in a spec, at any depth: OAuth2 and discovery have TLS settings too."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            yield from _mappings(item, (*path, i))
    elif isinstance(value, dict):
        yield path, value
        for key, inner in value.items():
            if isinstance(inner, dict | list) and key not in _FREE_FORM:
                yield from _mappings(inner, (*path, key))


def _strings_in_list(value: Any) -> set[str]:
    return {item for item in value if isinstance(item, str)} if isinstance(value, list) else set()


_CONNECTIONS = (*kinds.ENDPOINTS_FIELDS, "oauth2", "tlsConfig")

RULES: dict[RuleName, Policy] = {
    "file-credentials": Policy(
        FILE_CREDENTIALS,
        "Credentials come from Secrets, and not from Prometheus's file system.",
        _file_credential_violations,
        reads=(*_CONNECTIONS, *_CREDENTIAL_FILES),
    ),
    "headless-service": Policy(
        HEADLESS_SERVICE,
        "Generated Services are headless.",
        _headless_service_violations,
        reads=("clusterIP",),
        kinds=("Service",),
    ),
    "min-interval": Policy(
        MIN_INTERVAL,
        "No target is scraped more often than the platform allows.",
        _min_interval_violations,
        reads=(*kinds.ENDPOINTS_FIELDS, *_INTERVALS),
        parameters=("min_interval",),
    ),
    "required-labels": Policy(
        REQUIRED_LABELS,
        "Monitors carry the labels that the platform requires.",
        _required_label_violations,
        reads=("metadata", "labels"),
        parameters=("required_labels",),
    ),
    "same-namespace": Policy(
        SAME_NAMESPACE,
        "A monitor looks for targets in its own namespace only.",
        _same_namespace_violations,
        reads=("any", "kubernetesSDConfigs", "matchNames", "names", "namespaceSelector"),
    ),
    "sample-limit": Policy(
        SAMPLE_LIMIT,
        "Every monitor has a sample limit.",
        _sample_limit_violations,
        reads=("sampleLimit",),
        parameters=("max_sample_limit",),
    ),
    "verified-tls": Policy(
        VERIFIED_TLS,
        "Certificates are verified.",
        _verified_tls_violations,
        reads=(*_CONNECTIONS, "insecureSkipVerify"),
    ),
}
