"""The entry points of the repository that a project is written into."""

import json
import os
from collections.abc import Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from scrapeplan.settings import Source
from scrapeplan.sources import trees
from scrapeplan.sources.rendering import environments
from scrapeplan.sources.rendering.environments import Environment
from scrapeplan.sources.rendering.session import Session


def find(folder: Path) -> list[Environment]:
    """Returns the environments, with paths relative to the folder. Nothing is fetched."""
    folder = folder.resolve()
    nearest = next(each for each in (folder, *folder.parents) if each.is_dir())
    if nearest != folder and not any((each / ".git").exists() for each in folder.parents):
        return []
    with chdir(nearest):
        found = environments.find(Session(fetches=False, needs_programs=False), trees.working())

    def moved(source: Source) -> Source:
        kind = next(e for e in ("path", "kustomize", "helm", "gitops") if getattr(source, e))
        target, *values = (
            os.path.relpath(found.top / each, folder) for each in (source.target, *source.values)
        )
        return source.model_copy(update={kind: target, "values": tuple(values)})

    return [replace(e, sources=tuple(map(moved, e.sources))) for e in found.environments]


def offered(found: Sequence[Environment], stack: str) -> list[str]:
    """Returns the rendered sources of a stack's namesake, or else all, as YAML."""
    deployed = [each for each in found if not each.is_aside] or found
    alike = [e for e in deployed if environments.stage(e.name) == environments.stage("", stack)]
    sources = (e for each in alike or deployed for e in each.sources if e.is_rendered)
    given = (e.model_dump(exclude_defaults=True, exclude={"allow_empty"}) for e in sources)
    return list(
        dict.fromkeys(", ".join(f"{k}: {json.dumps(v)}" for k, v in e.items()) for e in given)
    )
