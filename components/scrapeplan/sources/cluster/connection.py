"""Turns a kubeconfig's context into an HTTP connection, as client-go's `rest.TransportFor` does."""

import re
import ssl
import time
import warnings
from urllib.parse import quote

import urllib3

from scrapeplan.errors import RemoteError
from scrapeplan.sources.cluster import credentials, kubeconfig, transport
from scrapeplan.sources.cluster.credentials import Credentials
from scrapeplan.sources.cluster.kubeconfig import KubeContext


class Connection:
    """Sends requests to an API server with a context's TLS, proxy and credentials."""

    def __init__(self, context: KubeContext) -> None:
        cluster, user = context.cluster, context.user
        where = f"`server` in the kubeconfig {context.cluster_file}"
        url = transport.parsed(cluster.server, where)
        self.server = f"{url.scheme}://{url.netloc.rpartition('@')[2]}{url.path.rstrip('/')}"

        # As kubectl, send none of the user's credentials in the clear.
        is_tls = url.scheme == "https"
        given = credentials.of(context) if is_tls else Credentials()
        tls = _tls(context, given) if is_tls else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._expires = given.expires
        self._pool = transport.pool(self.server, tls, cluster.proxy_url, cluster.tls_server_name)

        self._headers = _impersonation(context)
        username, password = transport.login(url)
        authorization = given.authorization or (username and credentials.basic(username, password))
        if authorization:
            self._headers["Authorization"] = authorization
        self._secrets = [authorization.partition(" ")[2], user.password, password]

    @property
    def has_expired(self) -> bool:
        return time.time() >= self._expires

    def open(
        self, method: str, path: str, content_type: str, body: str | None, timeout: urllib3.Timeout
    ) -> urllib3.BaseHTTPResponse:
        """Returns the response, with its body still to be read."""
        headers = self._headers | {
            "Accept": "application/json",
            "Content-Type": content_type,
            "User-Agent": "scrapeplan",
        }
        return self._pool.urlopen(
            method,
            self.server + path,
            redirect=False,
            body=body,
            headers=headers,
            timeout=timeout,
            preload_content=False,
        )

    def redacted(self, text: str) -> str:
        """Returns a server's message without our credentials, which an error page may repeat."""
        return credentials.redacted(text, self._secrets)


def _tls(context: KubeContext, given: Credentials) -> ssl.SSLContext:
    """Returns the TLS context with the cluster's CA and the user's client certificate."""
    cluster, file = context.cluster, context.cluster_file
    authority = kubeconfig.content(
        cluster.certificate_authority_data,
        cluster.certificate_authority,
        file,
        "certificate-authority",
    )
    tls = transport.tls(authority, file)
    if cluster.insecure_skip_tls_verify:
        if authority:
            raise RemoteError(
                f"The kubeconfig {file} has both a certificate authority and "
                "`insecure-skip-tls-verify`, which kubectl refuses too. Remove the second."
            )
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        # The kubeconfig asks for this, and urllib3 would warn of it at every request.
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    if given.certificate:
        transport.present(tls, given.certificate, given.key, context.user_file)
    return tls


def _impersonation(context: KubeContext) -> urllib3.HTTPHeaderDict:
    """Returns the headers of `transport.NewImpersonatingRoundTripper`."""
    user = context.user
    pairs = [("User", user.as_user), ("Uid", user.as_uid)]
    pairs += [("Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        pairs += [(f"Extra-{quote(key, safe='')}", value) for value in values]
    headers = urllib3.HTTPHeaderDict()
    for name, value in pairs:
        if value and (not user.as_user or re.search("[\0-\x1f]", value)):
            raise RemoteError(
                f"The kubeconfig {context.user_file} cannot be used: impersonation needs a user "
                "in `as`, and each name on one line."
            )
        if value:
            # Go sends UTF-8, and Python would encode the header as Latin-1.
            headers.add(f"Impersonate-{name}", value.encode().decode("latin-1"))
    return headers
