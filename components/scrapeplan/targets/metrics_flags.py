"""Where and how a pod serves its metrics, by the flags of well-known programs.

Only a flag that is written counts. Defaults differ between programs and between their releases.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from scrapeplan.inventory.kubernetes import workloads
from scrapeplan.inventory.resources import Json, Resource, as_mappings, as_text, as_texts, dig
from scrapeplan.targets.kubernetes.cluster import ClusterView
from scrapeplan.targets.kubernetes.pods import Pod
from scrapeplan.targets.prometheus.scraping import Target


class Program(NamedTuple):
    """The command-line flags that set a metrics server's address, TLS and authentication.

    They are one program's, or those of all programs on a library such as controller-runtime.
    """

    # The flags that give the address or the port. The value 0 turns the server off.
    addresses: tuple[str, ...]
    # Fixed, or else chosen by the boolean flag `tls_switch`.
    scheme: str = ""
    tls_switch: str = ""
    # The flag that names the serving certificate, or its folder.
    certificate: str = ""
    # When it has the API server review a scraper's token. With "usually", the author decides.
    reviews_tokens: Literal["always", "usually over TLS", "never"] = "never"
    # Whether a client certificate may do in place of that token.
    takes_certificates: bool = True
    # The flag that lists the paths which need no token.
    open_paths: str = ""
    # The flag with which it no longer asks for `get` on the path, but for what a file says.
    own_rules: str = ""
    # The flag that names the server to which it passes requests on.
    upstream: str = ""
    # A regex for the container's image or command, where other programs have the flag too.
    runs: str = ""
    # False where metrics may well be served on another port than this.
    has_no_other_port: bool = True


_RBAC_PROXY = Program(
    ("secure-listen-address",),
    scheme="https",
    certificate="tls-cert-file",
    reviews_tokens="always",
    open_paths="ignore-paths",
    own_rules="config-file",
    upstream="upstream",
)
_CONTROL_PLANE = Program(
    ("secure-port",),
    scheme="https",
    certificate="tls-cert-file",
    reviews_tokens="always",
    open_paths="authorization-always-allow-paths",
    runs="kube-(controller-manager|scheduler)",
)
# Of two rows with the same flag, the first that fits counts.
PROGRAMS = (
    # controller-runtime, with the flags that Kubebuilder v4.15.0 scaffolds in cmd/main.go.
    Program(
        ("metrics-bind-address", "metrics-addr"),
        tls_switch="metrics-secure",
        certificate="metrics-cert-path",
        reviews_tokens="usually over TLS",
        takes_certificates=False,
    ),
    # kube-rbac-proxy v0.21.0.
    _RBAC_PROXY,
    _RBAC_PROXY._replace(
        addresses=("insecure-listen-address",), scheme="http", runs="kube-rbac-proxy"
    ),
    _CONTROL_PLANE,
    # Other programs that are built on k8s.io/apiserver, such as metrics-server.
    _CONTROL_PLANE._replace(reviews_tokens="usually over TLS", runs="", has_no_other_port=False),
    # Prometheus, its exporters and its operator.
    Program(("web.listen-address",), tls_switch="web.enable-tls", certificate="web.cert-file"),
    Program(("port",), runs="kube-state-metrics"),
    # cert-manager.
    Program(("metrics-listen-address",)),
)

_FLAG = re.compile(r"(?<![\w.-])--?(\w[\w.-]*)(?:(=|\s+(?!-))[\"']?([^\s\"']*))?")
_VARIABLE = re.compile(r"(?<!\$)\$\((\w+)\)")
# An address with a host's name is one to send metrics to, and not one to listen on.
_ADDRESS = re.compile(r"(?:(?P<host>|localhost|[\d$\[][^\s/@]*):)?(?P<port>[0-9]{1,5})")
_SWITCHES = {program.tls_switch for program in PROGRAMS}
# As Go's `strconv.ParseBool` reads them.
_SCHEMES = dict.fromkeys(("1", "t", "true"), "https") | dict.fromkeys(("0", "f", "false"), "http")


class MetricsServer(NamedTuple):
    """A server that a container's flags start, or turn off."""

    program: Program
    container: Json
    # All the container's flags, by name. Of a repeated one, the last counts.
    flags: Mapping[str, str]
    # The flag that gives the address.
    address: str
    host: str
    # 0 if the server is off.
    port: int

    @property
    def scheme(self) -> str:
        """Returns http or https, or "" if the flags do not tell."""
        switch = self.flags.get(self.program.tls_switch, "")
        return self.program.scheme or _SCHEMES.get(switch.lower(), "")

    @property
    def upstream_port(self) -> int | None:
        """Returns the port in the same pod to which a proxy passes requests on."""
        url = re.fullmatch(r"\w+://(.*):(\d{1,5})/?", self.flags.get(self.program.upstream, ""))
        return int(url[2]) if url and is_loopback(url[1]) else None

    def written(self, flag: str) -> str:
        return f"--{flag}={self.flags[flag]}"


def containers(workload: Resource) -> list[Json]:
    """Returns the containers and the native sidecars of a pod or a workload."""
    spec = dig(workloads.template(workload), "spec")
    init_containers = spec.get("initContainers", ())
    sidecars = (init for init in init_containers if init.get("restartPolicy") == "Always")
    return [*spec.get("containers", ()), *sidecars]


def flags_of(container: Json) -> Iterator[tuple[str, str]]:
    """Yields each flag's name and value, with `$(NAME)` replaced where `env` spells it out."""
    variables: dict[str, str] = {}

    def expanded(text: str) -> str:
        return _VARIABLE.sub(lambda match: variables.get(match[1], match[0])[:200], text)

    for variable in as_mappings(container.get("env")):
        if "value" in variable:
            variables[as_text(variable.get("name"))] = expanded(as_text(variable["value"]))
    line = " ".join((*as_texts(container.get("command")), *as_texts(container.get("args"))))
    for name, separator, value in _FLAG.findall(expanded(line)):
        # Go's boolean flags take a value only after `=`.
        yield name, "true" if name in _SWITCHES and separator != "=" else value


def servers(workload: Resource) -> Iterator[MetricsServer]:
    """Yields the servers whose ports the flags of a pod or a workload give."""
    for container in containers(workload):
        flags, seen = dict(flags_of(container)), set[str]()
        runs = as_text([container.get("image"), container.get("command")]) if flags else ""
        for program in PROGRAMS:
            for flag in sorted((flags.keys() - seen).intersection(program.addresses)):
                address = _ADDRESS.fullmatch(flags[flag])
                if address and re.search(program.runs, runs):
                    seen.add(flag)
                    host, port = address["host"] or "", int(address["port"])
                    yield MetricsServer(program, container, flags, flag, host, port)


def server_on(port: int, pod: Pod) -> MetricsServer | None:
    """Returns the server that answers on a port. A proxy often shares it with one on loopback."""
    on_port = (server for server in servers(pod.resource) if server.port == port)
    return next((server for server in on_port if not is_loopback(server.host)), None)


def is_loopback(host: str) -> bool:
    return bool(re.fullmatch(r"localhost|127(\.\d+){3}|::1|\[::1\]", host))


def pod_of(target: Target, cluster: ClusterView) -> Pod | None:
    """Returns the pod that a target's scrapes go to, if its whole spec is known."""
    pod = cluster.pods.get(target.pod) if target.pod else cluster.stand_ins.get(target.object)
    # Relabelling may have pointed the target at another host, such as a prober.
    return pod if pod and not pod.operated and pod.ip in target.whole.authority else None
