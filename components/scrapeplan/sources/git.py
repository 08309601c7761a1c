"""The files of a commit. Neither the working tree nor the index is touched."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from scrapeplan.errors import InputError

# A split index or a file monitor would write into the repository.
_READ_ONLY = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false")
_SUBMODULE = "160000"
_USUAL_BRANCHES = ("main", "master", "trunk")


def root(folder: Path = Path()) -> Path | None:
    """Returns the top of the working tree that a folder is in."""
    top = _try_git(folder, "rev-parse", "--show-toplevel")
    return Path(top).resolve() if top else None


def remotes(repository: Path) -> list[str]:
    """Returns the URL of each remote, both as it is written and as `insteadOf` rewrites it."""
    written = _try_git(repository, "config", "--get-regexp", r"^remote\..*\.(push)?url$") or ""
    lines = f"{written}\n{_try_git(repository, 'remote', '--verbose') or ''}".splitlines()
    return [words[1] for line in lines if len(words := line.split()) > 1]


def ignored(repository: Path) -> set[str]:
    """Returns the untracked files and folders that git ignores."""
    flags = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    return {
        path.rstrip("/") for path in (_try_git(repository, "ls-files", *flags) or "").split("\0")
    }


def default_branch(folder: Path) -> str:
    """Returns the default branch of the repository that a folder is in, or will be, or `main`."""
    folder = next(
        parent for parent in (folder.resolve(), *folder.resolve().parents) if parent.is_dir()
    )
    if remote := _try_git(folder, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
        return remote.removeprefix("refs/remotes/origin/")
    # With no origin/HEAD, a usual name is a better guess than the checked-out branch.
    for usual in _USUAL_BRANCHES:
        if _try_git(folder, "for-each-ref", f"refs/heads/{usual}", f"refs/remotes/origin/{usual}"):
            return usual
    return _try_git(folder, "branch", "--show-current") or "main"


def find_commit(ref: str) -> str | None:
    """Returns the hash of the commit that a ref names, or None."""
    arguments = ("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
    return _try_git(Path(), *arguments)


def has_commit(repository: Path, commit: str) -> bool:
    return _try_git(repository, "cat-file", "-t", "--end-of-options", commit) == "commit"


def commit(ref: str) -> str:
    """Returns the hash of the commit that `--base` names. Raises InputError with a fix."""
    if resolved := find_commit(ref):
        return resolved
    problem = f'--base: "{ref}" is neither a folder nor a commit'
    try:
        is_shallow = _git(Path(), "rev-parse", "--is-shallow-repository") == "true"
    except InputError as error:
        raise InputError(f"{problem}, as there is no repository to look in. {error}") from error
    guesses = (f"origin/{ref}", *(_USUAL_BRANCHES if ref in _USUAL_BRANCHES else ()))
    if guess := next(filter(find_commit, guesses), None):
        raise InputError(f'{problem}. Did you mean "{guess}"?')
    if is_shallow:
        raise InputError(
            f"{problem} of this clone, which is shallow and so lacks most of them. Fetch it with "
            "`git fetch --depth=1 origin COMMIT-OR-BRANCH` and give --base FETCH_HEAD, or set "
            "`fetch-depth: 0` for actions/checkout."
        )
    raise InputError(f"{problem}. Check the name, or run `git fetch`.")


def merge_base(commit: str) -> str | None:
    """Returns the commit at which the checked-out branch left another, if the clone has it."""
    return _try_git(Path(), "merge-base", commit, "HEAD")


def file_at(commit: str, path: str) -> bytes:
    """Returns the content of a commit's file, by its path from the root. Raises if it has none."""
    return os.fsencode(_git(Path(), "cat-file", "blob", f"{commit}:{path}"))


def changed_paths(repository: Path, commit: str) -> set[str]:
    """Returns each path that differs between a commit and the working tree.

    These are files, links and submodules, from the repository's root. Untracked files count
    unless git ignores them.
    """
    flags = ("--name-only", "--no-renames", "--no-ext-diff", "--ignore-submodules=none", "-z")
    index = repository / _git(repository, "rev-parse", "--git-path", "index")
    # `git diff` refreshes the index, so it gets a copy.
    with tempfile.TemporaryDirectory(prefix="scrapeplan-index-") as scratch:
        if index.exists():
            shutil.copy2(index, f"{scratch}/index")
        env = {"GIT_INDEX_FILE": f"{scratch}/index"}
        tracked = _git(repository, "diff", *flags, commit, "--", env=env)
    untracked = _git(repository, "ls-files", "--others", "--exclude-standard", "-z")
    return {path.rstrip("/") for path in f"{tracked}\0{untracked}".split("\0") if path}


def ancestry(folder: Path, most: int = -1) -> list[str]:
    """Returns the commit that a folder is checked out at, and then its ancestors."""
    return (_try_git(folder, "rev-list", f"--max-count={most}", "HEAD", "--") or "").split()


def export(repository: Path, commit: str, into: Path) -> list[Path]:
    """Writes a commit's files into a folder. Returns the submodules whose commit is not fetched.

    `git archive` would leave out whatever is marked export-ignore, and so hide its deletion.
    """
    into.mkdir(parents=True, exist_ok=True)
    index = into.with_name(f".{into.name}.index")
    env = {"GIT_INDEX_FILE": str(index), "GIT_LFS_SKIP_SMUDGE": "1"}
    _git(repository, "read-tree", commit, env=env)
    _git(repository, "checkout-index", "--all", f"--prefix={into}/", env=env)
    absent = []
    for entry in _git(repository, "ls-files", "--stage", "-z", env=env).split("\0"):
        if entry.startswith(_SUBMODULE):
            details, _, name = entry.partition("\t")
            inner, wanted = repository / name, details.split()[1]
            if (inner / ".git").exists() and _try_git(inner, "cat-file", "-t", wanted):
                absent += export(inner, wanted, into / name)
            else:
                absent.append(inner)
    return absent


def _try_git(folder: Path, *arguments: str) -> str | None:
    """Returns git's output, or None if it fails."""
    try:
        return _git(folder, *arguments)
    except InputError:
        return None


def _git(folder: Path, *arguments: str, env: dict[str, str] | None = None) -> str:
    """Runs git in a folder and returns its output. Raises InputError if it fails."""
    try:
        done = subprocess.run(
            ["git", *_READ_ONLY, *arguments],
            cwd=folder,
            env=os.environ | (env or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError as error:
        raise InputError(f"git cannot be run ({error.strerror}). Put it on PATH.") from error
    if done.returncode:
        raise InputError(f"git says: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout).removesuffix("\n")
