"""Hides the credentials of a plain scrape job as it is read, so that no report can show one."""

import re

from pydantic.alias_generators import to_camel

from scrapeplan.inventory.credentials import HIDDEN, Redactor
from scrapeplan.inventory.resources import Json, as_mapping
from scrapeplan.targets.prometheus.jobs import StaticGroup
from scrapeplan.targets.prometheus.relabel import RelabelRule

_ONLY_GROUP_REFERENCES = re.compile(r"(\$\w+|\$\{\w+\})*")
_PUBLIC_TLS_FIELDS = (
    "ca_file",
    "cert_file",
    "key_file",
    "server_name",
    "min_version",
    "max_version",
)


def redacted_group(group: StaticGroup, redactor: Redactor) -> StaticGroup:
    """Returns a static config with the credentials hidden in its addresses and labels."""
    labels = {name: redactor.label(name, value) for name, value in group.labels.items()}
    return StaticGroup(tuple(map(redactor.text, group.addresses)), labels)


def redacted_rule(rule: RelabelRule, redactor: Redactor) -> RelabelRule:
    """Returns a relabel rule with the credentials hidden in its replacement."""
    if _ONLY_GROUP_REFERENCES.fullmatch(rule.replacement):
        return rule
    return rule._replace(replacement=redactor.label(rule.target_label, rule.replacement))


def credentials_of(job: Json) -> Json:
    """Returns the job's credentials under a monitor's field names, with secret values redacted."""
    authorization, tls = as_mapping(job.get("authorization")), as_mapping(job.get("tls_config"))
    is_bearer = str(authorization.get("type") or "Bearer").lower() == "bearer"
    token_file = job.get("bearer_token_file") or (
        is_bearer and authorization.get("credentials_file")
    )
    credentials: Json = {to_camel(key): HIDDEN for key in ("basic_auth", "oauth2") if job.get(key)}
    if token_file:
        credentials["bearerTokenFile"] = str(token_file)
    elif authorization or job.get("bearer_token"):
        credentials["authorization"] = HIDDEN
    tls_config: Json = {
        to_camel(key): str(value) if key in _PUBLIC_TLS_FIELDS else HIDDEN
        for key, value in tls.items()
        if value
    }
    if tls.get("insecure_skip_verify"):
        tls_config["insecureSkipVerify"] = True
    return credentials | ({"tlsConfig": tls_config} if tls_config else {})
