"""`python -m sandbox`. It starts with the standard library alone, and then finds the rest."""

import argparse
import os
import signal
import subprocess
import sys
from importlib.util import find_spec

from sandbox.environment import CHECKOUT
from sandbox.errors import SandboxError

DEPENDENCIES = ("cryptography", "pulumi_kubernetes", "rattler", "rich", "urllib3", "yaml")
# As in env and timeout, so that it is not taken for the command's own failure.
SANDBOX_FAILED = 125


def main() -> int:
    options = _parser().parse_args()
    try:
        if missing := [name for name in DEPENDENCIES if find_spec(name) is None]:
            _restart_in_venv(missing)
        return _run(options)
    except SandboxError as error:
        print(f"sandbox: {error}", file=sys.stderr)
        return SANDBOX_FAILED
    except KeyboardInterrupt as interruption:
        if isinstance(interruption, SystemExit):
            raise
        return 128 + signal.SIGINT


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m sandbox",
        usage="%(prog)s [options] [-- COMMAND...]",
        description="Run a command against an empty throw-away Kubernetes cluster on loopback.",
    )
    parser.add_argument(
        "--prometheus",
        action="store_true",
        help="add the operator and Prometheus, at $PROMETHEUS_URL",
    )
    parser.add_argument(
        "--pulumi",
        choices=["current", "oldest"],
        default="current",
        help="which Pulumi CLI is on PATH (default: current)",
    )
    instead = parser.add_mutually_exclusive_group()
    instead.add_argument("--install", action="store_true", help="only install all tools")
    instead.add_argument(
        "--which",
        choices=["actionlint", "helm", "kustomize"],
        help="only install this tool and print its path",
    )
    parser.add_argument("command", nargs="*", metavar="COMMAND", help="default: your shell")
    return parser


def _restart_in_venv(missing: list[str]) -> None:
    venv = CHECKOUT / ".venv"
    if os.path.realpath(sys.prefix) == os.path.realpath(venv):
        raise SandboxError(f"{venv} lacks {', '.join(missing)}. Remove it and run `make venv`.")
    try:
        subprocess.run(["make", "--silent", "venv"], cwd=CHECKOUT, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SandboxError(f"`make venv` failed: {error}") from error
    python = venv / "bin" / "python"
    os.execv(python, [str(python), "-m", "sandbox", *sys.argv[1:]])


def _run(options: argparse.Namespace) -> int:
    from sandbox import start, tools

    if options.install:
        tools.install_all()
        return 0
    if options.which:
        print(getattr(tools, options.which)())
        return 0
    with start(pulumi=options.pulumi, prometheus=options.prometheus) as box:
        box.init_stacks(CHECKOUT)
        if not options.command:
            print("sandbox: leaving this shell removes the cluster", file=sys.stderr)
        return box.run(options.command or [os.environ.get("SHELL") or "sh"])


if __name__ == "__main__":
    sys.exit(main())
