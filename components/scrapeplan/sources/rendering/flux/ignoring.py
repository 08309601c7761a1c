"""The files that source-controller leaves out of a GitRepository's artifact."""

import posixpath
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from wcmatch import glob

from scrapeplan.sources.rendering.records import RefusedError
from scrapeplan.sources.rendering.repository import Repository, fetched_top, parent

_IGNORE_FILE = ".sourceignore"
# sourceignore.DefaultPatterns. They apply only to a source that has no rule of its own.
_DEFAULTS = (
    *("*.jpg", "*.jpeg", "*.gif", "*.png", "*.wmv", "*.flv", "*.tar.gz", "*.zip"),
    *(".github/", ".circleci/", ".travis.yml", ".gitlab-ci.yml", "appveyor.yml", ".drone.yml"),
    *("cloudbuild.yaml", "codeship-services.yml", "codeship-steps.yml"),
    *(".goreleaser.yml", ".sops.yaml", ".flux.yaml"),
)


class ArtifactExclusion(NamedTuple):
    """What leaves a path out: words for a message, and the place of the rule if it is in a file."""

    by: str
    file: str | None = None
    line: int | None = None

    def refusal(self, path: str) -> RefusedError:
        """Returns the error of a Kustomization or a release that needs the path."""
        reason = f"it needs {path}, which is left out by {self.by}"
        fix = "Let the source include that path, or stop using it."
        return RefusedError(reason, fix, self.file, self.line)


class _IgnoreRule(NamedTuple):
    # The folder that the pattern is relative to.
    folder: str
    pattern: str
    origin: ArtifactExclusion

    def matches(self, path: str, is_folder: bool) -> bool:
        """Whether the pattern matches a path or any folder above it."""
        return _matches(self.pattern, _relative(path, self.folder), is_folder)


# Each release asks again about each file of its chart, so the answers are kept.
@lru_cache(maxsize=2**16)
def _matches(pattern: str, path: str, is_folder: bool) -> bool:
    """Whether an ignore pattern matches a relative path, or any folder above it."""
    pattern, names = pattern.removeprefix("!").rstrip(" "), path.split("/")
    if pattern.endswith("/") and not is_folder:
        names.pop()
    matcher = _compiled(pattern.removesuffix("/"))
    return any(matcher("/".join(names[:end])) for end in range(1, len(names) + 1))


@lru_cache(maxsize=2**10)
def _compiled(pattern: str) -> Callable[[str], bool]:
    pattern = pattern.removesuffix("/**").lstrip("/") if "/" in pattern else f"**/{pattern}"
    return glob.compile(pattern, flags=glob.GLOBSTAR | glob.DOTGLOB).match


@lru_cache(maxsize=2**14)
def _is_ignored_by_default(path: str, is_folder: bool) -> bool:
    return any(_matches(pattern, path, is_folder) for pattern in _DEFAULTS)


@lru_cache(maxsize=2**14)
def _relative(path: str, folder: str) -> str:
    return posixpath.relpath(path, folder)


@dataclass
class Filter:
    """The `.sourceignore` files, `ignore` and `sparseCheckout` of one source."""

    repository: Repository
    # The root of the source in the repository.
    top: str
    # What a message calls the source.
    source: str
    ignore: str
    sparse_checkout: Sequence[str]
    _file_rules: dict[str, list[_IgnoreRule]] = field(default_factory=dict)
    _inherited_rules: dict[str, list[_IgnoreRule]] = field(default_factory=dict)

    def exclusion(self, path: str, is_folder: bool = False) -> ArtifactExclusion | None:
        """Returns what leaves a path out of the artifact, or None if the artifact has it."""
        if path == self.top or fetched_top(path) != fetched_top(self.top):
            return None
        if self.sparse_checkout and not self._is_checked_out(path, is_folder):
            return ArtifactExclusion(f"`sparseCheckout` of {self.source}")
        # Unlike in git, the last rule that matches wins even below a folder that is ignored.
        rules = [*self._rules_down_to(parent(path)), *self._inline_rules]
        for rule in reversed(rules):
            if rule.matches(path, is_folder):
                return None if rule.pattern.startswith("!") else rule.origin
        if rules:
            return None
        is_default = _is_ignored_by_default(_relative(path, self.top), is_folder)
        return (
            ArtifactExclusion("Flux's default ignore rules")
            if is_default and not self._has_any_rule
            else None
        )

    def _is_checked_out(self, path: str, is_folder: bool) -> bool:
        """Whether `sparseCheckout` includes a path."""
        # go-git compares plain prefixes, so `apps` also checks out `apps-old`.
        name = _relative(path, self.top) + ("/" if is_folder else "")
        prefixes = [folder.removeprefix("./") for folder in self.sparse_checkout] or [""]
        return any(
            name.startswith(prefix) or (is_folder and prefix.startswith(name))
            for prefix in prefixes
        )

    def _rules_down_to(self, folder: str) -> list[_IgnoreRule]:
        """Returns the rules of the ignore files in a folder and above it, the deepest last."""
        if folder not in self._inherited_rules:
            above = [] if folder in (self.top, ".") else self._rules_down_to(parent(folder))
            self._inherited_rules[folder] = above + self._rules_in(folder)
        return self._inherited_rules[folder]

    def _rules_in(self, folder: str) -> list[_IgnoreRule]:
        if folder not in self._file_rules:
            file = self.repository.join(folder, _IGNORE_FILE)
            exists = self.repository.is_file(file) and self._is_checked_out(file, False)
            patterns = _patterns(self.repository.text(file)) if exists else {}
            self._file_rules[folder] = [
                _IgnoreRule(
                    folder, pattern, ArtifactExclusion(self.repository.name_of(file), file, line)
                )
                for line, pattern in patterns.items()
            ]
        return self._file_rules[folder]

    @cached_property
    def _inline_rules(self) -> list[_IgnoreRule]:
        """The path patterns in the GitRepository's own `spec.ignore`."""
        origin = ArtifactExclusion(f"`ignore` of {self.source}")
        return [
            _IgnoreRule(self.top, pattern, origin) for pattern in _patterns(self.ignore).values()
        ]

    @cached_property
    def _has_any_rule(self) -> bool:
        """Whether any .sourceignore in the source has a rule, which turns the defaults off."""
        paths = self.repository.walk(self.top)
        return any(self._rules_in(parent(path)) for path in paths if path.endswith(_IGNORE_FILE))


def _patterns(text: str) -> dict[int, str]:
    """Returns each line that is neither blank nor a comment, by its number."""
    numbered = enumerate(text.splitlines(), 1)
    return {number: line for number, line in numbered if line.strip() and line[0] != "#"}
