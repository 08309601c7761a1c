"""Requirements that install this very copy of scrapeplan again."""

import json
from collections.abc import Iterator
from importlib import metadata
from urllib.parse import urlsplit, urlunsplit

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from scrapeplan.inventory.resources import Json

_NAME = "scrapeplan"


def pinned() -> list[str]:
    """Returns requirement lines for scrapeplan and its dependencies, at the installed versions."""
    installed = metadata.distribution(_NAME)
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    return [own_line(origin, installed.version), *sorted(set(_dependency_pins(_NAME, "", set())))]


def own_line(origin: Json, version: str) -> str:
    """Returns the requirement for scrapeplan itself. `origin` is its direct_url.json."""
    if "url" not in origin:
        return f"{_NAME}=={version}"
    url, fragment = _without_credentials(origin["url"]), []
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if digest := origin.get("archive_info", {}).get("hashes", {}).get("sha256"):
        fragment.append(f"sha256={digest}")
    if folder := origin.get("subdirectory"):
        fragment.append(f"subdirectory={folder}")
    return f"{_NAME} @ {url}#{'&'.join(fragment)}".removesuffix("#")


def caveat(line: str, file: str = "requirements.txt") -> str:
    """Returns a note on what a CI runner may lack to install scrapeplan from this requirement."""
    if "==" in line.partition(" ")[0]:
        return (
            f"This copy does not record where it came from, so {file} asks for it by "
            "name. scrapeplan is not on PyPI: put the URL of your copy there."
        )
    url = line.partition(" @ ")[2]
    if url.removeprefix("git+").startswith("file:"):
        return (
            f"{file} installs scrapeplan from a path on this machine. For CI, put a URL "
            "there that the runner can reach, or commit a wheel and give its path."
        )
    if url.startswith("git+http"):
        return (
            f"{file} installs scrapeplan from git, with no credentials. If that repository is "
            "private, give CI a token that can read it, as the secret SCRAPEPLAN_GIT_TOKEN. "
            "Forks get no secret: for them, commit a wheel and give its path."
        )
    return (
        f"{file} installs scrapeplan from a URL, and CI has no key or password for it. If it needs "
        "one, use a git+https URL and the secret SCRAPEPLAN_GIT_TOKEN, or commit a wheel and give "
        "its path."
    )


def _without_credentials(url: str) -> str:
    """Returns the URL without its user, password and query, any of which may be a token."""
    parts = urlsplit(url)
    host = parts.netloc.rpartition("@")[2]
    # SSH needs its user, which is no secret.
    user = f"{parts.username}@" if parts.scheme == "ssh" and parts.username else ""
    return urlunsplit((parts.scheme, user + host, parts.path, "", ""))


def _dependency_pins(name: str, extra: str, seen: set[tuple[str, str]]) -> Iterator[str]:
    """Yields `name==version` for each installed dependency of a package, at any depth."""
    if (name, extra) in seen:
        return
    seen.add((name, extra))
    for needed in map(Requirement, metadata.requires(name) or ()):
        inner = canonicalize_name(needed.name)
        # The environment brings its own pip.
        if inner == "pip" or (needed.marker and not needed.marker.evaluate({"extra": extra})):
            continue
        try:
            yield f"{inner}=={metadata.version(inner)}"
        except metadata.PackageNotFoundError:
            continue  # An editable install may be behind its own list. pip then chooses.
        for inner_extra in ("", *needed.extras):
            yield from _dependency_pins(inner, inner_extra, seen)
