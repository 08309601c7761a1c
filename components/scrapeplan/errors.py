"""The failures that stop a run. Each carries a message that is complete without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches

TEMPLATE_FIX = "This looks like an unrendered template: pass the output of `helm template`."
CHART_FIX = "To render a chart, give its folder with --helm or as a `helm` source."
SPACE_FIX = "Replace the non-breaking space with a plain one."

_MOST_LISTED = 25


class ScrapeplanError(Exception):
    """A run cannot go on. The message says where, why and what to do."""


class InputError(ScrapeplanError):
    """A file, spec, setting or argument cannot be used."""


class RemoteError(ScrapeplanError):
    """The cluster, Pulumi or Prometheus failed or cannot be reached."""


class UnsafeRunError(ScrapeplanError):
    """Going on would take over or remove objects that someone may depend on."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """Returns the fix for a misspelt name: the closest choice, or else a list of all choices."""
    by_folded = {choice.lower(): choice for choice in choices}
    if close := get_close_matches(word.lower(), sorted(by_folded), n=1):
        return f'Did you mean "{by_folded[close[0]]}"?'
    return f"Use one of: {', '.join(sorted(by_folded.values()))}." if by_folded else "Remove it."


def listing(lines: Iterable[str]) -> str:
    """Returns the lines indented for an error message, cut short if there are many."""
    all_lines = list(lines)
    rest = (
        [f"... and {len(all_lines) - _MOST_LISTED} more"] if len(all_lines) > _MOST_LISTED else []
    )
    return "\n".join(f"  {line}" for line in all_lines[:_MOST_LISTED] + rest)
