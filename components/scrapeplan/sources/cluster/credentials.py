"""What a kubeconfig's user presents to the API server."""

import base64
import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import pairwise
from math import inf

import urllib3

from scrapeplan.errors import RemoteError
from scrapeplan.inventory.credentials import replace_secrets
from scrapeplan.inventory.resources import Json
from scrapeplan.sources.cluster import kubeconfig, oidc
from scrapeplan.sources.cluster.kubeconfig import Exec, KubeContext

# The kubelet replaces a pod's token file while the pod runs.
TOKEN_FILE_SECONDS = 60

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
_SECRET_NAME = re.compile("secret|token$|password|key$", re.IGNORECASE)
_JWT = re.compile(r"eyJ[\w-]+\.[\w-]+\.[\w-]*")
# Hiding anything shorter would garble the message, and so give the secret away.
_SHORTEST_SECRET = 4
_STDERR_LINES = 10


@dataclass(frozen=True, slots=True, repr=False)
class Credentials:
    # The value of the Authorization header.
    authorization: str = ""
    certificate: bytes = b""
    key: bytes = b""
    # In seconds since the epoch.
    expires: float = inf


def of(context: KubeContext) -> Credentials:
    """Returns the user's credentials, from a plugin or an OIDC issuer if need be."""
    user, file = context.user, context.user_file
    given = Credentials(
        certificate=kubeconfig.content(
            user.client_certificate_data, user.client_certificate, file, "client-certificate"
        ),
        key=kubeconfig.content(user.client_key_data, user.client_key, file, "client-key"),
    )
    if user.token_file and (not user.token or (file.parent / user.token_file).exists()):
        token = kubeconfig.content(b"", user.token_file, file, "tokenFile")
        bearer = _bearer(token.decode("utf-8-sig", "replace"), f"the tokenFile of {file}")
        return replace(given, authorization=bearer, expires=time.time() + TOKEN_FILE_SECONDS)
    if user.token:
        return replace(given, authorization=_bearer(user.token, str(file)))
    if user.username:
        return replace(given, authorization=basic(user.username, user.password))
    if user.auth_provider:
        id_token, expires = oidc.id_token(user.auth_provider, context)
        return replace(given, authorization=_bearer(id_token, str(file)), expires=expires)
    return _from_plugin(user.exec, context) if user.exec and not given.certificate else given


def basic(username: str, password: str) -> str:
    """Returns the Authorization header for basic authentication."""
    headers = urllib3.make_headers(basic_auth=f"{username}:{password}", basic_auth_encoding="utf-8")
    return headers["authorization"]


def redacted(text: str, secrets: Iterable[str]) -> str:
    """Returns another program's message without these secrets, and without any JSON web token."""
    long_enough = [secret for secret in secrets if len(secret) >= _SHORTEST_SECRET]
    return _JWT.sub("<hidden>", replace_secrets(text, long_enough, "<hidden>"))


def _bearer(token: str, source: str) -> str:
    """Returns the Authorization header for a token. `source` says in an error where it is from."""
    if not re.fullmatch("[ -~]+", token.strip()):
        raise RemoteError(
            f"The token from {source} is empty, or is not one line of ASCII. Write it again."
        )
    return f"Bearer {token.strip()}"


def _from_plugin(plugin: Exec, context: KubeContext) -> Credentials:
    """Gets credentials from an exec plugin, as client-go's `refreshCredsLocked` does."""
    printed = _run_plugin(plugin, context)
    try:
        answer = json.loads(printed)
        version, status = answer["apiVersion"], answer["status"]
        token, certificate, key, expiry = (
            str(status.get(name) or "")
            for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
        )
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else inf
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _failure(plugin, "it did not print an ExecCredential with a status") from None
    if version != plugin.api_version:
        raise _failure(plugin, f"it does not answer in {plugin.api_version}. Change `apiVersion`")
    if not token and not (certificate and key):
        raise _failure(plugin, "it gave neither a token nor a certificate with its key")
    bearer = token and _bearer(token, f"the credential plugin {plugin.command}")
    return Credentials(bearer, certificate.encode(), key.encode(), expires)


def _run_plugin(plugin: Exec, context: KubeContext) -> bytes:
    """Runs an exec credential plugin, and returns what it printed."""
    is_interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not is_interactive:
        raise _failure(plugin, "it has `interactiveMode: Always`, and there is no terminal")
    spec: Json = {"interactive": is_interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(context)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    env = os.environ | {variable.name: variable.value for variable in plugin.env}
    env["KUBERNETES_EXEC_INFO"] = json.dumps(request, default=str)
    command = plugin.command
    if os.sep in command:
        command = str(context.user_file.absolute().parent / command)
    try:
        done = subprocess.run(
            [command, *plugin.args],
            env=env,
            stdin=None if is_interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            # A person must see the plugin's prompts. A log gets its last words, redacted.
            stderr=None if sys.stderr.isatty() else subprocess.PIPE,
            check=False,
        )
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", "its arguments are not text")
        hint = " ".join(plugin.install_hint.split()) or "Install it, or correct `command`"
        raise _failure(plugin, f"it cannot be started: {reason}. {hint}") from None
    if done.returncode:
        stderr = redacted((done.stderr or b"").decode(errors="replace"), _secrets(plugin, env))
        lines = "".join(f"\n  {line}" for line in stderr.strip().splitlines()[-_STDERR_LINES:])
        raise RemoteError(f"{_failure(plugin, f'exit code {done.returncode}')}{lines}")
    return done.stdout


def _cluster_info(context: KubeContext) -> Json:
    """Returns `spec.cluster` of an ExecCredential, for a plugin with `provideClusterInfo`."""
    cluster = context.cluster
    authority = kubeconfig.content(
        cluster.certificate_authority_data,
        cluster.certificate_authority,
        context.cluster_file,
        "certificate-authority",
    )
    fields = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": base64.b64encode(authority).decode(),
        "proxy-url": cluster.proxy_url,
    }
    config = (entry.extension for entry in cluster.extensions if entry.name == _EXEC_EXTENSION)
    return {key: value for key, value in fields.items() if value} | {"config": next(config, None)}


def _secrets(plugin: Exec, env: dict[str, str]) -> list[str]:
    """Returns the values of the plugin's variables and flags that are named like secrets."""
    flags = [pair for pair in pairwise(plugin.args) if pair[0].startswith("-")]
    flags += [argument.partition("=")[::2] for argument in plugin.args]
    return [value for name, value in (*env.items(), *flags) if _SECRET_NAME.search(name)]


def _failure(plugin: Exec, reason: str) -> RemoteError:
    return RemoteError(
        f"The kubeconfig's credential plugin failed: {plugin.command}: {reason.rstrip('.')}."
    )
