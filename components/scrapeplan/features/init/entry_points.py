"""The entry points of the repository that a project is written into."""

import json
import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from scrapeplan.settings import Source
from scrapeplan.sources import trees
from scrapeplan.sources.rendering.discovery import environments
from scrapeplan.sources.rendering.discovery.environments import Environment
from scrapeplan.sources.rendering.session import Session


def find(folder: Path) -> list[Environment]:
    """Returns the environments, with paths relative to the folder. Nothing is fetched."""
    folder = folder.resolve()
    nearest = next(path for path in (folder, *folder.parents) if path.is_dir())
    if nearest != folder and not any((path / ".git").exists() for path in folder.parents):
        return []
    with chdir(nearest):
        discovered = environments.find(
            Session(fetches=False, needs_programs=False), trees.working()
        )

    def moved(source: Source) -> Source:
        kind = next(
            field for field in ("path", "kustomize", "helm", "gitops") if getattr(source, field)
        )
        target, *values = (
            os.path.relpath(discovered.top / path, folder)
            for path in (source.target, *source.values)
        )
        return source.model_copy(update={kind: target, "values": tuple(values)})

    return [
        replace(environment, sources=tuple(map(moved, environment.sources)))
        for environment in discovered.environments
    ]


def suggested_sources(discovered: Sequence[Environment], stack: str) -> list[str]:
    """Returns, as YAML, the sources to suggest in a stack's file.

    They are the rendered sources of the environments that are named like the stack, or else of all.
    """
    deployed = [environment for environment in discovered if not environment.is_aside] or discovered
    stage = environments.stage("", stack)
    matching = [env for env in deployed if environments.stage(env.name) == stage]
    lines = []
    for environment in matching or deployed:
        for source in environment.sources:
            if source.is_rendered:
                fields = source.model_dump(exclude_defaults=True, exclude={"allow_empty"})
                pairs = (f"{key}: {json.dumps(value)}" for key, value in fields.items())
                lines.append(", ".join(pairs))
    return list(dict.fromkeys(lines))
