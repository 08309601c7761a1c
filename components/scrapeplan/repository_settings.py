"""The model of `.scrapeplan.yaml`: facts about a repository that its manifests do not show."""

from functools import cached_property
from typing import Annotated, Any, Literal

from pathspec import GitIgnoreSpec
from pydantic import AfterValidator, Field

from scrapeplan.intents.values import LabelKey, LabelValue, Word
from scrapeplan.parsing.validation import Model, Text, refuse

FILE_NAME = ".scrapeplan.yaml"


def _path_in_repository(path: str) -> str:
    """Returns the path normalised. Refuses a path that leaves the repository."""
    steps = [step for step in path.split("/") if step not in ("", ".")]
    if ".." in steps:
        raise refuse("leaves the repository", "Give a path from the repository's root.")
    return "/".join(steps) or "."


def _valid_gitignore_pattern(pattern: str) -> str:
    try:
        GitIgnoreSpec.from_lines([pattern])
    except ValueError as error:
        raise refuse("is not a path pattern", "Write it as a line of .gitignore.") from error
    return pattern


# Normalised, with slashes. The root is ".".
RepositoryPath = Annotated[Word, AfterValidator(_path_in_repository)]


class ChartValues(Model):
    """The values with which to render a chart that no Flux or Argo CD object deploys."""

    value_files: tuple[RepositoryPath, ...] = Field(
        (), description="Values files, from the repository's root. A later file wins."
    )
    values: dict[str, Any] = Field(
        default_factory=dict, description="Values that win over the files."
    )


class ClusterSettings(Model):
    """A cluster that Argo CD knows, as an ApplicationSet's `clusters` generator sees it."""

    name: Word
    server: Word | None = Field(None, description="The URL of its API server.")
    labels: dict[LabelKey, LabelValue] = Field(default_factory=dict)
    annotations: dict[Word, Text] = Field(default_factory=dict)


class RepositorySettings(Model):
    """What scrapeplan cannot find out from a repository's files."""

    ignore: tuple[Annotated[Word, AfterValidator(_valid_gitignore_pattern)], ...] = Field(
        (), description="Paths that are no input to a cluster, written as in .gitignore."
    )
    environments: dict[Word, Annotated[tuple[RepositoryPath, ...], Field(min_length=1)]] = Field(
        default_factory=dict, description="For each cluster, the folders that are deployed to it."
    )
    mirrors: tuple[Word, ...] = Field(
        (), description="Other git URLs under which this repository is deployed."
    )
    plugins: dict[Word, Literal["kustomize", "helm", "directory"]] = Field(
        default_factory=dict, description="What each Argo CD plugin runs, by the plugin's name."
    )
    charts: dict[RepositoryPath, ChartValues] = Field(
        default_factory=dict, description="The values for each chart, by the chart's folder."
    )
    clusters: tuple[ClusterSettings, ...] = Field(
        (), description="Argo CD's clusters, if their Secrets are not in the repository."
    )
    pulumi: dict[RepositoryPath, Annotated[tuple[Word, ...], Field(min_length=1)]] = Field(
        default_factory=dict, description="For each Pulumi program's folder, the stacks to review."
    )

    def ignores(self, path: str) -> bool:
        """Returns whether `ignore` matches a file, given by its path from the repository's root."""
        return bool(self.ignore) and path != FILE_NAME and self._ignored_paths.match_file(path)

    @cached_property
    def _ignored_paths(self) -> GitIgnoreSpec:
        return GitIgnoreSpec.from_lines(self.ignore)
