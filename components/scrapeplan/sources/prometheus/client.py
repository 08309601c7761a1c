"""A running Prometheus's HTTP API. No message repeats a credential, or what a server sent back."""

import base64
import os
import re
import ssl
from pathlib import Path
from typing import Any, NamedTuple

import urllib3
import yaml

from scrapeplan.errors import InputError, RemoteError
from scrapeplan.inventory.resources import Labels

TOKEN_VARIABLE = "SCRAPEPLAN_PROMETHEUS_TOKEN"
PASSWORD_VARIABLE = "SCRAPEPLAN_PROMETHEUS_PASSWORD"

_TIMEOUT = urllib3.Timeout(connect=10, read=120)
_HOW_TO_SIGN_IN = (
    f"Give --token-file or {TOKEN_VARIABLE}, or --username with --password-file or "
    f"{PASSWORD_VARIABLE}."
)


class ActiveTarget(NamedTuple):
    """An entry of `activeTargets` in Prometheus's /api/v1/targets."""

    pool: str
    url: str
    labels: Labels
    health: str
    last_error: str


class Identity(NamedTuple):
    """The external labels and the shard number in a running Prometheus's configuration."""

    external_labels: Labels
    shard: int | None


def authorization(
    token_file: Path | None, username: str | None, password_file: Path | None
) -> str | None:
    """Returns the Authorization header for Prometheus, if any. Flags win over the environment."""
    if token_file and (username or password_file):
        raise InputError("Give either --token-file or --username, not both.")
    if password_file and not username:
        raise InputError("--password-file needs --username.")
    if username:
        password = _read_secret(password_file, PASSWORD_VARIABLE)
        if not password:
            raise InputError(f"--username needs --password-file or {PASSWORD_VARIABLE}.")
        return f"Basic {base64.b64encode(os.fsencode(username) + b':' + password).decode()}"
    token = _read_secret(token_file, TOKEN_VARIABLE).strip()
    if token and not re.fullmatch(rb"[!-~]+", token):
        raise InputError(f"{token_file or TOKEN_VARIABLE} must hold the token alone, on one line.")
    return f"Bearer {token.decode()}" if token else None


class Prometheus:
    """A client for one Prometheus server. Its methods raise RemoteError on any failure."""

    def __init__(self, url: str, authorization: str | None, ca_file: Path | None) -> None:
        self.url = _validated_url(url)
        self._headers = urllib3.make_headers(accept_encoding=True)
        self._headers |= {"Authorization": authorization} if authorization else {}
        try:
            context = ssl.create_default_context(cafile=ca_file)
        except OSError as error:
            problem = (
                "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
            )
            raise InputError(f"--ca-file {ca_file}: {problem}. Give a PEM file.") from error
        # As for a cluster: from Python 3.13 the strict checks refuse private authorities that Go
        # accepts, and Go trusts every certificate that it is given, and not only a root.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        # Without retries there are no redirects, so the credential goes to this URL alone.
        self._pool = urllib3.PoolManager(ssl_context=context, retries=False, timeout=_TIMEOUT)

    def targets(self) -> list[ActiveTarget]:
        """Returns the server's active targets."""
        data = self._get("targets?state=active")
        try:
            return [
                ActiveTarget(
                    str(target["scrapePool"]),
                    str(target["scrapeUrl"]),
                    {name: str(value) for name, value in sorted(target["labels"].items())},
                    str(target["health"]),
                    str(target.get("lastError") or ""),
                )
                for target in data["activeTargets"] or ()
            ]
        except (KeyError, TypeError, AttributeError) as error:
            raise self._not_prometheus() from error

    def query(self, promql: str, limit: int, timeout: str) -> list[tuple[Labels, int]]:
        """Returns the labels and the whole number of each result of an instant query."""
        fields = {"query": promql, "limit": str(limit), "timeout": timeout}
        data = self._get("query", fields)
        try:
            return [
                ({k: str(v) for k, v in sample["metric"].items()}, int(float(sample["value"][1])))
                for sample in data["result"]
            ]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            raise self._not_prometheus() from error

    def identity(self) -> Identity:
        """Returns the external labels and the shard number from the server's configuration."""
        data = self._get("status/config")
        try:
            config = yaml.load(data["yaml"], getattr(yaml, "CSafeLoader", yaml.SafeLoader))
            labels = config.get("global", {}).get("external_labels", {})
            # The operator ends each job with a rule that keeps the hashes of this shard.
            shards = (
                int(number[0])
                for job in config.get("scrape_configs", ())
                for rule in job.get("relabel_configs", ())
                if rule.get("action") == "keep" and "__tmp_hash" in rule.get("source_labels", ())
                if (number := re.match("[0-9]+", str(rule.get("regex"))))
            )
            return Identity(dict(labels), next(shards, None))
        except (KeyError, TypeError, ValueError, AttributeError, yaml.YAMLError) as error:
            raise self._not_prometheus() from error

    def _get(self, path: str, fields: Labels | None = None) -> Any:
        """Returns the `data` of an answer from /api/v1. `fields` is given only for queries."""
        url = f"{self.url}/api/v1/{path}"
        try:
            response = self._pool.request(
                "GET", url, fields=fields, headers=self._headers, redirect=False
            )
        except urllib3.exceptions.SSLError as error:
            fix = "Check the scheme, or give its authority's certificate with --ca-file."
            raise RemoteError(f"TLS with {self.url} failed: {error}. {fix}") from error
        except urllib3.exceptions.HTTPError as error:
            cause = error.__cause__
            why = cause.strerror if isinstance(cause, OSError) else None
            message = f"Prometheus at {self.url} cannot be reached: {why or 'it gave no answer'}."
            raise RemoteError(f"{message} Check the URL, and any port-forward.") from error
        if response.status in (401, 403):
            raise RemoteError(f"{url} refused the request ({response.status}). {_HOW_TO_SIGN_IN}")
        if fields and response.status in (400, 422, 503):
            fix = "It may be overloaded, or limit what one query may read."
            raise RemoteError(f"{url} did not run a query ({response.status}). {fix}")
        if response.status != 200:
            fix = "Give the address of Prometheus itself, with its path prefix if it has one."
            raise RemoteError(f"{url} answered with status {response.status}. {fix}")
        try:
            answer = response.json()
            data, warnings = answer["data"], answer.get("warnings")
        except (ValueError, KeyError, TypeError) as error:
            raise self._not_prometheus() from error
        # Thanos warns where one of its stores is down. Prometheus warns of `limit` too.
        if fields and warnings and "truncated" not in str(warnings):
            raise RemoteError(f"{url} gave only a part of the answer. Try again later.")
        return data

    def _not_prometheus(self) -> RemoteError:
        return RemoteError(f"{self.url} did not answer as Prometheus does. Check the URL.")


def _validated_url(url: str) -> str:
    if "@" in url:
        raise InputError(f"--prometheus: leave credentials out of the URL. {_HOW_TO_SIGN_IN}")
    try:
        parts = urllib3.util.parse_url(url)
    except urllib3.exceptions.LocationParseError:
        parts = urllib3.util.Url()
    if parts.scheme not in ("http", "https") or not parts.host or "?" in url or "#" in url:
        raise InputError("--prometheus needs a URL with no query, such as http://localhost:9090.")
    return url.rstrip("/")


def _read_secret(file: Path | None, variable: str) -> bytes:
    """Returns a token or password from the file or, with no file, the environment variable."""
    if file is None:
        return os.fsencode(os.environ.get(variable, ""))
    try:
        content = file.read_bytes().rstrip(b"\r\n")
    except OSError as error:
        # The name is left out: someone may have given the secret itself in its place.
        what = "--token-file" if variable == TOKEN_VARIABLE else "--password-file"
        raise InputError(f"{what}: {error.strerror}. Give the path of a file.") from error
    if not content:
        raise InputError(f"{file} is empty. Put the secret in it.")
    return content
