"""A Pulumi project's stack file, read without Pulumi."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from scrapeplan.errors import InputError, suggestion
from scrapeplan.inventory.resources import FieldPath, Json, Origin, as_text
from scrapeplan.parsing import scalars, validation
from scrapeplan.parsing.documents import Document, parse
from scrapeplan.pipeline.check_ids import all_checks
from scrapeplan.plan import names
from scrapeplan.settings import Settings
from scrapeplan.sources import confinement, files

PREFIX = "scrapeplan:"
# Pulumi reads `kubernetes:config:context` as `kubernetes:context`.
_CHOOSES_A_CLUSTER = re.compile(r"kubernetes:(config:)?(cluster|context|kubeconfig)")
_SUFFIXES = (".yaml", ".yml", ".json")


@dataclass(frozen=True, slots=True)
class StackFile:
    """A stack's name, its files and its validated settings."""

    name: str
    # The folder of Pulumi.yaml, which the paths of sources are relative to.
    root: Path
    file: Path
    settings: Settings
    # It imports ESC environments, whose configuration only Pulumi can read.
    has_environments: bool = False


def read(stack: str, start: Path = Path()) -> StackFile:
    """Reads a stack's settings. `stack` may be `org/stack`.

    Pulumi.yaml is looked for in `start` and above it, as Pulumi does.
    """
    project_file = _project_file(start)
    document = _mapping(project_file)
    project = document.verbatim()
    if isinstance(shared := project.get("config"), dict):
        refuse_cluster_choice(
            shared, Origin(str(project_file), document.line_of, ("config",)).locate
        )
    if not isinstance(project.get("name"), str):
        raise InputError(f"{project_file}:1: the project has no name. Add `name: NAME`.")
    name, root = stack.rpartition("/")[2], project_file.parent
    folder = root / str(project.get("stackConfigDir") or "")
    confinement.check_setting(
        folder, project_file, f"{project_file}:{document.line_of(('stackConfigDir',))}"
    )
    file = _stack_file(folder, name, project_file.suffix)
    document = _mapping(file)
    settings = _settings(document, file)
    origin = Origin(str(file), document.line_of, ("config",))
    for (key, *steps), path in _paths_in(settings):
        confinement.check_setting(root / path, file, origin.locate(f"{PREFIX}{key}", *steps))
    owner = settings.owner or names.owner(project["name"], name)
    settings = settings.model_copy(update={"owner": owner})
    return StackFile(name, root, file, settings, bool(document.data.get("environment")))


def refuse_cluster_choice(keys: Iterable[str], locate: Callable[[str], object]) -> None:
    """Raises InputError for a configuration key that picks a cluster. Our provider ignores it."""
    for key in filter(_CHOOSES_A_CLUSTER.fullmatch, keys):
        raise InputError(
            f"{locate(key)}: {key} has no effect on scrapeplan, which would write to the current "
            "context instead. Remove it. Choose the cluster with KUBECONFIG, and pin it with "
            f"{PREFIX}clusterUid."
        )


def _paths_in(settings: Settings) -> Iterator[tuple[FieldPath, str]]:
    """Yields each setting that names plain files, with the path. Rendering guards its own reads."""
    for i, source in enumerate(settings.sources):
        if source.path is not None:
            yield ("sources", i), source.path
    for i, path in enumerate(settings.scrape_configs):
        yield ("scrapeConfigs", i), path


def _project_file(start: Path) -> Path:
    for climbed in range(len(start.resolve().parts)):
        for suffix in _SUFFIXES:
            if (candidate := start.joinpath(*[".."] * climbed, f"Pulumi{suffix}")).is_file():
                return candidate
    raise InputError("There is no Pulumi.yaml here or above. Run this in the project's folder.")


def _stack_file(folder: Path, name: str, suffix: str) -> Path:
    """Returns a stack's file. Of two, Pulumi reads the one with the project file's suffix."""
    known = {
        file.stem.removeprefix("Pulumi."): file
        for file in sorted(
            folder.glob("Pulumi.*.*"), key=lambda file: (file.suffix == suffix, file)
        )
        if file.suffix in _SUFFIXES
    }
    if name not in known:
        fix = suggestion(name, known) if known else "Create it: see docs/reference/settings.md."
        raise InputError(f"{folder / f'Pulumi.{name}.yaml'}: there is no such stack file. {fix}")
    return known[name]


def _mapping(file: Path) -> Document:
    """Reads a file that must hold a single YAML mapping."""
    documents = files.read_documents(str(file)) or parse("{}")
    if len(documents) > 1 or not isinstance(documents[0].data, dict):
        raise InputError(
            f"{file}:{documents[-1].first_line}: must be one YAML mapping. Correct it."
        )
    return documents[0]


def _settings(document: Document, file: Path) -> Settings:
    """Validates the `scrapeplan:` keys of a stack file, with scalars typed as Pulumi types them."""
    origin = Origin(str(file), document.line_of, ("config",))
    altered: dict[FieldPath, tuple[str, Any]] = {}

    def as_pulumi_reads(path: FieldPath, text: str, value: Any) -> Any:
        if isinstance(value, bool) and text.lower() not in ("true", "false"):
            return text
        altered[path] = (text, value)
        return value

    config = scalars.chosen(document, as_pulumi_reads).get("config") or {}
    if not isinstance(config, dict):
        raise InputError(f"{origin.locate()}: config must be a mapping. Correct it.")
    refuse_cluster_choice(config, origin.locate)
    known = {field.alias for field in Settings.model_fields.values()}
    for key, value in config.items():
        # A limit that was silently not read, such as `namespaces`, would widen the stack.
        if not key.startswith(PREFIX) and key.rpartition(":")[2] in known:
            fix = f"Write {PREFIX}{key.rpartition(':')[2]}."
            raise InputError(f"{origin.locate(key)}: {key} is not read by scrapeplan. {fix}")
        if key.startswith(PREFIX) and _has_secret(value):
            problem = "is a secret, and settings end up in objects and in state"
            raise InputError(f"{origin.locate(key)}: {key} {problem}. Set it without --secret.")
    try:
        settings = Settings.model_validate(
            scrapeplan_config(config), context={"all_checks": all_checks}
        )
    except ValidationError as error:
        lines = (
            f"{origin.locate(PREFIX + str(fault.path[0]), *fault.path[1:])}: "
            f"{PREFIX}{fault.message}. {fault.fix}"
            for fault in validation.faults(error)
        )
        raise InputError("\n".join(lines)) from error
    _refuse_altered_text(settings, altered, Origin(str(file), document.line_of))
    return settings


def _refuse_altered_text(
    settings: Settings, altered: dict[FieldPath, tuple[str, Any]], origin: Origin
) -> None:
    """Raises InputError for an unquoted text that Pulumi would change, such as 1.10 to 1.1."""
    given = settings.model_dump(mode="json", by_alias=True) if altered else {}
    read: Any = {"config": {PREFIX + key: value for key, value in given.items()}}
    for path, (text, value) in altered.items():
        # Other programs' keys are not among the settings.
        with suppress(LookupError, TypeError):
            if isinstance(reduce(getitem, path, read), str):
                problem = f"Pulumi reads {text} as {as_text(value).removesuffix('.0')}"
                raise InputError(f'{origin.locate(*path)}: {problem}. Write "{text}", in quotes.')


def scrapeplan_config(config: Json) -> Json:
    """Returns the `scrapeplan:` entries of a Pulumi configuration, without that prefix."""
    return {k.removeprefix(PREFIX): value for k, value in config.items() if k.startswith(PREFIX)}


def _has_secret(value: Any) -> bool:
    """Returns whether a value holds a Pulumi secret, which is written `{secure: …}`."""
    if isinstance(value, dict):
        return list(value) == ["secure"] or any(map(_has_secret, value.values()))
    return isinstance(value, list) and any(map(_has_secret, value))
