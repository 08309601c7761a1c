"""What charts, git repositories and files at URLs share: the permission to fetch, and the cache."""

import hashlib
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from urllib.parse import urlsplit

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.sources.rendering.deployers import secret_placeholders
from scrapeplan.sources.rendering.programs import TooSlowError
from scrapeplan.sources.rendering.records import BrokenError, RenderError, digest
from scrapeplan.sources.rendering.remote import cache
from scrapeplan.sources.rendering.repository import url_key
from scrapeplan.sources.rendering.session import Session

# How long a version range or a branch keeps the content that it last stood for.
FRESH_SECONDS = 3600

_SCP_LIKE = re.compile(r"([\w.-]+@[\w.-]+|github\.com)[:/](?!/)(.*)")
_URL = r"""(?:(?:https?|oci|ssh|git)://|git@|\bgithub\.com/)[^\s"',\]}]+"""
_REPOSITORY_URL = re.compile(
    rf"""\b(?:url|repo|repository)["']?: *["']?({_URL})|\brepoURL["']?: *["']?([^\s"',\]}}]+)"""
)
_KUSTOMIZATION = re.compile(r"(?m)^(resources|bases|components):")
_COMMENT = re.compile(r"(?m)(^|\s)#.*")


@dataclass(frozen=True, slots=True)
class Download:
    # What a message calls it, such as "the chart web 1.x from https://charts.example".
    title: str
    url: str
    # With `url`, identifies it in the cache.
    version: str
    # False for a version range or a branch, whose content changes over time.
    is_pinned: bool


def get(session: Session, download: Download, fetch: Callable[[], bytes]) -> bytes:
    """Returns a download from the cache, or else from `fetch`, which must reject bad content."""
    require_known(download)
    key = digest(download.url, download.version)
    return session.once(f"download {key}", lambda: _get(session, download, fetch))


def require_known(download: Download) -> None:
    """Raises if the URL or version has a placeholder, for which a host would say "not found"."""
    address = f"{without_credentials(download.url)} {download.version}"
    if UNKNOWN in address or secret_placeholders.has_stand_in(address):
        raise RenderError(
            "a chart, repository or file is not fetched, since its address or version is not "
            "known here"
        )


def _get(session: Session, download: Download, fetch: Callable[[], bytes]) -> bytes:
    if (fresh := cached(download, None if download.is_pinned else FRESH_SECONDS)) is not None:
        return fresh
    try:
        content = _fetch(session, download, fetch)
    except RenderError as error:
        # A host that answers "not found" would tell Flux and Argo CD the same.
        if isinstance(error, BrokenError) or (stale := cached(download)) is None:
            raise
        why = "--no-fetch was given" if not session.fetches else "it could not be fetched again"
        session.note(
            f"Using {download.title} as it was cached more than an hour ago, since {why}. "
            "A newer version may be deployed."
        )
        return stale
    store(session, download, content)
    return content


def _fetch(session: Session, download: Download, fetch: Callable[[], bytes]) -> bytes:
    """Calls `fetch` if the session may and the host answers. Errors never show credentials."""
    if not session.fetches:
        raise RenderError(f"{download.title} is not in the cache, and --no-fetch was given")
    host = host_of(download.url)
    if session.is_untrusted and host not in map(host_of, session.trusted_urls):
        raise RenderError(f"{download.title} is not fetched, since the base does not name {host}")
    if host in session.silent_hosts:
        raise RenderError(f"{download.title} cannot be fetched: {host} does not answer")
    try:
        return fetch()
    except RenderError as error:
        if isinstance(error, TooSlowError):
            session.silent_hosts.add(host)
        reason = re.sub(r"(?<=://)[^/\s]*@", "", str(error))
        raise error.reworded(f"{download.title} cannot be fetched: {reason}") from error


def cached(download: Download, max_age: float | None = None) -> bytes | None:
    """Returns the cached content, unless it is damaged or older than `max_age` seconds."""
    entry = cache.read(f"downloads/{digest(download.url, download.version)}", max_age)
    checksum = (entry or b"").decode(errors="replace")
    content = cache.read(f"downloads/{checksum}.data") if checksum.isalnum() else None
    is_intact = content is not None and hashlib.sha256(content).hexdigest() == checksum
    return content if is_intact else None


def store(session: Session, download: Download, content: bytes) -> None:
    """Caches a download's content under its checksum."""
    checksum = hashlib.sha256(content).hexdigest()
    cache.write(session, f"downloads/{checksum}.data", content)
    cache.write(session, f"downloads/{digest(download.url, download.version)}", checksum.encode())


def urls_named_in(texts: Iterable[str]) -> frozenset[str]:
    """Returns the URLs of the chart repositories, git repositories and bases in some YAML."""
    urls = set[str]()
    for commented in texts:
        text = _COMMENT.sub("", commented)
        urls.update(match[1] or match[2] for match in _REPOSITORY_URL.finditer(text))
        # Elsewhere, a bare URL may be an internal host, such as a Probe's target.
        if _KUSTOMIZATION.search(text):
            urls.update(re.findall(_URL, text))
    return frozenset(urls)


def is_named_by_base(session: Session, git_url: str) -> bool:
    """Returns whether the base of an untrusted change names this repository, or a path in it."""
    wanted = f"{url_key(git_url)}/"
    named = (re.sub(r"\.git\b|\?.*", "", url_key(url)) for url in session.trusted_urls)
    return any(f"{key}/".startswith(wanted) for key in named)


def host_of(url: str) -> str:
    """Returns the host with any port, or "" if the URL is not valid. The scheme is optional."""
    if scp_like := _SCP_LIKE.fullmatch(url):
        url = scp_like[1]
    try:
        return urlsplit(url if "://" in url else f"//{url}").netloc.rpartition("@")[2].lower()
    except ValueError:
        return ""


def without_credentials(url: str) -> str:
    """Returns a URL that is safe to show: with no user, no password and no query but `ref`."""
    address, _, query = re.sub(r"(?<=://)[^/]*@", "", url).partition("?")
    refs = [pair for pair in query.split("&") if pair.startswith(("ref=", "version="))]
    return f"{address}?{refs[0]}" if refs else address
