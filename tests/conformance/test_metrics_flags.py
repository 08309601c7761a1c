"""The real Prometheus scrapes real programs on loopback, and is down where the checks say so.

kube-controller-manager is the protected endpoint, and the real API server reviews its tokens.
Each scrape is also written as manifests with the same flags, rights, names and credentials.
"""

import json
from typing import NamedTuple

import pytest
import urllib3
from cryptography import x509

from sandbox import crds, credentials, processes, tools
from sandbox.control_plane import ControlPlane
from scrapeplan.checks.scrape.rbac import TOKEN_FILE
from scrapeplan.pipeline import analysis
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from tests import builders
from tests.builders import manifest, prometheus, service, service_monitor
from tests.checks.scrape.test_metrics_flags import REVIEWS
from tests.checks.worlds import DISCOVERY, binding, pod, role

NAMES = ["*.shop.svc", "web"]
UNVERIFIED = {"insecureSkipVerify": True}
# By the account that each controller manager runs as.
RIGHTS = {"reviewer": REVIEWS, "authenticator": REVIEWS[:1], "nobody": []}


class Scrape(NamedTuple):
    program: str
    finding: str | None = None
    # None for plain HTTP.
    tls: dict | None = UNVERIFIED
    # The account whose token is sent.
    sender: str | None = "reader"
    # Whether a port is scraped that the flags do not give.
    misses_the_port: bool = False


SCRAPES = {
    "admitted": Scrape("reviewer"),
    "admitted_by_the_delegator_role": Scrape("delegator"),
    "plain_http": Scrape("reviewer", "scrape/scheme", tls=None),
    "no_token": Scrape("reviewer", "scrape/token", sender=None),
    "no_reader_role": Scrape("reviewer", "scrape/token", sender="stranger"),
    "no_access_review": Scrape("authenticator", "scrape/token"),
    "no_review": Scrape("nobody", "scrape/token"),
    "open_path": Scrape("open", sender=None),
    "off": Scrape("off", "scrape/not-served", misses_the_port=True),
    "exact_name": Scrape("reviewer", tls={"serverName": "WEB"}),
    "wildcard": Scrape("reviewer", tls={"serverName": "web.shop.svc"}),
    "below_the_wildcard": Scrape("reviewer", "scrape/server-name", {"serverName": "a.b.shop.svc"}),
    "common_name": Scrape("reviewer", "scrape/server-name", {"serverName": "common"}),
    "no_server_name": Scrape("reviewer", "scrape/server-name", {}),
    "operator_over_tls": Scrape("operator", sender=None),
    "operator_over_http": Scrape("operator", "scrape/scheme", tls=None, sender=None),
    "prometheus": Scrape("prometheus", tls=None, sender=None),
    "prometheus_moved": Scrape("prometheus", "scrape/not-served", None, None, True),
}


class Program(NamedTuple):
    # The command, without the flags that say how to reach the cluster from outside a pod.
    command: list[str]
    account: str
    port: int


def subject(name):
    return [{"kind": "ServiceAccount", "name": name, "namespace": "shop"}]


RBAC = [
    *(role(name, None, rules) for name, rules in RIGHTS.items()),
    *(binding(name, None, subject(name)) for name in RIGHTS),
    binding("system:auth-delegator", None, subject("delegator")) | {"metadata": {"name": "own"}},
    role("reader", None, [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]),
    binding("reader", None, subject("reader")),
    role("discovery", None, [DISCOVERY]),
    binding("discovery", None, subject("reader") + subject("stranger")),
]


def start_programs(supervisor, cluster):
    """Starts every program but Prometheus, and returns them by name."""
    certificate, key = (supervisor.folder / "certs" / name for name in ("tls.crt", "tls.key"))
    programs = {}
    for name in (*RIGHTS, "delegator", "open", "off"):
        port, account = supervisor.free_port(), "reviewer" if name in ("open", "off") else name
        command = [
            str(tools.controller_manager()),
            *("--bind-address=127.0.0.1", f"--secure-port={0 if name == 'off' else port}"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
            *("--controllers=ttl", "--leader-elect=false", "--authentication-skip-lookup"),
            *(["--authorization-always-allow-paths=/metrics"] if name == "open" else []),
        ]
        own = cluster.kubeconfig_for(f"system:serviceaccount:shop:{account}")
        access = [f"--{flag}-kubeconfig={own}" for flag in ("authentication", "authorization")]
        supervisor.start(name, [*command, *access, f"--kubeconfig={cluster.kubeconfig}"], {})
        programs[name] = Program(command, account, port)
    port = supervisor.free_port()
    command = [str(tools.operator()), f"--web.listen-address=127.0.0.1:{port}", "--web.enable-tls"]
    command += [f"--web.cert-file={certificate}", f"--web.key-file={key}"]
    supervisor.start("operator", command, {"KUBECONFIG": str(cluster.kubeconfig)})
    return programs | {"operator": Program(command, "default", port)}


def job(name, scrape, port, tokens, authority):
    config = {"job_name": name, "static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
    if scrape.tls is not None:
        config["scheme"] = "https"
        config["tls_config"] = {
            "ca": authority.certificate_pem.decode(),
            "server_name": scrape.tls.get("serverName", ""),
            "insecure_skip_verify": scrape.tls.get("insecureSkipVerify", False),
        }
    if scrape.sender:
        config["authorization"] = {"credentials": tokens[scrape.sender]}
    return config


@pytest.fixture(scope="module")
def scraped():
    """Gives the programs, the port of each scrape, its last error, and the certificate's folder."""
    with processes.supervised() as supervisor:
        cluster, authority = ControlPlane(supervisor), credentials.new_authority()

        def kubectl(*words, stdin=None):
            command = [tools.kubectl(), f"--kubeconfig={cluster.kubeconfig}", *words]
            return processes.run(command, {"HOME": str(supervisor.folder)}, stdin)

        crds.install(cluster.api, crds.definitions("schemaless"))
        senders = [manifest("v1", "ServiceAccount", name) for name in ("reader", "stranger")]
        kubectl("create", "-f", "-", stdin=builders.as_yaml(builders.namespace(), *senders, *RBAC))
        tokens = {
            name: kubectl("create", "token", name, "-n", "shop").strip()
            for name in ("reader", "stranger")
        }
        names = x509.SubjectAlternativeName(map(x509.DNSName, NAMES))
        server = credentials._issue(authority, "common", (), [names])
        (folder := supervisor.folder / "certs").mkdir()
        (folder / "tls.crt").write_bytes(server.certificate_pem)
        (folder / "tls.key").write_bytes(server.key_pem)

        programs, own_port = start_programs(supervisor, cluster), supervisor.free_port()
        command = [str(tools.prometheus()), f"--web.listen-address=127.0.0.1:{own_port}"]
        programs["prometheus"] = Program(command, "default", own_port)
        # This port stays reserved, so nothing else can come to listen on it.
        unused = supervisor.free_port()
        ports = {
            name: unused if scrape.misses_the_port else programs[scrape.program].port
            for name, scrape in SCRAPES.items()
        }
        jobs = [job(name, SCRAPES[name], port, tokens, authority) for name, port in ports.items()]
        config = {"global": {"scrape_interval": "5s"}, "scrape_configs": jobs}
        (supervisor.folder / "prometheus.yml").write_text(json.dumps(config))
        errors, url = {}, f"http://127.0.0.1:{own_port}"

        def all_have_answered():
            supervisor.require_running()
            if processes.answers(f"{url}/-/ready"):
                answer = urllib3.request("GET", f"{url}/api/v1/targets").json()
                for target in answer["data"]["activeTargets"]:
                    name, error = target["scrapePool"], target["lastError"]
                    is_starting = "refused" in error and not SCRAPES[name].misses_the_port
                    if (
                        target["health"] != "unknown"
                        and not is_starting
                        and "deadline" not in error
                    ):
                        errors[name] = error
            return len(errors) == len(SCRAPES)

        supervisor.start("prometheus", command, {}).wait_until(all_have_answered)
        return programs, ports, errors, str(folder)


def findings(scrape, program, port, folder):
    """Returns what the checks say of the scrape, in a cluster whose RBAC was read."""
    # A pod listens on every address, where these tests must keep to loopback.
    command = [word.replace("127.0.0.1", "0.0.0.0") for word in program.command]
    container = {
        "name": "app",
        "command": command,
        "ports": [{"name": "metrics", "containerPort": port}],
        "volumeMounts": [{"name": "certs", "mountPath": folder}],
    }
    volumes = [{"name": "certs", "secret": {"secretName": "tls"}}]
    endpoint = {"port": "metrics"} | ({"bearerTokenFile": TOKEN_FILE} if scrape.sender else {})
    if scrape.tls is not None:
        endpoint |= {"scheme": "https", "tlsConfig": {"caFile": "/ca.crt"} | scrape.tls}
    live = builders.live_cluster(
        pod(containers=[container], volumes=volumes, serviceAccountName=program.account),
        service(ports=[{"name": "metrics", "port": port}]),
        service_monitor(endpoints=[endpoint]),
        prometheus(namespace="shop", serviceAccountName=scrape.sender or "reader"),
        *RBAC,
    )
    spec = {"secretName": "tls", "commonName": "common", "dnsNames": NAMES}
    files = builders.inventory(manifest("cert-manager.io/v1", "Certificate", "web", spec=spec))
    settings = Settings.model_validate({"sources": [{"path": "app.yaml"}]})
    return [each.check for each in analysis.analyse(Inputs(settings, files, live), None).findings]


# A part of the error that Prometheus reports, for each finding.
ERRORS = {
    "scrape/not-served": ("connection refused",),
    "scrape/scheme": ("400 Bad Request", "connection reset"),
    "scrape/server-name": ("failed to verify certificate",),
    "scrape/token": ("401 Unauthorized", "403 Forbidden", "500 Internal Server Error"),
}


@pytest.mark.parametrize("name", SCRAPES)
def test_a_scrape_fails_where_a_check_says_so(scraped, name):
    (programs, ports, errors, folder), scrape = scraped, SCRAPES[name]
    found = findings(scrape, programs[scrape.program], ports[name], folder)
    assert found == ([scrape.finding] if scrape.finding else [])
    if scrape.finding:
        assert any(part in errors[name] for part in ERRORS[scrape.finding]), errors[name]
    else:
        assert errors[name] == ""
