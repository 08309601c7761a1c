"""The files of a repository that a program's code imports or names, found without running it."""

import posixpath
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from scrapeplan.sources import non_inputs
from scrapeplan.sources.rendering.repository import folders_above, join, parent

CODE_SUFFIXES = (".py", ".ts", ".js", ".mjs", ".go", ".cs", ".fs", ".java", ".kt")

_PYTHON_IMPORT = re.compile(
    r"(?m)^[ \t]*(?:from +(\.*)([\w.]*) +import +(\([^)]*\)|.*)|import +([\w., ]+))"
)
# A quoted word, up to any wildcard or variable in it, or a bare path such as YAML allows.
_PATH = re.compile(r"""["'`]([\w@./\\-]+)|(?<=\s)(\.\.?/[\w@./-]+)""")
_PACKAGE_NAMES = {
    "go.mod": re.compile(r"(?m)^module +(\S+)"),
    "package.json": re.compile(r'"name" *: *"([^"]+)"'),
}
_MODULE_ENDINGS = (".ts", ".js", ".mjs", "/index.ts", "/index.js")
_FOLDER_MARKERS = ("Chart.yaml", "kustomization.yaml")


class ImportGraph:
    """Follows the imports of Python, JavaScript, Go and .NET, and the paths of data files."""

    def __init__(self, files: Collection[str], text_of: Callable[[str], str]) -> None:
        self._files, self._text_of = files, text_of
        self._references: dict[str, set[str]] = {}
        # The files in each folder, at any depth.
        self._below = defaultdict[str, list[str]](list)
        # The files that each absolute Python import may stand for, such as "lib/labels".
        self._python_modules = defaultdict[str, list[str]](list)
        # The folder of each Go module and npm package.
        self._packages: dict[str, str] = {}
        for path in files:
            for folder in folders_above(path):
                self._below[folder].append(path)
                # Any folder that is no package may be on Python's path.
                if path.endswith(".py") and join(folder, "__init__.py") not in files:
                    module = posixpath.relpath(path, folder).removesuffix(".py")
                    self._python_modules[module.removesuffix("/__init__")].append(path)
            pattern = _PACKAGE_NAMES.get(posixpath.basename(path))
            if pattern and (named := pattern.search(text_of(path))):
                self._packages[named[1]] = parent(path)

    def reachable_from(self, starts: Iterable[str]) -> set[str]:
        """Returns these files and all that they lead to."""
        reached, waiting = set[str](), set(starts)
        while waiting:
            reached |= waiting
            waiting = set[str]().union(*map(self._referred_to_by, waiting)) - reached
        return reached

    def _referred_to_by(self, path: str) -> set[str]:
        if path not in self._references:
            is_code = path.endswith(
                (*CODE_SUFFIXES, "proj", "Pulumi.yaml", "Pulumi.yml", "Main.yaml")
            )
            text = self._text_of(path) if is_code else ""
            words = {(quoted or bare).replace("\\", "/") for quoted, bare in _PATH.findall(text)}
            # Imports start at the code's own folder, but a program runs in its project's.
            project = (f for f in folders_above(path) if join(f, "Pulumi.yaml") in self._files)
            starts = {parent(path), next(project, parent(path))}
            files = {
                file
                for word in words
                for start in starts
                for file in self._named_by(word, path, start)
            }
            if path.endswith(".py"):
                files.update(self._python_imports(text, parent(path)))
            self._references[path] = files
        return self._references[path]

    def _python_imports(self, text: str, folder: str) -> Iterator[str]:
        """Yields the modules and packages that Python code in a folder imports."""
        for dots, package, members, plain in _PYTHON_IMPORT.findall(text):
            start = join(folder, "../" * (len(dots) - 1))
            for name in re.findall(r"[\w.]+|\*", members or plain):
                steps = [step for step in f"{package}.{name}".split(".") if step]
                for module in ("/".join(steps[: i + 1]) for i in range(len(steps))):
                    beside = (join(start, module + end) for end in (".py", "/__init__.py"))
                    if nearest := [file for file in beside if file in self._files]:
                        yield from nearest
                    elif not dots and steps[0] not in sys.stdlib_module_names:
                        yield from self._python_modules.get(module, ())

    def _named_by(self, word: str, referrer: str, start: str) -> list[str]:
        """Returns the files that a word stands for, as a path from `start` or as a package."""
        path = join(start, word)
        if path in self._files:
            return self._below[parent(path)] if path.endswith("proj") else [path]
        if word.startswith(".") and referrer.endswith(_MODULE_ENDINGS):
            modules = (path.removesuffix(".js") + ending for ending in _MODULE_ENDINGS)
            if imported := [module for module in modules if module in self._files]:
                return imported
        if path in self._below and path not in folders_above(referrer):
            # A bare word may be any label that happens to be a folder's name too.
            is_marked = any(f"{path}/{marker}" in self._files for marker in _FOLDER_MARKERS)
            in_folder = self._below[path] if "/" in word or is_marked else []
            # Source code in such a folder is built into an image, and is no part of the program.
            return [file for file in in_folder if not non_inputs.is_no_input(file)]
        return self._in_package(word, referrer)

    def _in_package(self, word: str, referrer: str) -> list[str]:
        """Returns the code that an import of the repository's own Go or npm package loads."""
        names = (name for name in self._packages if f"{word}/".startswith(f"{name}/"))
        name = max(names, key=len, default=None)
        if name and referrer.endswith(".go"):
            folder = join(self._packages[name], f".{word.removeprefix(name)}")
            in_folder = (file for file in self._below.get(folder, ()) if parent(file) == folder)
            return [file for file in in_folder if file.endswith(".go")]
        is_imported = name and re.search(
            rf"""(from|import|require)[ (]+["']{re.escape(word)}["']""", self._text_of(referrer)
        )
        in_package = self._below[self._packages[name]] if name and is_imported else []
        return [file for file in in_package if file.endswith(_MODULE_ENDINGS)]
