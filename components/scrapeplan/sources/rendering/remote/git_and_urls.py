"""Other git repositories, and files that are given by URL. Nothing that they hold is run."""

import gzip
import io
import os
import re
import tarfile
import time
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError

from scrapeplan.sources.rendering import programs
from scrapeplan.sources.rendering.helm import version_ranges
from scrapeplan.sources.rendering.records import BrokenError, RenderError, digest
from scrapeplan.sources.rendering.remote import downloads
from scrapeplan.sources.rendering.remote.downloads import Download
from scrapeplan.sources.rendering.repository import (
    FETCHED,
    MAX_FILE_BYTES,
    FetchedTree,
    Repository,
    url_key,
)
from scrapeplan.sources.rendering.session import Session

MAX_TREE_BYTES = 512 * 2**20

_GIT_URL = re.compile(r"(?i)((https?|ssh|git)://\w|\w[\w.-]*@\w[\w.-]*:)\S+")
# What git allows in a ref, without the characters that have a meaning in a refspec.
_REVISION = re.compile(r"\w[^\x00-\x20~^:?*\[\\]*")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}")
# Overrides the fetched tree's .gitattributes, which could run a filter, or hide or rewrite files.
_PLAIN_ATTRIBUTES = b"* -filter -export-ignore -export-subst -ident -text -working-tree-encoding\n"
_GIT_OPTIONS = (
    *("-c", f"core.hooksPath={os.devnull}"),
    *("-c", "gc.auto=0", "-c", "maintenance.auto=false"),
    # Keep what is fetched in one pack file, so that the limit on a file's size applies to it.
    *("-c", "fetch.unpackLimit=1"),
)
# Git sets these for its hooks. They would point our commands at the user's own repository.
_REPOSITORY_VARIABLES = re.compile(
    r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|.*OBJECT_DIRECTOR.*|SHALLOW_FILE|NAMESPACE)"
)


class NoFileError(RenderError):
    """The host answers, but not with the file that was asked for."""


def is_pinned(revision: str) -> bool:
    """Returns whether a revision is a commit or a version tag, which are taken never to move."""
    return bool(_COMMIT.fullmatch(revision)) or version_ranges.is_exact(revision.rpartition("/")[2])


def is_ours(session: Session, repository: Repository, url: str) -> bool:
    """Returns whether a git URL is a remote of this repository, or one of its `mirrors`."""
    return url_key(url) in (*repository.remotes, *map(url_key, session.settings.mirrors))


def git_tree(session: Session, url: str, revision: str = "", is_range: bool = False) -> FetchedTree:
    """Returns the files of a git repository at a branch, tag or commit. "" is the default branch.

    With `is_range`, the revision is a range of versions, and the newest tag in it is fetched.
    """
    download = _git_download(session, url, revision, is_range)
    revision, title, version = revision or "HEAD", download.title, download.version
    downloads.require_known(download)
    if not _GIT_URL.fullmatch(url):
        raise RenderError(f"{title} is not fetched, since its URL is not HTTP, SSH or git")
    if not (is_range or _REVISION.fullmatch(revision)):
        raise BrokenError(f'"{revision}" is not the name of a branch, tag or commit')

    def fetch_and_unpack() -> FetchedTree:
        archive = downloads.get(
            session, download, lambda: _archive(session, url, revision, is_range)
        )
        name = re.sub(r"[^\w.@-]", "+", f"{url_key(url)}@{revision}", flags=re.ASCII)[-100:]
        name = f"{name}-{digest(url, version)[:8]}"
        folder = session.scratch / "fetched" / name
        return FetchedTree(f"{FETCHED}/{name}", folder, _unpack(archive, folder, title))

    return session.once(f"tree {url} {version}", fetch_and_unpack)


def has_git_tree(session: Session, url: str, revision: str) -> bool:
    """Returns whether the cache has a repository at this revision."""
    return downloads.cached(_git_download(session, url, revision, is_range=False)) is not None


def _git_download(session: Session, url: str, revision: str, is_range: bool) -> Download:
    revision = revision or "HEAD"
    title = f"the repository {downloads.without_credentials(url)} at {revision}"
    version = f"git {revision} range={is_range} anonymous={_is_anonymous(session, url)}"
    return Download(title, url, version, is_pinned(revision) and not is_range)


def _is_anonymous(session: Session, url: str) -> bool:
    """Whether git must fetch this URL without the user's credentials.

    A fork must not use them to read another private repository on the same host.
    """
    return session.is_untrusted and not downloads.is_named_by_base(session, url)


def _archive(session: Session, url: str, revision: str, is_range: bool) -> bytes:
    """Fetches one commit into an empty bare repository, and returns its files as a .tar.gz."""
    with session.staged({"info/attributes": _PLAIN_ATTRIBUTES}) as folder:
        env = _git_environment(folder, _is_anonymous(session, url))

        def git(*arguments: str) -> str:
            command = [*programs.git(), f"--git-dir={folder}", *_GIT_OPTIONS, *arguments]
            try:
                return programs.run(session, command, env, max_file_bytes=MAX_TREE_BYTES)
            except BrokenError as error:
                message = programs.in_one_line(str(error), session).removeprefix("fatal: ")
                # Argo CD accepts an abbreviated commit, which git cannot fetch.
                is_absent = "find remote ref" in message and not _SHORT_COMMIT.fullmatch(revision)
                raise (BrokenError if is_absent else RenderError)(f"git says: {message}") from error

        git("init", "--bare", "--quiet", "--template=")
        wanted = revision
        if is_range:
            tags = re.findall(r"refs/tags/(\S+)", git("ls-remote", "--tags", "--refs", "--", url))
            if (tag := version_ranges.newest_in_range(session, revision, tags)) is None:
                raise BrokenError("it has no tag in that range")
            wanted = f"refs/tags/{tag}"
        git("fetch", "--quiet", "--depth=1", "--no-tags", "--no-recurse-submodules", url, wanted)
        git("archive", "--format=tar", f"--output={folder / 'tree.tar'}", "FETCH_HEAD")
        # The limit on files applies only on Linux, and only once git has started.
        if (folder / "tree.tar").stat().st_size > MAX_TREE_BYTES:
            raise RenderError(f"it is larger than {MAX_TREE_BYTES >> 20} MiB")
        return gzip.compress((folder / "tree.tar").read_bytes(), compresslevel=1)


def _git_environment(scratch: Path, is_anonymous: bool) -> dict[str, str]:
    """Returns the user's environment, or one that gives git no credentials. Git never prompts."""
    if is_anonymous:
        env = {k: v for k, v in os.environ.items() if k == "PATH" or k.lower().endswith("_proxy")}
        env |= {"HOME": str(scratch), "GIT_CONFIG_NOSYSTEM": "1"}
        protocols = "http:https"
    else:
        env = {k: v for k, v in os.environ.items() if not _REPOSITORY_VARIABLES.fullmatch(k)}
        # Only the user's own `url.<base>.insteadOf` can lead to `file`.
        protocols = "http:https:ssh:git:file"
    return env | {"GIT_ALLOW_PROTOCOL": protocols, "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def _unpack(archive: bytes, folder: Path, title: str) -> frozenset[str]:
    """Writes the archive's files and links into a folder, and returns the submodules' paths."""
    links, empty_folders = {}, set[str]()
    try:
        folder.mkdir(parents=True)
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:gz") as tar:
            for member in tar:
                if {"", "..", ".git"} & set(member.name.lower().split("/")):
                    raise RenderError(f"{title} has a file outside its tree")
                path = folder / member.name
                empty_folders.discard(member.name.rpartition("/")[0])
                if member.isdir():
                    path.mkdir(exist_ok=True)
                    empty_folders.add(member.name)
                elif member.issym():
                    links[path] = member.linkname
                elif file := tar.extractfile(member):
                    path.write_bytes(file.read())
        # Links are made last, so that nothing is written through one.
        for path, target in links.items():
            if path.parent.resolve() != path.parent:
                raise RenderError(f"{title} has a file outside its tree")
            path.symlink_to(target)
    except OSError as error:
        raise RenderError(f"{title} cannot be unpacked here ({error.strerror})") from error
    # Git stores no empty folder, so each one in the archive is a submodule.
    return frozenset(empty_folders)


def file_at(session: Session, url: str, check: Callable[[bytes], object] = len) -> bytes:
    """Returns the file at an HTTP URL. `check` raises for content that must not be cached."""
    segments = url.partition("?")[0].split("/")[3:]
    title = f"the file {downloads.without_credentials(url)}"
    if not url.lower().startswith(("http://", "https://")):
        raise RenderError(f"{title} is not fetched, since its URL is not HTTP")

    def fetch() -> bytes:
        content = _http_get(url, programs.seconds_left(session))
        check(content)
        return content

    return downloads.get(
        session, Download(title, url, "file", any(map(is_pinned, segments))), fetch
    )


def _http_get(url: str, seconds: float) -> bytes:
    from urllib.request import build_opener  # Slow to import, and seldom needed.

    def read() -> bytes:
        deadline, content = time.monotonic() + seconds, bytearray()
        with build_opener().open(url, timeout=seconds) as response:
            while chunk := response.read1(2**20):
                content += chunk
                if len(content) > MAX_FILE_BYTES:
                    raise RenderError(f"it is larger than {MAX_FILE_BYTES >> 20} MiB")
                if time.monotonic() > deadline:
                    raise TimeoutError
            if response.length:
                raise RenderError("the download was cut short")
        return bytes(content)

    try:
        return programs.run_in_thread(read, seconds)
    except TimeoutError as error:
        raise programs.TooSlowError(f"it did not arrive in {seconds:.0f} s") from error
    except HTTPError as error:
        error.close()
        raise NoFileError(f"the host answers with the status {error.code}") from error
    except (HTTPException, ValueError) as error:
        raise RenderError("its URL or the host's answer is not valid") from error
    except OSError as error:
        raise RenderError(str(getattr(error, "reason", error))) from error
