"""Takes the credentials out of a plain job as it is read, so that nothing later can show one."""

import re
from typing import Any
from urllib.parse import quote_plus, unquote_plus

from pydantic.alias_generators import to_camel

from scrapeplan.inventory.resources import Json
from scrapeplan.targets.plain_jobs import HIDDEN
from scrapeplan.targets.prometheus.jobs import StaticGroup
from scrapeplan.targets.prometheus.relabel import Rule

_PARAM = "__param_"
_MOST_NESTED = 50
_TELLING_NAME = re.compile(r"auth|cred|key|pass|pwd|secret|sig|token", re.IGNORECASE)
# In `//host/@name` the sign belongs to the path.
_USER = re.compile(r"(//)(?!\$|[^\s:@]*/@)\S+@|^(?!\$)[^\s/:]*:(?!//)\S+@")
# In a chart's or a repository's address, `@` follows a user's name or precedes a digest.
_URL = re.compile(r"""\b(?!oci:|ssh:)[a-z][a-z0-9]{0,20}://[^\s"'`]+""")
_QUERY_VALUE = re.compile(r"([?&]([^=&\s]*)=)([^&]*)")
_ONLY_GROUPS = re.compile(r"(\$\w+|\$\{\w+\})*")
_TLS_NAMES = ("ca_file", "cert_file", "key_file", "server_name", "min_version", "max_version")


def in_prose(text: str) -> str:
    """Returns a sentence with the credentials redacted from the URLs in it."""
    return _URL.sub(lambda url: Redactor(is_secret=False).text(url[0]), text)


class Redactor:
    """In a Secret every URL parameter is hidden. Elsewhere, those named like a credential are."""

    def __init__(self, is_secret: bool) -> None:
        self._is_secret = is_secret
        self.has_hidden = False

    def param(self, name: str, value: str) -> str:
        if self._is_secret or _TELLING_NAME.search(name):
            return self._noted(value, HIDDEN if value else "")
        return self.text(value)

    def text(self, text: str) -> str:
        """Returns the text with the credentials redacted from any URL in it."""
        # A URL in a parameter is searched in turn, which must come to an end.
        if text.count("?") > _MOST_NESTED:
            return self._noted(text, HIDDEN)
        hidden = _USER.sub(lambda match: f"{match[1] or ''}{HIDDEN}@", text)
        hidden = _QUERY_VALUE.sub(lambda match: match[1] + self._quoted(match[2], match[3]), hidden)
        return self._noted(text, hidden)

    def group(self, group: StaticGroup) -> StaticGroup:
        labels = {name: self.label(name, value) for name, value in group.labels.items()}
        return StaticGroup(tuple(map(self.text, group.addresses)), labels)

    def rule(self, rule: Rule) -> Rule:
        if _ONLY_GROUPS.fullmatch(rule.replacement):
            return rule
        return rule._replace(replacement=self.label(rule.target_label, rule.replacement))

    def label(self, name: str, value: str) -> str:
        # Labels that start with `__` are on no series, so they are not public.
        is_param = name.startswith(_PARAM) or (name[:2] == "__" and _TELLING_NAME.search(name))
        return self.param(name.removeprefix(_PARAM), value) if is_param else self.text(value)

    def _quoted(self, name: str, value: str) -> str:
        """A prober's `target` is a URL of its own, and is percent-encoded."""
        plain = unquote_plus(value)
        hidden = self.param(name, plain)
        return value if hidden == plain else hidden if plain == value else quote_plus(hidden)

    def _noted(self, before: str, after: str) -> str:
        self.has_hidden |= before != after
        return after


def credentials_of(job: Json) -> Json:
    """Returns the job's credentials under a monitor's field names, with secret values redacted."""
    authorization, tls = _mapping(job.get("authorization")), _mapping(job.get("tls_config"))
    is_bearer = str(authorization.get("type") or "Bearer").lower() == "bearer"
    token_file = job.get("bearer_token_file") or (
        is_bearer and authorization.get("credentials_file")
    )
    found: Json = {to_camel(key): HIDDEN for key in ("basic_auth", "oauth2") if job.get(key)}
    if token_file:
        found["bearerTokenFile"] = str(token_file)
    elif authorization or job.get("bearer_token"):
        found["authorization"] = HIDDEN
    shown: Json = {
        to_camel(key): str(value) if key in _TLS_NAMES else HIDDEN
        for key, value in tls.items()
        if value
    }
    if tls.get("insecure_skip_verify"):
        shown["insecureSkipVerify"] = True
    return found | ({"tlsConfig": shown} if shown else {})


def _mapping(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
