"""The environment of a command in the sandbox, with no real cluster or backend in it."""

import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parent.parent

# Without cached bytecode, each Pulumi run would spend seconds on compiling its libraries.
FOREIGN_PREFIXES = ("KUBECONFIG", "KUBERNETES_", "PULUMI_", "PROMETHEUS_URL", "PYTHONDONTWRITE")
LOOPBACK = ("127.0.0.1", "localhost", "::1")


def ambient() -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if not name.startswith(FOREIGN_PREFIXES)
    }


def for_commands(folder: Path, kubeconfig: Path, programs: Sequence[Path]) -> dict[str, str]:
    inherited = ambient()
    folders = [program.parent for program in [*programs, Path(sys.executable)]]
    no_proxy = _no_proxy(inherited)
    return inherited | {
        "PATH": os.pathsep.join([*map(str, folders), inherited.get("PATH", os.defpath)]),
        "KUBECONFIG": str(kubeconfig),
        "KUBECACHEDIR": str(folder / "kubectl-cache"),
        "KUBERC": "off",
        "PULUMI_HOME": str(folder / "pulumi-home"),
        "PULUMI_BACKEND_URL": f"file://{backend(folder)}",
        "PULUMI_CONFIG_PASSPHRASE": "",
        "PULUMI_SKIP_UPDATE_CHECK": "true",
        "PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION": "true",
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
    }


def backend(folder: Path) -> Path:
    return folder / "pulumi-state"


def _no_proxy(inherited: Mapping[str, str]) -> str:
    # Programs disagree on which spelling wins, so both get the union.
    hosts = f"{inherited.get('NO_PROXY', '')},{inherited.get('no_proxy', '')}".split(",")
    if "*" in hosts:
        return "*"
    return ",".join(dict.fromkeys(host for host in [*hosts, *LOOPBACK] if host))
