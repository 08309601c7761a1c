"""The legacy `oidc` auth provider, as client-go's `plugin/pkg/client/auth/oidc`."""

import base64
import json
import os
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote_plus, urlencode

import urllib3
import yaml

from scrapeplan.errors import RemoteError
from scrapeplan.inventory.resources import Json
from scrapeplan.sources.cluster import kubeconfig, transport
from scrapeplan.sources.cluster.kubeconfig import AuthProvider, KubeContext

# A token that ends sooner than this many seconds from now counts as expired.
_MARGIN = 10
_TIMEOUT = 30.0
_LOG_IN = "Log in again."


def id_token(provider: AuthProvider, context: KubeContext) -> tuple[str, float]:
    """Returns a valid ID token and when to renew it. A renewed one is saved, as kubectl does."""
    file = context.user_file
    if provider.name != "oidc":
        raise RemoteError(
            f'The kubeconfig {file} uses the auth provider "{provider.name}", which kubectl no '
            "longer has. Use its credential plugin, such as gke-gcloud-auth-plugin or kubelogin."
        )
    config = {key: str(value) for key, value in provider.config.items() if value}
    token = config.get("id-token", "")
    if _expiry(token) <= time.time():
        if not {"refresh-token", "idp-issuer-url", "client-id"} <= config.keys():
            raise RemoteError(
                f"The kubeconfig {file} has no valid `id-token`, and renewing one takes "
                f"`refresh-token`, `idp-issuer-url` and `client-id`. {_LOG_IN}"
            )
        with _saving_to_kubeconfig(context) as stored:
            stored |= _refresh_tokens(config, file)
        token = stored["id-token"]
    return token, _expiry(token)


def _expiry(token: str) -> float:
    """Returns when a JSON web token should be renewed, in epoch seconds, or 0 if it is invalid."""
    try:
        _, claims, _ = token.split(".")
        return float(json.loads(base64.urlsafe_b64decode(f"{claims}=="))["exp"]) - _MARGIN
    except (ValueError, KeyError, TypeError):
        return 0


def _refresh_tokens(config: dict[str, str], file: Path) -> dict[str, str]:
    """Spends the refresh token at the issuer, and returns the new ID and refresh tokens."""
    issuer = config["idp-issuer-url"].rstrip("/")
    try:
        inline = base64.b64decode(config.get("idp-certificate-authority-data", ""))
    except ValueError:
        raise RemoteError(f"`idp-certificate-authority-data` in {file} is not base64.") from None
    field = "idp-certificate-authority"
    # Unlike the other paths of a kubeconfig, this one is relative to the working folder.
    path = config.get(field, "") and str(Path(config[field]).absolute())
    tls = transport.tls(kubeconfig.content(inline, path, file, field), file)

    def ask(url: str, form: Json | None = None, login: str | None = None) -> tuple[int, Json]:
        headers = urllib3.make_headers(basic_auth=login)
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        try:
            with transport.pool(url, tls) as pool:
                method, body = ("POST", urlencode(form)) if form else ("GET", None)
                response = pool.request(method, url, body, headers=headers, timeout=_TIMEOUT)
            answer = response.json()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise RemoteError(f"Cannot reach the OIDC issuer {issuer}: {error}") from None
        except ValueError:
            answer = None
        return response.status, answer if isinstance(answer, dict) else {}

    status, discovery = ask(f"{issuer}/.well-known/openid-configuration")
    if not isinstance(endpoint := discovery.get("token_endpoint"), str):
        raise RemoteError(f"{issuer} answered {status} and no token endpoint. Check {file}.")
    form = {"grant_type": "refresh_token", "refresh_token": config["refresh-token"]}
    client, secret = config["client-id"], config.get("client-secret", "")
    # Some issuers want the client in a header and others in the form, so Go's oauth2 tries both.
    status, answer = ask(endpoint, form, f"{quote_plus(client)}:{quote_plus(secret)}")
    if status >= 300:
        in_form = {"client_id": client} | ({"client_secret": secret} if secret else {})
        status, answer = ask(endpoint, form | in_form)
    if status >= 300 or not answer.get("id_token"):
        # Only the error's code is shown: some issuers repeat the token in its description.
        code = re.fullmatch("(invalid|unauthorized|unsupported)_[a-z_]+", str(answer.get("error")))
        reason = f"{status} {code[0]}" if code else status
        raise RemoteError(f"The OIDC issuer {issuer} gave no new ID token ({reason}). {_LOG_IN}")
    return {
        "id-token": str(answer["id_token"]),
        "refresh-token": str(answer.get("refresh_token") or config["refresh-token"]),
    }


@contextmanager
def _saving_to_kubeconfig(context: KubeContext) -> Iterator[Json]:
    """Yields fields to set in the provider's config, and then writes them to the user's file.

    Many issuers take a refresh token only once, so losing the new one would log kubectl out.
    The file's replacement is therefore created before the token is spent.
    """
    file, fields = context.user_file.resolve(), Json()
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".scrapeplan-") as folder:
            draft = Path(folder, file.name)
            draft.touch()
            draft.chmod(file.stat().st_mode)
            yield fields
            document = kubeconfig.read(file)
            for user in document.get("users") or ():
                if str(user.get("name")) == context.user_name:
                    user["user"]["auth-provider"]["config"] |= fields
            draft.write_text(yaml.safe_dump(document, sort_keys=False))
            if os.name == "posix" and os.geteuid() == 0:
                os.chown(draft, file.stat().st_uid, file.stat().st_gid)
            draft.replace(file)
    except OSError as error:
        raise RemoteError(
            f"The ID token in {context.user_file} has expired, and a new one cannot be saved "
            f"there: {error.strerror}. Use a kubeconfig that can be written."
        ) from None
