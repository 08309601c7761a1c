import json
import shlex
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from scrapeplan.cli import options, source_flags
from scrapeplan.errors import InputError
from scrapeplan.features.init import cluster_info, project, requirements, watcher, writing
from scrapeplan.features.init.pipelines import CiService, gitlab_stage
from scrapeplan.findings.wording import some
from scrapeplan.inventory import kinds
from scrapeplan.reports.text import printable
from scrapeplan.repository_settings import FILE_NAME
from scrapeplan.settings import PulumiSource
from scrapeplan.sources import git, settings_file
from scrapeplan.sources.cluster.choice import ClusterChoice

_NEXT = """
Next:
  cd {folder}
  python3 -m venv .venv && .venv/bin/pip install -r requirements.txt
  pulumi login              # or a bucket's URL, or --local
{stacks}
  pulumi up -s {first} --policy-pack policies

For CI, apply rbac.yaml to each cluster and {setup}."""
_SETUP = {
    "github": "create the GitHub environments.\nscrapeplan's docs/ci.md lists the secrets",
    "gitlab": "add the CI/CD variables.\nscrapeplan's docs/reference/gitlab.md lists them",
}


def init(
    folder: Annotated[
        str, typer.Argument(metavar="DIR", help="The root of your repository.")
    ] = ".",
    stacks: Annotated[
        list[str] | None,
        typer.Option(
            "--stack",
            "-s",
            metavar="STACK",
            help="Repeatable, in the order of applying.  [default: dev, staging, prod]",
        ),
    ] = None,
    cluster: Annotated[
        bool,
        typer.Option(
            "--cluster",
            help="Pin the first stack to the cluster of the current kubeconfig context, and "
            "find the labels that its Prometheus selects on.",
        ),
    ] = False,
    review_only: Annotated[
        bool,
        typer.Option(
            "--review-only",
            help="Write only a workflow that reviews pull requests, and no project.",
        ),
    ] = False,
    watch: Annotated[
        bool,
        typer.Option(
            "--watch", help="Also write a Dockerfile, Deployment, RBAC and alerts for `watch`."
        ),
    ] = False,
    service: Annotated[
        CiService, typer.Option("--ci", help="The CI service to write for.")
    ] = "github",
    kubeconfig: source_flags.Kubeconfig = None,
    context: source_flags.KubeContext = None,
) -> None:
    """Write a Pulumi project with policies, workflows and RBAC. Overwrites nothing."""
    if not folder:
        raise InputError("DIR is empty. Give a folder, or . for this one.")
    from scrapeplan.features.init import entry_points  # Slow to import.

    if review_only and watch:
        raise InputError("--review-only writes no stack for a watcher. Leave out --watch.")
    choice = source_flags.cluster_choice(kubeconfig, context)
    cluster = cluster or choice != ClusterChoice()
    if review_only and (stacks or cluster):
        raise InputError("--review-only needs no stack and no cluster. Leave out -s and --cluster.")
    environments = entry_points.find(Path(folder))
    if review_only:
        _init_review_only(
            Path(folder), [environment.flags for environment in environments], service
        )
        return
    stacks = stacks or ["dev", "staging", "prod"]
    project.check_stack_names(stacks)
    info = _read_cluster(choice) if cluster else None
    pins = requirements.pinned()
    offered = partial(entry_points.suggested_sources, environments)
    files = project.files(
        project.project_name(Path(folder)),
        stacks,
        pins,
        info,
        offered,
        service,
        git.default_branch(Path(folder)),
    )
    files = watcher.added_to(files, stacks, info) if watch else files
    # A stack's file holds its owner, which must not change.
    kept = [stack for stack in stacks if Path(folder, project.stack_file(stack)).is_file()]
    for stack in kept:
        del files[project.stack_file(stack)]
    notes = _write(Path(folder), files)
    if kept:
        notes.append(f"Kept the stack file of {some(kept)}, with its owner and settings.")
    if watch:
        notes.append("scrapeplan's docs/reference/watch.md says how to deploy what is in watcher/.")
    if offers := {source for stack in stacks if stack not in kept for source in offered(stack)}:
        notes.append(f"The stack files offer these sources, commented out: {some(offers)}.")
    if info and stacks[0] in kept:
        notes.append(f"To pin {stacks[0]} to this cluster, set scrapeplan:clusterUid: {info.uid}")
    elif info:
        notes += [f"The stack {stacks[0]} is pinned to the cluster {info.uid}.", *info.notes]
    for note in (*notes, requirements.caveat(pins[0])):
        options.say(printable(f"Note: {note}"))
    creations = "\n".join(f"  pulumi stack init {stack}" for stack in stacks)
    where = printable(shlex.quote(folder))
    options.say(
        _NEXT.format(folder=where, stacks=creations, first=stacks[0], setup=_SETUP[service])
    )


def _init_review_only(folder: Path, entry_points: list[str], service: CiService) -> None:
    """Writes only the workflow that reviews pull requests, and prints what to do next."""
    from scrapeplan.features.init import pulumi_review  # Slow to import.

    programs = pulumi_review.find(folder)
    entry_points = entry_points + [
        PulumiSource(pulumi=program.folder, stack=stack).flags
        for program in programs
        for stack in program.stacks
    ]
    if not entry_points:
        raise InputError(
            f"There is no entry point in {folder}: no manifest, kustomization, chart, Pulumi "
            "program, or Flux or Argo CD object. Run this in the repository that you deploy from."
        )
    own, for_pulumi = requirements.pinned()[0], pulumi_review.placeholders(programs, service)
    files = project.review_files(entry_points, own, service, for_pulumi, gitlab_stage(folder))
    notes = [requirements.caveat(own, "the workflow")]
    if programs:
        notes += pulumi_review.requirements(programs, service)
        notes.append(f"Check the stacks in {FILE_NAME}. They are previewed once that is merged.")
        if guessed := [program.folder for program in programs if program.is_stack_guessed]:
            notes.append(
                f"No stack file was found for {some(guessed)}, so the stack is a guess. "
                "A review fails if a listed stack does not exist."
            )
        if not (folder / FILE_NAME).exists():
            files[FILE_NAME] = pulumi_review.settings_text(programs)
        elif not settings_file.in_folder(folder).pulumi:
            listed = {program.folder: program.stacks for program in programs}
            notes.append(f"Add this line to {FILE_NAME}: pulumi: {json.dumps(listed)}")
    notes = [*_write(folder, files), *notes]
    lines = [f"Found: {entry_point}" for entry_point in entry_points]
    for line in (*lines, *(f"Note: {note}" for note in notes)):
        options.say(printable(line))
    if service == "gitlab":
        options.say(
            "Include that file in .gitlab-ci.yml, as scrapeplan's docs/reference/gitlab.md shows."
        )
    base = printable(shlex.quote(git.default_branch(folder)))
    options.say(f"Commit the workflow. To review this branch now: scrapeplan diff --base {base}")


def _write(folder: Path, files: dict[str, str]) -> list[str]:
    """Writes the missing files and prints their paths. Returns notes for the user."""
    written, notes = writing.write(folder, files)
    for path in written:
        print("wrote", printable(str(path)))
    if not written:
        options.say("Every file is there already.")
    return notes


def _read_cluster(choice: ClusterChoice) -> cluster_info.ClusterInfo:
    """Reads the cluster's UID and its Prometheus servers, for the first stack's settings."""
    # Slow to import, and only --cluster needs them.
    from scrapeplan.sources.cluster import api, listing

    server = api.Api(choice)
    return cluster_info.of(listing.read(server, None, kinds.SERVERS), listing.uid(server))
