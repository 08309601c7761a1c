"""A chart's files, with its dependencies, from the repository or from an archive."""

import gzip
import io
import json
import posixpath
import re
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from scrapeplan.inventory.resources import Json, as_text
from scrapeplan.sources.rendering.helm import chart_repositories, version_ranges
from scrapeplan.sources.rendering.helm.chart_repositories import Remote
from scrapeplan.sources.rendering.records import BrokenError, RenderError, leaves
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session

MAX_BYTES = 128 * 2**20
MAX_DEPTH = 10

_DRAFT = re.compile(r"https?://json-schema\.org/(draft-0[467]/|draft/20(19-09|20-12)/)?schema#?")


@dataclass(frozen=True, slots=True)
class Chart:
    # By their path in the chart. An archive is the one file under the name "".
    files: Mapping[str, bytes]
    # For those that the repository has: their path there.
    paths: Mapping[str, str] = field(default_factory=dict)

    def unpacked(self) -> dict[str, bytes]:
        return _unpacked(self.files[""]) if "" in self.files else dict(self.files)

    def without_schemas(self) -> "Chart":
        kept = {k: v for k, v in self.for_helm().items() if not k.endswith("values.schema.json")}
        return Chart(kept, self.paths)

    def for_helm(self) -> dict[str, bytes]:
        """Returns the files, without each schema that would make Helm read a URL or a file."""
        return _without_remote_schemas(self.unpacked(), 0)


def remote(session: Session, address: Remote) -> Chart:
    """Fetches a chart. A dry run that fetches nothing gets an empty chart."""
    if session.dry_run and not session.dry_run.fetches_charts:
        session.dry_run.lacks_chart = True
        return Chart({})
    return Chart({"": chart_repositories.archive(session, address, _unpacked)})


def is_chart(repository: Repository, folder: str) -> bool:
    return repository.is_file(repository.join(folder, "Chart.yaml"))


def release_name(repository: Repository, folder: str) -> str:
    """Returns a chart's own name, for a release that is given none."""
    name = as_text(repository.mapping(repository.join(folder, "Chart.yaml")).get("name"))
    return re.sub("[^a-z0-9]+", "-", name.lower())[:53].strip("-") or "release-name"


def local(
    session: Session, repository: Repository, path: str, above: tuple[str, ...] = ()
) -> Chart:
    """Returns a chart as it is after `helm dependency build`."""
    if repository.is_file(path):
        return Chart({"": repository.read(path)})
    if not is_chart(repository, path):
        raise BrokenError(f"there is no chart at {repository.name_of(path)}")
    folder = repository.real(path)
    if folder in above or len(above) > MAX_DEPTH:
        names = " -> ".join(map(repository.name_of, (*above, folder)))
        raise BrokenError(f"charts depend on each other in a cycle: {names}")
    paths = _paths(repository, folder, 0)
    files, size = {}, 0
    for name, file in paths.items():
        files[name] = repository.read(file)
        if (size := size + len(files[name])) > MAX_BYTES:
            raise RenderError(f"the chart is larger than {MAX_BYTES >> 20} MiB")
    for name, url, version in _dependencies(session, repository, folder):
        inner = f"charts/{name}"
        if url.startswith("file://"):
            where = repository.join(folder, url.removeprefix("file://"))
            if where == repository.join(folder, inner):
                continue
            chart = local(session, repository, where, (*above, folder))
        elif not url or _is_vendored(files, name, version):
            continue
        else:
            if url.startswith(("@", "alias:")):
                url = chart_repositories.repository_url(
                    session, url.removeprefix("@").removeprefix("alias:")
                )
            chart = remote(session, Remote(url, name, version))
        # An archive that an earlier `helm dependency build` has left is out of date.
        stale = re.compile(rf"{re.escape(inner)}-v?\d[^/]*\.tgz")
        files = {k: v for k, v in files.items() if not (k in paths and stale.fullmatch(k))}
        packed = f"{inner}-{re.sub(r'[^0-9A-Za-z.]', '_', version)}.fetched.tgz"
        files |= {f"{inner}/{key}" if key else packed: v for key, v in chart.files.items()}
        paths |= {f"{inner}/{key}": file for key, file in chart.paths.items()}
    return Chart(files, {name: repository.real(file) for name, file in paths.items()})


def _paths(repository: Repository, folder: str, depth: int) -> dict[str, str]:
    """Maps each file's name in a chart to its repository path. Follows links, as Helm does."""
    if depth > MAX_DEPTH:
        raise BrokenError(f"the links in {repository.name_of(folder)} form a cycle")
    paths: dict[str, str] = {}
    for path in repository.walk(folder, lambda subfolder: not subfolder.endswith(".venv")):
        name = path.removeprefix(f"{folder}/")
        if path.endswith(".venv"):
            continue
        if repository.is_dir(path):
            inner = _paths(repository, repository.real(path), depth + 1)
            paths |= {f"{name}/{key}": file for key, file in inner.items()}
        elif repository.is_file(path):
            paths[name] = path
    return paths


def _dependencies(
    session: Session, repository: Repository, folder: str
) -> list[tuple[str, str, str]]:
    """Returns each dependency's name, repository and version. A lock file narrows a range."""

    def listed(*names: str) -> list[Json]:
        entries: list[Json] = []
        for name in names:
            path = repository.join(folder, name)
            declared = repository.is_file(path) and repository.mapping(path).get("dependencies")
            if isinstance(declared, list):
                entries += [entry for entry in declared if isinstance(entry, dict)]
        return entries

    lock = listed("Chart.lock", "requirements.lock")
    dependencies = []
    for entry in listed("Chart.yaml", "requirements.yaml"):
        name, url, version = (as_text(entry.get(key)) for key in ("name", "repository", "version"))
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise BrokenError(f'"{name}" is not the name of a chart', f"{folder}/Chart.yaml")
        locked = [as_text(pin.get("version")) for pin in lock if pin.get("name") == name]
        is_fetched = url and not url.startswith("file://")
        if locked and is_fetched and not version_ranges.is_exact(version):
            version = _locked_version(session, name, version, locked, f"{folder}/Chart.yaml")
        dependencies.append((name, url, version))
    return dependencies


def _locked_version(session: Session, name: str, wanted: str, locked: list[str], file: str) -> str:
    """Returns the version that the lock file has for a range. Raises if it is out of date."""
    if session.dry_run or wanted in ("", "*"):
        return locked[-1]
    if version := version_ranges.newest_in_range(session, wanted, locked):
        return version
    # Helm refuses to build such a chart and Flux keeps the old version, so neither is certain.
    raise RenderError(
        f"it asks for {name} {wanted}, but its lock file has {locked[-1]}. "
        "Run `helm dependency update`",
        posixpath.normpath(file),
    )


def _is_vendored(files: Mapping[str, bytes], name: str, version: str) -> bool:
    """Whether a chart's charts/ folder already has a dependency, as a folder or an archive."""
    wanted = (
        re.escape(version.removeprefix("v")) if version_ranges.is_exact(version) else r"\d[^/]*"
    )
    pattern = re.compile(rf"charts/{re.escape(name)}(/Chart\.yaml|-v?{wanted}\.tgz)")
    return any(map(pattern.fullmatch, files))


def _unpacked(archive: bytes) -> dict[str, bytes]:
    """Returns the files in a chart's .tgz archive, by their path in the chart."""
    files, size = {}, 0
    try:
        # Helm writes an extra field into the gzip header, which tarfile's "r|gz" cannot skip.
        with (
            gzip.open(io.BytesIO(archive)) as stream,
            tarfile.open(fileobj=stream, mode="r|") as tar,
        ):
            for member in tar:
                if (size := size + member.size + tarfile.BLOCKSIZE) > MAX_BYTES:
                    raise RenderError(f"the chart is larger than {MAX_BYTES >> 20} MiB")
                name = posixpath.normpath(member.name.replace("\\", "/").partition("/")[2])
                if name.startswith(("/", "..")):
                    raise BrokenError("the chart's archive has a file outside the chart")
                if member.isfile() and name != "." and (file := tar.extractfile(member)):
                    files[name] = file.read()
    except (tarfile.TarError, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise BrokenError("the chart is not a valid archive") from error
    # The rules of .helmignore were applied when the chart was packed.
    files.pop(".helmignore", None)
    return files


def _without_remote_schemas(files: dict[str, bytes], depth: int) -> dict[str, bytes]:
    """Unpacks subchart archives, and drops each values schema that refers to a URL or a file."""
    if depth > MAX_DEPTH:
        raise RenderError(f"the chart's archives are nested more than {MAX_DEPTH} deep")
    kept: dict[str, bytes] = {}
    for name, content in files.items():
        if re.fullmatch(r"(.*/)?charts/[^/]*\.tgz", name):
            inner = _without_remote_schemas(_unpacked(content), depth + 1)
            kept |= {f"{name.removesuffix('.tgz')}/{key}": data for key, data in inner.items()}
        elif not name.endswith("values.schema.json") or _is_self_contained(content):
            kept[name] = content
        if name.endswith(".tgz") and sum(map(len, kept.values())) > MAX_BYTES:
            raise RenderError(f"the chart is larger than {MAX_BYTES >> 20} MiB")
    return kept


def _is_self_contained(schema: bytes) -> bool:
    """Whether a JSON schema refers to nothing outside itself."""

    def stays_inside(key: str | int, value: Any) -> bool:
        if key == "$schema":
            return bool(_DRAFT.fullmatch(str(value)))
        return key not in ("$ref", "$dynamicRef", "$recursiveRef") or str(value).startswith("#")

    try:
        return all(stays_inside(path[-1], v) for path, v in leaves(json.loads(schema)) if path)
    except (ValueError, RecursionError):
        return False
