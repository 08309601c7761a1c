"""Runs a program's preview, and exports its state beside it.

What Pulumi prints here holds real secrets. It goes through pipes, and never to a file.
"""

import atexit
import json
import os
import re
import signal
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from scrapeplan.errors import InputError, RemoteError
from scrapeplan.inventory.resources import Json, as_mapping, as_text
from scrapeplan.settings import PulumiSource
from scrapeplan.sources.pulumi import dropped_values, values
from scrapeplan.sources.rendering import secrets
from scrapeplan.sources.rendering.session import MAX_SECONDS, Session

EXPORT = ("stack", "export", "--show-secrets")
CONFIG = ("config", "--json", "--show-secrets")
# The state may still hold a secret that has since been changed or removed in the configuration.
HISTORY = ("stack", "history", "--json", "--show-secrets", "--page-size=10")
# The JSON has "[secret]" in place of any list with a secret in it, even with --show-secrets. The
# plan has those lists. It is a difference from the exported state, so that must not be refreshed.
PREVIEW = (
    *("preview", "--json", "--show-sames", "--refresh=false"),
    *("--show-secrets", "--save-plan=/dev/stdout"),
)
_LONGEST_MESSAGE = 4000
_SECONDS_TO_CANCEL = 2

_SLOTS = threading.Semaphore(max(4, os.cpu_count() or 1))
_RUNNING: set["subprocess.Popen[str]"] = set()
_STARTING = threading.Lock()


class Printed(NamedTuple):
    """The JSON that Pulumi printed for one stack, with its secrets in the clear."""

    export: Json
    # The stack's configuration now, and then at each of its last updates.
    configs: list[Json]
    # The rest is empty if the program was not previewed.
    preview: Json
    plan: Json
    # By URN, the values that the program gave to each Release that may have unknown ones.
    release_values: Json


_Finished = subprocess.CompletedProcess[str]


def project_file(source: PulumiSource, root: Path) -> Path:
    """Returns a program's Pulumi.yaml. Without one, Pulumi would run a parent folder's program."""
    folder = (root / source.pulumi).resolve()
    for name in ("Pulumi.yaml", "Pulumi.yml", "Pulumi.json"):
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"--pulumi: {source.pulumi} has no Pulumi.yaml. Give the project's folder.")


def start(session: Session, source: PulumiSource, root: Path) -> Callable[[], Printed]:
    """Starts Pulumi, once in a session. Returns a function that waits for what it prints."""
    folder = project_file(source, root).parent

    def started(arguments: tuple[str, ...], **env: str) -> Future[_Finished]:
        stack = [f"--stack={source.stack}"] if source.stack else []
        command = ["pulumi", *arguments, *stack, "--non-interactive", "--color=never"]
        run = partial(_in_background, command, folder, env)
        return session.once(f"{command} in {folder} with {env}", run)

    commands = [PREVIEW] * source.is_previewed + [EXPORT, CONFIG, HISTORY]
    running = {arguments: started(arguments) for arguments in commands}

    def printed() -> Printed:
        export, config, updates = (
            _documents(running[arguments].result(), source)[0]
            for arguments in (EXPORT, CONFIG, HISTORY)
        )
        configs = [config, *(update.get("config") or {} for update in updates)]
        if not source.is_previewed:
            return Printed(export, configs, {}, {}, {})
        # The state is searched for secrets only if there is a message to keep them out of.
        known = chain(values.secrets_in(export), values.secrets_of_configs(configs))
        preview, plan = _documents(running[PREVIEW].result(), source, 2, known)
        # A second preview traces Pulumi's calls to the provider. That is a debugging aid, so it
        # runs only for Releases whose unknown values the first preview may have dropped.
        urns = dropped_values.releases_in_doubt(preview)
        trace = started(PREVIEW, **dropped_values.TRACE_TO_STDERR).result().stderr if urns else ""
        return Printed(export, configs, preview, plan, dropped_values.given_values(trace, urns))

    return printed


def _in_background(command: list[str], folder: Path, env: dict[str, str]) -> Future[_Finished]:
    """Runs a command in a thread that does not keep scrapeplan from exiting."""
    result = Future[_Finished]()

    def run() -> None:
        try:
            with _SLOTS:
                result.set_result(_run(command, folder, env))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="pulumi", daemon=True).start()
    return result


def _run(command: list[str], folder: Path, env: dict[str, str]) -> _Finished:
    try:
        with _STARTING:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | env | {"PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "false"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            _RUNNING.add(process)
    except OSError as error:
        raise RemoteError(
            f"--pulumi needs the `pulumi` command, which cannot be run ({error.strerror}). "
            "Put it on PATH."
        ) from None
    try:
        output = process.communicate(timeout=MAX_SECONDS)
    except subprocess.TimeoutExpired:
        _cancel([process])
        raise RemoteError(f"Pulumi did not finish in {MAX_SECONDS // 60} minutes.") from None
    finally:
        _RUNNING.discard(process)
    return subprocess.CompletedProcess(command, process.returncode, *output)


@atexit.register
def _cancel_all() -> None:
    """Ends the commands that still run when scrapeplan exits, and lets no other start."""
    _STARTING.acquire()
    _cancel(list(_RUNNING))


def _cancel(processes: list["subprocess.Popen[str]"]) -> None:
    """Ends Pulumi as two presses of Ctrl-C do. If it were killed, its plugins would run on."""
    for number in (signal.SIGINT, signal.SIGINT, signal.SIGINT, signal.SIGKILL):
        for process in processes:
            process.send_signal(number)
        with suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.wait(_SECONDS_TO_CANCEL)


def _documents(
    done: _Finished, source: PulumiSource, count: int = 1, known_secrets: Iterable[str] = ()
) -> list[Any]:
    """Returns the `count` JSON documents that a command printed. Raises with its errors if not."""
    documents = list(_json_values(done.stdout))
    if done.returncode == 0 and len(documents) == count:
        return documents
    errors = [
        as_text(diagnostic.get("message"))
        for document in documents[:1]
        for diagnostic in as_mapping(document).get("diagnostics") or ()
        if diagnostic.get("severity") in ("error", "info#err")
    ]
    message = "\n".join(filter(None, map(str.strip, [*errors, done.stderr])))
    texts = (text for secret in known_secrets for text in secrets.texts_in(secret))
    hidden = {form for text in texts for form in values.encodings(text)}
    message = secrets.redacted(message, hidden)[-_LONGEST_MESSAGE:]
    name = " ".join(word for word in done.args if not word.startswith("-"))
    raise RemoteError(f"`{name}` failed for {source.flags}:\n{message or 'It printed no result.'}")


def _json_values(text: str) -> Iterator[Any]:
    """Yields the JSON objects and lists that start a line, and skips any other output."""
    end = 0
    for brace in re.finditer(r"(?m)^(\{|\[\]?$)", text):
        if brace.start() >= end:
            with suppress(ValueError):
                document, end = json.JSONDecoder().raw_decode(text, brace.start())
                yield document
