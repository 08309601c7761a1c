"""Remote charts. Helm fetches them, with its own credentials, and they are cached."""

import ipaddress
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from scrapeplan.sources.rendering import programs
from scrapeplan.sources.rendering.helm import version_ranges
from scrapeplan.sources.rendering.records import BrokenError, RenderError
from scrapeplan.sources.rendering.remote import downloads
from scrapeplan.sources.rendering.remote.downloads import Download
from scrapeplan.sources.rendering.repository import MAX_FILE_BYTES
from scrapeplan.sources.rendering.session import Session

_NAME = re.compile(r"\w[\w./-]*")
_NOT_FOUND = re.compile(r"not found|no chart (version|name)|could not locate a version")


@dataclass(frozen=True, slots=True)
class Remote:
    """The address of a remote chart. `url` is a repository's, or with no `name` the chart's."""

    url: str
    name: str = ""
    # A version, a range, or empty for the newest.
    version: str = ""
    # For OCI, in place of a version: ":TAG" or "@DIGEST".
    pin: str = ""
    plain_http: bool = False

    @property
    def address(self) -> str:
        return f"{self.url.rstrip('/')}/{self.name}".rstrip("/")

    def __str__(self) -> str:
        url = re.sub(r"(?<=://)[^/]*@|\?.*", "", self.url).rstrip("/")
        if self.name:
            return " ".join(filter(None, (self.name, self.version, "from", url)))
        return f"{url}{self.pin} {self.version}".strip()


def archive(session: Session, remote: Remote, unpack: Callable[[bytes], object]) -> bytes:
    """Returns a chart's archive. One that `unpack` rejects is not cached."""
    version = remote.version or remote.pin[1:]
    is_pinned = version_ranges.is_exact(version) or remote.pin.startswith("@")
    download = Download(f"the chart {remote}", remote.address, version, is_pinned)

    def fetch() -> bytes:
        file_name, content = _pull(session, remote)
        try:
            unpack(content)
        except BrokenError as error:
            # A proxy's error page or a cut transfer says nothing about the chart itself.
            raise RenderError("what the host sent is not a valid chart archive") from error
        # A later change that pins the version which a range stood for needs no download.
        if not is_pinned and (
            named := re.search(rf"-({version_ranges.EXACT.pattern})\.tgz$", file_name)
        ):
            downloads.store(session, replace(download, version=named[1]), content)
        return content

    return downloads.get(session, download, fetch)


def repository_url(session: Session, name: str) -> str:
    """Returns the URL that `helm repo add` was given for a name."""
    if url := _added_repositories(session).get(name):
        return url
    raise RenderError(f'Helm knows no repository "{name}". Add it with `helm repo add`')


def _pull(session: Session, remote: Remote) -> tuple[str, bytes]:
    """Returns the file name and the content of the archive that `helm pull` downloads."""
    host, scheme = downloads.host_of(remote.url), remote.url.partition("://")[0].lower()
    if "://" in remote.url and not host and scheme != "file":
        raise BrokenError("its URL is not valid")
    if remote.name and not _NAME.fullmatch(remote.name):
        raise BrokenError(f'"{remote.name}" is not the name of a chart')
    # Any other scheme is a plugin's, and only the user's own `helm repo add` vouches for that.
    if scheme not in ("http", "https", "oci") and not _added_name(session, remote.url):
        raise RenderError("it needs a Helm plugin")
    attempts = [["--plain-http"]] if remote.plain_http else [[]]
    if scheme == "oci" and _is_loopback(host) and not remote.plain_http:
        attempts.insert(0, ["--plain-http"])
    problems = []
    for flags in attempts:
        with session.staged({}) as folder:
            try:
                _helm_pull(session, remote, folder, flags)
            except BrokenError as error:
                problems.append(programs.in_one_line(str(error), session))
                continue
            for file in (folder / "chart").iterdir():
                if file.stat().st_size <= MAX_FILE_BYTES:
                    return file.name, file.read_bytes()
            problems.append(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    # A host that answers, and lacks the chart, would tell Flux and Argo CD the same.
    is_absent = _NOT_FOUND.search(problems[0]) and "cannot be reached" not in problems[0]
    raise (BrokenError if is_absent else RenderError)(problems[0])


def _helm_pull(session: Session, remote: Remote, folder: Path, flags: list[str]) -> None:
    """Runs `helm pull` once, which leaves the archive in `folder`/chart."""
    (folder / "chart").mkdir()
    # Helm 3 takes a tag that is a version only as a flag.
    if version_ranges.is_exact(remote.pin[1:]):
        remote = replace(remote, version=remote.pin[1:], pin="")
    # Helm gets a cache of its own. It would blame the host if it could not write to the user's.
    caches = ("HELM_CACHE_HOME", "HELM_CONTENT_CACHE", "HELM_REPOSITORY_CACHE")
    env = os.environ | {"KUBECONFIG": os.devnull} | dict.fromkeys(caches, str(folder / "cache"))
    chart = remote.address + remote.pin
    if remote.name and not remote.url.startswith("oci://"):
        # Helm uses stored credentials only for a repository that is given by its name.
        if added := _added_name(session, remote.url):
            env["HELM_REPOSITORY_CACHE"] = str(session.scratch / "indexes")
            update = [
                *programs.helm(session),
                "repo",
                "update",
                "--fail-on-repo-update-fail",
                added,
            ]
            session.once(f"index {added}", lambda: _update_index(session, update, env))
            chart = f"{added}/{remote.name}"
        else:
            chart, flags = remote.name, [*flags, f"--repo={remote.url}"]
    flags = [*flags, f"--destination={folder / 'chart'}"]
    flags += [f"--version={remote.version}"] if remote.version else []
    programs.run(session, [*programs.helm(session), "pull", *flags, "--", chart], env)


def _update_index(session: Session, command: list[str], env: dict[str, str]) -> None:
    try:
        programs.run(session, command, env)
    except BrokenError as error:
        if "unknown flag" not in str(error):
            raise
        # Helm 4 always fails on a failed update, and no longer has the flag.
        programs.run(session, [word for word in command if not word.startswith("--")], env)


def _added_repositories(session: Session) -> dict[str, str]:
    """Returns the URL of each repository in `helm repo list`, by its name."""

    def ask() -> dict[str, str]:
        with suppress(BrokenError, ValueError):
            listed = programs.run(
                session, [*programs.helm(session), "repo", "list", "--output=json"]
            )
            return {entry["name"]: entry["url"] for entry in json.loads(listed) or ()}
        return {}

    return session.once("helm repo list", ask)


def _added_name(session: Session, url: str) -> str | None:
    """Returns the name under which `helm repo add` knows a URL, if it does."""
    added = _added_repositories(session).items()
    return next((name for name, known in added if known.rstrip("/") == url.rstrip("/")), None)


def _is_loopback(host: str) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost"
