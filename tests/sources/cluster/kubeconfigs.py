"""Kubeconfigs, and what the servers see of a request made with each.

tests/conformance/test_kubeconfigs.py holds the real kubectl to this table. Where a row has a text
instead, nothing reaches the server, and the text is in our error. Every secret has `hunter2` in it.
"""

import json
import os
import re
import sys
from dataclasses import dataclass, field

import yaml

from tests.builders import rows
from tests.sources.cluster import network
from tests.sources.cluster.network import ADA, PRIVATE_NAME, RENEWED, ROOT, encoded, jwt

SECRET = "hunter2"
TOKEN = {"token": SECRET}
BEARER = {"authorization": f"Bearer {SECRET}"}
AUTHORITY = "certificate-authority-data"
PRIVATE = {"server": f"https://{PRIVATE_NAME}"}
PROXY, SOCKS = "127.0.0.1:<proxy>", "127.0.0.1:<socks>"
EXEC_VERSION = "client.authentication.k8s.io/v1"
VALID, EXPIRED = jwt("valid", 2**32), jwt("expired", 1)


def config(user=TOKEN, cluster=None, name="test", **fields):
    usual = {"server": "https://127.0.0.1:<api>", AUTHORITY: encoded(ROOT.certificate_pem)}
    document = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": usual | (cluster or {})}],
        "users": [{"name": name, "user": user}],
    }
    return yaml.safe_dump(document | fields)


@dataclass
class Case:
    # Those whose names end in `config` make up KUBECONFIG. None stands for a missing file.
    files: dict
    env: dict = field(default_factory=dict)
    flags: dict = field(default_factory=dict)

    def lay_out(self, folder, ports, monkeypatch):
        def filled(text):
            return re.sub(f"<({'|'.join(ports)})>", lambda found: str(ports[found[1]]), text)

        for name, text in self.files.items():
            if text is not None:
                path = folder / name
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(filled(text).encode(self.env.get("ENCODING", "utf-8")))
                path.chmod(0o700)
        for name in [each for each in os.environ if each.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        listed = os.pathsep.join(name for name in self.files if name.endswith("config"))
        for name, value in ({"KUBECONFIG": listed, "HOME": str(folder)} | self.env).items():
            monkeypatch.setenv(name, filled(value))
        monkeypatch.chdir(folder)


def one(user=TOKEN, cluster=None, files=None, **env):
    return Case({"kube/config": config(user, cluster), **(files or {})}, env)


def plugin(code, **fields):
    usual = {"apiVersion": EXEC_VERSION, "interactiveMode": "Never", "command": sys.executable}
    return {"exec": usual | {"args": ["-Sc", f"import json, os, sys; {code}"]} | fields}


def giving(status, **fields):
    known = f"'apiVersion': '{EXEC_VERSION}', 'kind': 'ExecCredential'"
    return plugin(f"print(json.dumps({{{known}, 'status': {status}}}))", **fields)


def oidc(**fields):
    usual = {
        "idp-issuer-url": "https://127.0.0.1:<api>/",
        f"idp-{AUTHORITY}": encoded(ROOT.certificate_pem),
        "client-id": "public",
        "id-token": EXPIRED,
        "refresh-token": "first",
    }
    given = {name.replace("_", "-"): value for name, value in fields.items()}
    return {"auth-provider": {"name": "oidc", "config": usual | given}}


CERTIFICATE = {
    "client-certificate-data": encoded(ADA.certificate_pem),
    "client-key-data": encoded(ADA.key_pem),
}
PEM = {"clientCertificateData": ADA.certificate_pem.decode(), "clientKeyData": ADA.key_pem.decode()}
ANSWER = json.dumps({"apiVersion": EXEC_VERSION, "kind": "ExecCredential", "status": TOKEN})
CLUSTER_INFO = "json.loads(os.environ['KUBERNETES_EXEC_INFO'])['spec']['cluster']"
OTHER = config({"token": "other"}, name="other")

table = rows(
    ("case", "expected"),
    token=(one(), BEARER),
    token_file=(one({"tokenFile": "t"}, files={"kube/t": f"{SECRET}\n"}), BEARER),
    token_file_from_windows=(one({"tokenFile": "t"}, files={"kube/t": f"{SECRET}\r\n"}), BEARER),
    token_file_beside_token=(
        one({"tokenFile": "t", "token": "old"}, files={"kube/t": SECRET}),
        BEARER,
    ),
    token_beside_missing_file=(one({"tokenFile": "t"} | TOKEN), BEARER),
    token_file_of_two_lines=(
        one({"tokenFile": "t"}, files={"kube/t": f"{SECRET}\n{SECRET}"}),
        "not one line",
    ),
    token_pasted_as_a_file=(one({"tokenFile": SECRET}), "`tokenFile` names .* cannot be read"),
    token_of_the_wrong_type=(one({"token": [SECRET]}), "user.token .* valid string"),
    password=(
        one({"username": "ada", "password": SECRET}),
        {"authorization": f"Basic {encoded(f'ada:{SECRET}')}"},
    ),
    certificate=(one(CERTIFICATE), {"certificate": "ada"}),
    certificate_in_files=(
        one(
            {"client-certificate": "crt", "client-key": "key"},
            {AUTHORITY: None, "certificate-authority": "ca"},
            {"kube/crt": PEM["clientCertificateData"], "kube/key": PEM["clientKeyData"]}
            | {"kube/ca": f"# Zoë's\n{ROOT.certificate_pem.decode()}"},
        ),
        {"certificate": "ada"},
    ),
    wrong_key=(one(CERTIFICATE | {"client-key-data": encoded(ROOT.key_pem)}), "not a pair"),
    no_credentials_in_the_clear=(one(cluster={"server": "http://127.0.0.1:<plain>"}), {}),
    server_without_a_scheme=(one(cluster={"server": "127.0.0.1:<plain>"}), {}),
    impersonation=(
        one(
            TOKEN
            | {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"]}
            | {"as-user-extra": {"example.com/scope": ["x", "z"]}}
        ),
        BEARER
        | {"impersonate-user": "zoë", "impersonate-uid": "7", "impersonate-group": "a | b"}
        | {"impersonate-extra-example.com%2fscope": "x | z"},
    ),
    groups_without_a_user=(one(TOKEN | {"as-groups": ["a"]}), "impersonation needs a user"),
    # TLS. No certificate of this table passes Python 3.13's strict checks.
    intermediate_as_authority=(
        one(cluster={AUTHORITY: encoded(network.INTERMEDIATE.certificate_pem)}),
        BEARER,
    ),
    other_authority=(
        one(cluster={AUTHORITY: encoded(network.STRANGER.certificate_pem)}),
        "certificate verify failed",
    ),
    no_authority=(one(cluster={AUTHORITY: None}), "certificate verify failed"),
    server_name=(one(cluster={"tls-server-name": PRIVATE_NAME}), BEARER),
    other_server_name=(one(cluster={"tls-server-name": "server"}), "mismatch|match"),
    insecure=(one(cluster={AUTHORITY: None, "insecure-skip-tls-verify": True}), BEARER),
    insecure_with_authority=(one(cluster={"insecure-skip-tls-verify": True}), "Remove the second"),
    # Proxies.
    proxy_url=(
        one(cluster={"proxy-url": f"http://{PROXY}"}),
        BEARER | {"proxy": "http @127.0.0.1"},
    ),
    proxy_url_beside_no_proxy=(
        one(cluster={"proxy-url": f"http://{PROXY}"}, NO_PROXY="*"),
        BEARER | {"proxy": "http @127.0.0.1"},
    ),
    proxy_with_a_password=(
        one(cluster=PRIVATE | {"proxy-url": f"http://ada:{SECRET}%40@{PROXY}"}),
        BEARER | {"proxy": f"http ada:{SECRET}@@{PRIVATE_NAME}"},
    ),
    proxy_refuses=(one(cluster={"proxy-url": f"http://wrong:{SECRET}@{PROXY}"}), "407"),
    proxy_url_is_broken=(one(cluster={"proxy-url": f"http://a:{SECRET}/@{PROXY}"}), "not a URL"),
    proxy_with_tls=(
        one(cluster=PRIVATE | {"proxy-url": "https://127.0.0.1:<tls_proxy>"}),
        BEARER | {"proxy": f"http @{PRIVATE_NAME}"},
    ),
    socks5=(
        one(cluster=PRIVATE | {"proxy-url": f"socks5://{SOCKS}"}),
        BEARER | {"proxy": f"socks5 @{PRIVATE_NAME}"},
    ),
    socks5_with_a_password=(
        one(cluster={"proxy-url": f"socks5://ada:{SECRET}%40@{SOCKS}"}),
        BEARER | {"proxy": f"socks5 ada:{SECRET}@@127.0.0.1"},
    ),
    socks5_refuses=(
        one(cluster={"proxy-url": f"socks5://wrong:{SECRET}@{SOCKS}"}),
        "authentication failed",
    ),
    https_proxy=(
        one(cluster=PRIVATE, https_proxy=f"ada:{SECRET}@{PROXY}", NO_PROXY=f".{PRIVATE_NAME}"),
        BEARER | {"proxy": f"http ada:{SECRET}@{PRIVATE_NAME}"},
    ),
    https_proxy_in_capitals_wins=(
        one(cluster=PRIVATE, HTTPS_PROXY=f"socks5://{SOCKS}", https_proxy=PROXY),
        BEARER | {"proxy": f"socks5 @{PRIVATE_NAME}"},
    ),
    https_proxy_and_loopback=(one(HTTPS_PROXY=f"http://{PROXY}"), BEARER),
    # Credential plugins.
    plugin=(
        one(giving("{'token': os.environ['T']}", env=[{"name": "T", "value": SECRET}])),
        BEARER,
    ),
    plugin_gives_a_certificate=(one(giving(PEM)), {"certificate": "ada"}),
    plugin_beside_its_kubeconfig=(
        one(plugin("", command="./login"), files={"kube/login": f"#!/bin/sh\necho '{ANSWER}'"}),
        BEARER,
    ),
    plugin_is_told_of_the_cluster=(
        one(
            giving(f"{CLUSTER_INFO}['config']", provideClusterInfo=True),
            {"extensions": [{"name": "client.authentication.k8s.io/exec", "extension": TOKEN}]},
        ),
        BEARER,
    ),
    plugin_beside_a_token=(one(plugin("sys.exit(1)") | TOKEN), BEARER),
    plugin_fails=(
        one(
            plugin(
                "sys.exit('log in, ' + os.environ['A_SECRET'])",
                env=[{"name": "A_SECRET", "value": SECRET}],
            )
        ),
        "credential plugin failed: .*: exit code 1.\n  log in, <hidden>$",
    ),
    plugin_prints_a_bare_token=(one(plugin(f"print('{SECRET}')")), "not print an ExecCredential"),
    plugin_gives_nothing=(one(giving({})), "neither a token nor a certificate"),
    plugin_is_missing=(
        one(plugin("", command="./absent", installHint="Ask\nAda.")),
        "cannot be started: No such file or directory. Ask Ada.$",
    ),
    # The legacy auth providers.
    oidc=(one(oidc(id_token=VALID)), {"authorization": f"Bearer {VALID}"}),
    oidc_expired=(one(oidc()), {"authorization": f"Bearer {RENEWED}"}),
    oidc_with_a_client_secret=(
        one(oidc(client_id="private", client_secret=f"{SECRET}+", id_token="")),
        {"authorization": f"Bearer {RENEWED}"},
    ),
    oidc_revoked=(one(oidc(refresh_token=SECRET)), r"\(400 invalid_grant\). Log in again"),
    oidc_without_a_refresh_token=(one(oidc(refresh_token="")), "no valid `id-token`"),
    oidc_issuer_is_verified=(
        one(oidc(idp_certificate_authority_data="")),
        "OIDC issuer .*certificate verify failed",
    ),
    gcp=(one({"auth-provider": {"name": "gcp"}}), "gke-gcloud-auth-plugin"),
    # Files and flags.
    empty_and_missing_files=(
        Case({"0config": "", "1config": None, "2config": "# none\n", "config": config()}),
        BEARER,
    ),
    first_context_wins=(Case({"config": config(), "2config": OTHER}), BEARER),
    first_entry_wins=(Case({"config": config(), "2config": config({"token": "late"})}), BEARER),
    paths_are_relative_to_the_entrys_file=(
        Case(
            {"a/config": config(users=None), "b/config": config({"tokenFile": "t"}), "b/t": SECRET}
        ),
        BEARER,
    ),
    in_the_home_folder=(Case({".kube/config": config()}, {"KUBECONFIG": ""}), BEARER),
    json_with_tabs=(Case({"config": json.dumps(yaml.safe_load(config()), indent="\t")}), BEARER),
    saved_by_notepad=(Case({"config": "\ufeff" + config().replace("\n", "\r\n")}), BEARER),
    saved_by_powershell=(Case({"config": config()}, {"ENCODING": "utf-16"}), BEARER),
    not_yaml=(Case({"config": f"users:\n- token: {SECRET}: x"}), "config:2 is not valid YAML.$"),
    context_flag=(Case({"config": OTHER, "2config": config()}, flags={"context": "test"}), BEARER),
    unknown_context=(
        Case({"config": config()}, flags={"context": "tests"}),
        'no context "tests". Did you mean "test"',
    ),
    kubeconfig_flag=(Case({"config": OTHER, "b": config()}, flags={"kubeconfig": "b"}), BEARER),
    missing_kubeconfig=(Case({"config": OTHER}, flags={"kubeconfig": "b"}), "b cannot be read"),
)
