"""Remote charts. Helm fetches them, with its own credentials, and they are cached."""

import hashlib
import ipaddress
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlsplit

from scrapeplan.sources.rendering import cache, programs
from scrapeplan.sources.rendering.records import BrokenError, RenderError, digest
from scrapeplan.sources.rendering.repository import MAX_FILE_BYTES
from scrapeplan.sources.rendering.session import Session

# How long a range such as 69.x keeps the version that it last stood for.
RANGE_SECONDS = 3600

_EXACT = re.compile(r"v?\d+\.\d+\.\d+([-+][\w.+-]*)?")
_NAME = re.compile(r"\w[\w./-]*")
_NOT_FOUND = re.compile(r"not found|no chart (version|name)|could not locate a version")
_NAMED_HOST = re.compile(
    r"""(?m)^[^#\n]*?\b(?:(?:url|repo|repository)["']?: *["']?(?:https?|oci)://"""
    r"""|repoURL["']?: *["']?(?:\w+://)?)(?:[^@/\s]*@)?([\w.:\[\]-]+)"""
)


@dataclass(frozen=True, slots=True)
class Remote:
    """`url` is a repository's, or the chart's own if there is no `name`."""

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


def is_exact(version: str) -> bool:
    return bool(_EXACT.fullmatch(version))


def hosts_named_in(texts: Iterable[str]) -> frozenset[str]:
    """Returns the hosts, with any port, of the repositories that some YAML names."""
    return frozenset(host.lower() for text in texts for host in _NAMED_HOST.findall(text))


def archive(session: Session, remote: Remote) -> bytes:
    return session.once(f"chart {remote!r}", lambda: _archive(session, remote))


def repository_url(session: Session, name: str) -> str:
    """Returns the URL that `helm repo add` was given for a name."""
    if url := _added(session).get(name):
        return url
    raise RenderError(f'Helm knows no repository "{name}". Add it with `helm repo add`')


def _archive(session: Session, remote: Remote) -> bytes:
    is_fixed = is_exact(remote.version or remote.pin[1:]) or remote.pin.startswith("@")
    if fresh := _cached(remote, None if is_fixed else RANGE_SECONDS):
        return fresh
    try:
        file_name, content = _pull(session, remote)
    except RenderError:
        if stale := _cached(remote, None):
            return stale
        raise
    checksum = hashlib.sha256(content).hexdigest()
    cache.write(f"charts/{checksum}.tgz", content)
    found = re.search(rf"-({_EXACT.pattern})\.tgz$", file_name)
    for version in {remote.version or remote.pin[1:], *(found.groups()[:1] if found else ())}:
        cache.write(f"charts/{digest(remote.address, version)}", checksum.encode())
    return content


def _cached(remote: Remote, max_age: float | None) -> bytes | None:
    name = digest(remote.address, remote.version or remote.pin[1:])
    checksum = (cache.read(f"charts/{name}", max_age) or b"").decode(errors="replace")
    content = cache.read(f"charts/{checksum}.tgz") if checksum.isalnum() else None
    return content if content and hashlib.sha256(content).hexdigest() == checksum else None


def _pull(session: Session, remote: Remote) -> tuple[str, bytes]:
    host = _allowed_host(session, remote)
    attempts = [["--plain-http"]] if remote.plain_http else [[]]
    if remote.url.startswith("oci://") and _is_loopback(host) and not remote.plain_http:
        attempts.insert(0, ["--plain-http"])
    problems = []
    for flags in attempts:
        with session.staged({}) as folder:
            try:
                _helm_pull(session, remote, folder, flags)
            except programs.TooSlowError as error:
                session.silent_hosts.add(host)
                raise RenderError(f"the chart {remote} cannot be fetched: {error}") from error
            except BrokenError as error:
                problems.append(programs.in_one_line(str(error), session))
                continue
            for file in (folder / "chart").iterdir():
                if file.stat().st_size <= MAX_FILE_BYTES:
                    return file.name, file.read_bytes()
            problems.append(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
    said = re.sub(r"(?<=://)[^/\s]*@", "", problems[0])
    # A host that answers, and lacks the chart, would tell Flux and Argo CD the same.
    is_absent = _NOT_FOUND.search(said) and "cannot be reached" not in said
    raise (BrokenError if is_absent else RenderError)(
        f"the chart {remote} cannot be fetched: {said}"
    )


def _allowed_host(session: Session, remote: Remote) -> str:
    if not session.fetches:
        raise RenderError(f"the chart {remote} is not in the cache, and --no-fetch was given")
    try:
        parts = urlsplit(remote.url)
    except ValueError as error:
        raise BrokenError(f"the chart {remote} has no valid URL") from error
    host = parts.netloc.rpartition("@")[2].lower()
    if remote.name and not _NAME.fullmatch(remote.name):
        raise BrokenError(f'"{remote.name}" is not the name of a chart')
    # Any other scheme is a plugin's, and only the user's own `helm repo add` vouches for that.
    if parts.scheme not in ("http", "https", "oci") and not _added_name(session, remote.url):
        raise RenderError(f"the chart {remote} needs a Helm plugin")
    if session.is_untrusted and host not in session.hosts:
        raise RenderError(f"the chart {remote} is not fetched, since the base does not name {host}")
    if host in session.silent_hosts:
        raise RenderError(f"the chart {remote} cannot be fetched: {host} does not answer")
    return host


def _helm_pull(session: Session, remote: Remote, folder: Path, flags: list[str]) -> None:
    (folder / "chart").mkdir()
    # Helm 3 takes a tag that is a version only as a flag.
    if is_exact(remote.pin[1:]):
        remote = replace(remote, version=remote.pin[1:], pin="")
    env, chart = os.environ | {"KUBECONFIG": os.devnull}, remote.address + remote.pin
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
            session.once(f"index {added}", lambda: _update(session, update, env))
            chart = f"{added}/{remote.name}"
        else:
            env["HELM_REPOSITORY_CACHE"] = str(folder / "indexes")
            chart, flags = remote.name, [*flags, f"--repo={remote.url}"]
    flags = [*flags, f"--destination={folder / 'chart'}"]
    flags += [f"--version={remote.version}"] if remote.version else []
    programs.run(session, [*programs.helm(session), "pull", *flags, "--", chart], env)


def _update(session: Session, command: list[str], env: dict[str, str]) -> None:
    try:
        programs.run(session, command, env)
    except BrokenError as error:
        if "unknown flag" not in str(error):
            raise
        # Helm 4 always fails on a failed update, and no longer has the flag.
        programs.run(session, [each for each in command if not each.startswith("--")], env)


def _added(session: Session) -> dict[str, str]:
    def ask() -> dict[str, str]:
        with suppress(BrokenError, ValueError):
            listed = programs.run(
                session, [*programs.helm(session), "repo", "list", "--output=json"]
            )
            return {each["name"]: each["url"] for each in json.loads(listed) or ()}
        return {}

    return session.once("helm repo list", ask)


def _added_name(session: Session, url: str) -> str | None:
    added = _added(session).items()
    return next((name for name, known in added if known.rstrip("/") == url.rstrip("/")), None)


def _is_loopback(host: str) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    with suppress(ValueError):
        return ipaddress.ip_address(name).is_loopback
    return name == "localhost"
