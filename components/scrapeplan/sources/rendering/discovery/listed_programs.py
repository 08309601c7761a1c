"""The Pulumi stacks that `.scrapeplan.yaml` lists, as sources of a `diff`."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection

from scrapeplan.errors import InputError
from scrapeplan.repository_settings import FILE_NAME
from scrapeplan.settings import PulumiSource
from scrapeplan.sources import settings_file
from scrapeplan.sources.rendering.discovery.pulumi_programs import Projects
from scrapeplan.sources.rendering.session import Session
from scrapeplan.sources.trees import Tree


def stacks(
    session: Session, base: Tree, projects: Projects, changed: Collection[str]
) -> list[PulumiSource]:
    """Returns the stacks that may be read. Only those that a changed file goes into are previewed.

    A preview runs a program. So the base must list it too, or any branch that someone reviews
    could run its own code by adding a line to the settings.
    """
    if session.is_untrusted or not session.settings.pulumi:
        return []
    trusted = settings_file.in_base(base.commit or str(base.folder)).pulumi
    sources = []
    for folder, names in session.settings.pulumi.items():
        if not any((base.top / folder).glob("Pulumi.y*ml")):
            if any(base.find(base.top / folder).glob("Pulumi.y*ml")):
                continue  # The change deletes the program, so its files are reported as unknown.
            raise InputError(
                f"{FILE_NAME}: pulumi: {folder} has no Pulumi.yaml. Give a program's folder, from "
                "the repository's root."
            )
        for name in names if folder in trusted else ():
            source = PulumiSource(pulumi=folder, stack=name)
            is_touched = any(projects.goes_into(path, source) for path in changed)
            sources.append(source.model_copy(update={"is_previewed": is_touched}))
    return sources


def by_stage(
    sources: Collection[PulumiSource], stage_of: Callable[[str], str]
) -> dict[str, list[PulumiSource]]:
    """Groups the stacks that are named after one stage, such as `prod` and `shop.Production`.

    Two stacks of one program are never deployed together, so each keeps its own name.
    """
    names = {source: (source.stack or "").rpartition("/")[2].lower() for source in sources}
    counts = Counter((source.pulumi, stage_of(name)) for source, name in names.items())
    groups = defaultdict[str, list[PulumiSource]](list)
    for source, name in names.items():
        stage = stage_of(name)
        groups[stage if stage and counts[source.pulumi, stage] == 1 else name].append(source)
    return groups
