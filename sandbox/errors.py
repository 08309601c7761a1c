"""The one error that the sandbox raises."""

from pathlib import Path

LOG_TAIL_LINES = 15


class SandboxError(Exception):
    """A failure whose message is complete enough to be shown without a traceback."""


def with_log(message: str, log: Path) -> SandboxError:
    # The log is quoted, not named: its folder is usually gone by the time someone reads this.
    lines = log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]
    if not lines:
        return SandboxError(f"{message}. Its log is empty.")
    return SandboxError("\n  ".join([f"{message}. Its log ends with:", *lines]))
