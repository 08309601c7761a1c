"""What all rendering in one run shares: its permissions, its limits and what it has done."""

import copy
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from scrapeplan.sources.rendering.deployers.secret_placeholders import Masks
from scrapeplan.sources.rendering.records import RenderError

if TYPE_CHECKING:
    from scrapeplan.repository_settings import RepositorySettings

MAX_SECONDS = 20 * 60
_MOST_WORKERS = 8

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def _deadline() -> float:
    """Returns the time, on the monotonic clock, by which rendering that starts now must end."""
    return time.monotonic() + MAX_SECONDS


@dataclass
class DryRun:
    """What a part would hand to Helm or Kustomize. In a dry run neither program runs."""

    # False to leave remote charts and remote bases unfetched.
    fetches_charts: bool = False
    # The content of each file, archive, values file and flag.
    inputs: list[bytes] = field(default_factory=list)
    # A remote chart or base was left unfetched, so `inputs` lacks it.
    lacks_chart: bool = False


class _Scratch:
    """A private folder, which is removed when the last view of its session is gone."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="scrapeplan-render-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


@dataclass(eq=False)
class Session:
    """The permissions, time limit, caches and scratch folder of one run's rendering."""

    fetches: bool = True
    runs_commands: bool = False
    # For a stranger's pull request: no command is run, and only the hosts of `trusted_urls`,
    # which the base names, are fetched from.
    is_untrusted: bool = False
    trusted_urls: frozenset[str] = frozenset()
    # Whether a source that gives nothing at all is bad input, as one that a flag names is.
    is_strict: bool = False
    # False to take a missing Helm or Kustomize as one more reason that a part is not rendered.
    needs_programs: bool = True
    # Prints a message to the user, such as that a part is not rendered.
    say: Callable[[str], None] = lambda _: None
    # What the user should know about how the result came about, such as an outdated download.
    notes: list[str] = field(default_factory=list)
    masks: Masks = field(default_factory=Masks)
    # Hosts that have let a fetch time out, and are not asked again.
    silent_hosts: set[str] = field(default_factory=set)
    deadline: float = field(default_factory=_deadline)
    dry_run: DryRun | None = None
    _done: dict[str, Any] = field(default_factory=dict)
    _locks: dict[str, threading.Lock] = field(default_factory=dict)

    @cached_property
    def settings(self) -> "RepositorySettings":
        """The working tree's `.scrapeplan.yaml`. `diff` may put the base's copy in its place."""
        from scrapeplan.sources import settings_file  # Slow to import.

        return settings_file.read()

    @property
    def scratch(self) -> Path:
        """A private folder, removed with the session. Programs run on copies in it."""
        return self.once("scratch", _Scratch).path

    def with_dry_run(self, dry_run: DryRun | None) -> "Session":
        """Returns a view that shares all else with this session."""
        view = copy.copy(self)
        view.dry_run = dry_run
        return view

    def note(self, sentence: str) -> None:
        """Tells the user something, once. `diff` puts the notes into its report."""
        if sentence not in self.notes:
            self.notes.append(sentence)
            self.say(sentence)

    def renewed(self) -> "Session":
        """Returns a session with the same permissions, which has read nothing yet."""
        return replace(
            self,
            notes=[],
            masks=Masks(),
            silent_hosts=set(),
            deadline=_deadline(),
            _done={},
            _locks={},
        )

    def once(self, key: str, compute: Callable[[], _Out]) -> _Out:
        """Memoises `compute` under a key, across threads. A RenderError is memoised too."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._done:
                try:
                    self._done[key] = compute()
                except RenderError as error:
                    self._done[key] = error
        if isinstance(result := self._done[key], RenderError):
            raise result
        return cast(_Out, result)

    @contextmanager
    def staged(self, files: dict[str, bytes]) -> Iterator[Path]:
        """Yields a temporary folder with these files, whose paths are relative and normalised."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            try:
                for name, content in files.items():
                    (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                    path.write_bytes(content)
            except OSError as error:
                raise RenderError(f"its files cannot be copied ({error.strerror})") from error
            yield Path(folder)


def in_parallel(work: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """Runs `work` on the items in a thread pool, and yields the results in the items' order."""
    from concurrent.futures import ThreadPoolExecutor  # Only rendering pays for the import.

    pool = ThreadPoolExecutor(min(_MOST_WORKERS, (os.cpu_count() or 1) + 1))
    try:
        yield from pool.map(work, items)
    finally:
        pool.shutdown(cancel_futures=True)
