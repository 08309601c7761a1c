"""What counts as a credential, and how one is hidden. All redaction is built on this module.

A credential is the login in a URL, a request header, or the value of a URL parameter whose name
suggests one, such as `token`. In a Secret, every URL parameter is a credential.
"""

import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote_plus, unquote_plus

HIDDEN = "HIDDEN"
# The label `__param_NAME` sets the URL parameter NAME of a scrape.
PARAM_PREFIX = "__param_"

_CREDENTIAL_NAME = re.compile(r"auth|cred|key|pass|pwd|secret|sig|token", re.IGNORECASE)
# `user:password@`, with or without a scheme. In `//host/@name` the `@` belongs to the path.
_LOGIN = re.compile(r"(//)(?!\$|[^\s:@]*/@)\S+@|^(?!\$)[^\s/:]*:(?!//)\S+@")
# A field that holds nothing but a proxy's URL: all before the last `@` is the login.
_PROXY_LOGIN = re.compile(r"(?s)^(\w+://)?.*@")
# oci: and ssh: are left out, since their `@` precedes a digest or follows a user such as `git`.
_URL = re.compile(r"""\b(?!oci:|ssh:)[a-z][a-z0-9]{0,20}://[^\s"'`]+""")
_QUERY_PARAM = re.compile(r"([?&]([^=&\s]*)=)([^&]*)")
_MAX_NESTED_URLS = 50


class Redactor:
    """Puts `HIDDEN` in place of credentials, and records in `has_hidden` whether it found any.

    `is_secret` says that the text comes from a Secret, so that every URL parameter is hidden.
    """

    def __init__(self, is_secret: bool = False) -> None:
        self._is_secret = is_secret
        self.has_hidden = False

    def text(self, text: str) -> str:
        """Returns a URL, address or path with its login and credential parameters hidden."""
        # A URL inside a parameter is searched recursively, so the depth is bounded.
        if text.count("?") > _MAX_NESTED_URLS:
            return self._recorded(text, HIDDEN)
        redacted = _QUERY_PARAM.sub(self._query_param, _LOGIN.sub(_hidden_login, text))
        return self._recorded(text, redacted)

    def param(self, name: str, value: str) -> str:
        """Returns a URL parameter's value, hidden whole if the parameter is a credential."""
        if self._is_secret or _CREDENTIAL_NAME.search(name):
            return self._recorded(value, HIDDEN if value else "")
        return self.text(value)

    def label(self, name: str, value: str) -> str:
        """Returns a target label's value with its credentials hidden."""
        # Labels that start with `__` are on no series, so they are not public.
        is_private = name.startswith("__") and _CREDENTIAL_NAME.search(name)
        if name.startswith(PARAM_PREFIX) or is_private:
            return self.param(name.removeprefix(PARAM_PREFIX), value)
        return self.text(value)

    def _query_param(self, match: re.Match[str]) -> str:
        """Redacts one `name=value`. The value may be an encoded URL, as a prober's `target` is."""
        prefix, name, encoded = match.groups()
        value = unquote_plus(encoded)
        redacted = self.param(name, value)
        if redacted == value:
            return match[0]
        return prefix + (redacted if value == encoded else quote_plus(redacted))

    def _recorded(self, original: str, redacted: str) -> str:
        """Returns `redacted`, and sets `has_hidden` if it differs from the original."""
        self.has_hidden |= original != redacted
        return redacted


def in_prose(text: str) -> str:
    """Returns a sentence with the credentials hidden in the URLs that it mentions."""
    return _URL.sub(lambda url: Redactor().text(url[0]), text)


def hidden(value: Any, field: str = "") -> Any:
    """Returns the value of a monitor's field with its headers and proxy logins hidden."""
    if field == "headers" and isinstance(value, list):
        return [HIDDEN] * len(value)
    if isinstance(value, dict):
        return {name: hidden(inner, str(name)) for name, inner in value.items()}
    if isinstance(value, list):
        return [hidden(item, field) for item in value]
    if isinstance(value, str) and field.lower() in ("proxyurl", "proxy_url"):
        return _PROXY_LOGIN.sub(_hidden_login, value)
    return value


def replace_secrets(message: str, secrets: Iterable[str], placeholder: str) -> str:
    """Returns another program's message with `placeholder` wherever it quotes a known secret."""
    # The longest goes first, since one secret may contain another.
    for secret in sorted(secrets, key=len, reverse=True):
        message = message.replace(secret, placeholder)
    return message


def _hidden_login(match: re.Match[str]) -> str:
    return f"{match[1] or ''}{HIDDEN}@"
