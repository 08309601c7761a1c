"""Writes our one note on a merge request, through GitLab's Notes API."""

import os
import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import urllib3

from scrapeplan.errors import InputError, RemoteError
from scrapeplan.inventory.resources import Json
from scrapeplan.sources import files
from scrapeplan.sources.cluster import transport

TOKEN_VARIABLE = "SCRAPEPLAN_GITLAB_TOKEN"
PAGE_SIZE = 100

_MARK = "<!-- scrapeplan -->"
# GitLab refuses a note of more than a million characters.
_LONGEST = 990_000
_TIMEOUT = urllib3.Timeout(connect=10, read=60)
# urllib3 does not repeat a POST that was sent, so no retry makes a second note.
_RETRIES = urllib3.Retry(
    3,
    redirect=False,
    status_forcelist=(429, 502, 503, 504),
    backoff_factor=0.5,
    raise_on_status=False,
)
_GIVE_A_TOKEN = f"Set {TOKEN_VARIABLE} to a project access token with the scope api."


def body(reports: Sequence[str]) -> str:
    """Returns the note's text. Whole reports are left out where it would be too long."""
    parts, room = [_MARK], _LONGEST
    for i, report in enumerate(reports):
        room -= len(report)
        if room < 0:
            parts.append(f"**{len(reports) - i} more did not fit.** See the jobs' logs.")
            break
        # GitLab obeys a line such as `/merge`, unless something stands before the slash.
        parts.append(re.sub(r"(?m)^([ \t]*)/", "\\1\u200b/", report.strip()))
    return "\n\n".join(parts)


def post(text: str) -> bool:
    """Writes or updates our note on this pipeline's merge request. Returns whether it is new."""
    project, number = map(_variable, ("CI_MERGE_REQUEST_PROJECT_ID", "CI_MERGE_REQUEST_IID"))
    gitlab, notes = _GitLab(), f"/projects/{project}/merge_requests/{number}/notes"
    try:
        author = gitlab.ask("GET", "/user")["id"]
        # Someone who quotes our note copies its mark too.
        ours = (
            existing["id"]
            for existing in gitlab.pages(f"{notes}?order_by=created_at&sort=asc")
            if existing["author"]["id"] == author and existing["body"].startswith(_MARK)
        )
        note = next(ours, None)
    except (KeyError, TypeError, AttributeError):
        raise RemoteError(f"{gitlab.url} does not answer as GitLab's API does.") from None
    if note is None:
        gitlab.ask("POST", notes, {"body": text})
    else:
        gitlab.ask("PUT", f"{notes}/{note}", {"body": text})
    return note is None


class _GitLab:
    """A client for the API of the GitLab that runs this job."""

    def __init__(self) -> None:
        self.url = _variable("CI_API_V4_URL").rstrip("/")
        self._token = os.environ.get(TOKEN_VARIABLE, "").strip()
        if not re.fullmatch("[!-~]+", self._token):
            raise InputError(
                f"There is no usable token, and a job's own cannot write notes. {_GIVE_A_TOKEN}"
            )
        # The runner sets this for a GitLab with a private certificate authority.
        ca_file = os.environ.get("CI_SERVER_TLS_CA_FILE", "")
        authority = files.read_text(ca_file).encode() if ca_file else b""
        self._pool = transport.pool(self.url, transport.tls(authority, Path(ca_file)))

    def pages(self, path: str) -> Iterator[Json]:
        """Yields the items on every page of a list. `path` must have a query string."""
        for number in count(1):
            page = self.ask("GET", f"{path}&per_page={PAGE_SIZE}&page={number}")
            if not page:
                return
            yield from page

    def ask(self, method: str, path: str, fields: Json | None = None) -> Any:
        """Makes a request and returns the JSON of the response. Raises RemoteError on failure."""
        try:
            response = self._pool.request(
                method,
                self.url + path,
                json=fields,
                headers={"PRIVATE-TOKEN": self._token},
                timeout=_TIMEOUT,
                retries=_RETRIES,
                redirect=False,
            )
            if response.status < 300:
                return response.json()
        except (urllib3.exceptions.HTTPError, OSError) as error:
            reason = getattr(error, "reason", None) or error
            raise RemoteError(f"Cannot reach GitLab at {self.url}: {reason}.") from None
        except ValueError:
            raise RemoteError(
                f"{self.url} did not answer in JSON. Is a proxy in the way?"
            ) from None
        fix = _GIVE_A_TOKEN if response.status in (401, 403, 404) else "Run the job again."
        raise RemoteError(f"GitLab answered {response.status} to {method} {path}. {fix}")


def _variable(name: str) -> str:
    """Returns an environment variable that GitLab CI sets. Raises InputError if it is unset."""
    if not (value := os.environ.get(name)):
        raise InputError(f"{name} is not set. Run this in a GitLab merge request pipeline.")
    return value
