"""A kustomization's remote entries: bases in other git repositories, and resources at URLs."""

import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import parse_qs

from scrapeplan.inventory.resources import Json
from scrapeplan.parsing import documents
from scrapeplan.sources import files
from scrapeplan.sources.rendering.remote import git_and_urls
from scrapeplan.sources.rendering.repository import MANIFEST_SUFFIXES, Repository, objects_of
from scrapeplan.sources.rendering.session import Session

_REMOTE = re.compile(r"(?i)(git::)?([a-z][\w+]*://|[\w.-]+@[\w.-]+[:/]|github\.com[:/])")
_HOST = re.compile(r"(?i)[a-z][\w+]*://[^/]*/|[\w.-]+@[\w.-]+[:/]")
# Where a repository's path ends and the folder in it begins. Kustomize tries these in this order.
_REPOSITORY_PATHS = (r"(.*?_git/[^/]*)/*(.*)", r"(.*?)//(.*)", r"(.*?\.git)(?:/|$)(.*)")
_OWNER_AND_NAME = r"([^/]*/?[^/]*)/?(.*)"
_DEFAULT_BRANCHES = ("", "HEAD", "main", "master")


class GitBase(NamedTuple):
    url: str
    folder: str
    revision: str


def is_remote(entry: str) -> bool:
    return bool(_REMOTE.match(entry))


def parse(entry: str) -> GitBase:
    """Splits an entry such as `https://host/team/repo//deploy?ref=v1`, as Kustomize does."""
    address, _, query = re.sub("(?i)^git::", "", entry).partition("?")
    address = re.sub(r"(?i)^github\.com[:/]", "https://github.com/", address)
    host = match[0] if (match := _HOST.match(address)) else ""
    splits = (
        re.fullmatch(f"(?s){p}", address[len(host) :])
        for p in (*_REPOSITORY_PATHS, _OWNER_AND_NAME)
    )
    repository, folder = next(filter(None, splits)).groups()
    if "://" not in host:
        host = host.replace("/", ":")
    parameters = parse_qs(query)
    revision = parameters.get("ref") or parameters.get("version") or [""]
    return GitBase(host + repository, folder.strip("/") or ".", revision[0])


def own_path(session: Session, repository: Repository, entry: str) -> str | None:
    """Returns the local folder if an entry's URL points at this repository's default branch.

    The checked-out tree is used for that branch, so an edit to the base shows in its overlays.
    """
    if entry.partition("?")[0].endswith(MANIFEST_SUFFIXES):
        return None  # A release's asset or a raw file has a URL below the repository's.
    base = parse(entry)
    is_ours = repository.copies is None and git_and_urls.is_ours(session, repository, base.url)
    return (
        repository.join(".", base.folder)
        if is_ours and base.revision in _DEFAULT_BRANCHES
        else None
    )


def fetch(session: Session, repository: Repository, entry: str) -> str | bytes:
    """Returns the path of a base in its fetched repository, or the content of a resource."""
    base, address = parse(entry), entry.partition("?")[0]
    path = address.partition("://")[2]
    is_git = any(re.fullmatch(pattern, path) for pattern in _REPOSITORY_PATHS)
    if entry.lower().startswith(("http://", "https://")) and not is_git:
        if address.endswith(MANIFEST_SUFFIXES):
            return git_and_urls.file_at(session, entry, objects_in)
        # The URL does not say what it is. Kustomize, too, tries a file before a repository.
        if not git_and_urls.has_git_tree(session, base.url, base.revision):
            with suppress(git_and_urls.NoFileError):
                return git_and_urls.file_at(session, entry, objects_in)
    tree = git_and_urls.git_tree(session, base.url, base.revision)
    return repository.with_tree(tree).join(tree.top, base.folder)


def objects_in(content: bytes) -> list[Json]:
    """Returns the objects in a downloaded file. Raises if it is something else, such as HTML."""
    with suppress(documents.DocumentError):
        parsed = documents.parse(files.decoded(content, "replace"), last_key_wins=True)
        if objects := list(objects_of([document.data for document in parsed])):
            return objects
    raise git_and_urls.NoFileError("what the host sent holds no Kubernetes object")
