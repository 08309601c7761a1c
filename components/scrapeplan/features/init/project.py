"""The files of a new project, as text."""

import json
import re
import secrets
import shlex
import string
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from scrapeplan.errors import InputError
from scrapeplan.features.init import pipelines
from scrapeplan.features.init.cluster_info import ClusterInfo
from scrapeplan.features.init.pipelines import CiService
from scrapeplan.plan import names

_TEMPLATES = Path(__file__).parent / "templates"
_STACK_FILE = "stacks/Pulumi.STACK.yaml"
_REVIEWS = {
    "github": ".github/workflows/scrapeplan-review.yml",
    "gitlab": ".gitlab/scrapeplan-review.yml",
}
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_OFFER = "\n    # Found in this repository. Take the # from those that this stack's cluster runs."
# A name has to suit Pulumi, a label value and a job's id in a workflow.
_STACK_NAME = re.compile("[a-z]([-a-z0-9]{0,38}[a-z0-9])?")
# YAML would read these as other than text.
_NOT_TEXT = ("false", "n", "no", "null", "off", "on", "true", "y", "yes")

_TOKEN_ENV = """
        env:
          # Needed only if scrapeplan's repository is private.
          SCRAPEPLAN_GIT_TOKEN: ${{ secrets.SCRAPEPLAN_GIT_TOKEN }}"""
_UNPINNED = """\
  # Pin the stack to its cluster, so that a wrong kubeconfig stops the run:
  #   kubectl get namespace kube-system -o jsonpath={.metadata.uid}
  # scrapeplan:clusterUid: UID"""


class Template(string.Template):
    # Workflows and shell steps have their own uses for `$`.
    delimiter = "@@"


def check_stack_names(stacks: Sequence[str]) -> None:
    """Raises InputError for a stack name that is repeated, or that Pulumi or CI cannot use."""
    for name in stacks:
        if not _STACK_NAME.fullmatch(name) or name in _NOT_TEXT or name.endswith("-preview"):
            raise InputError(
                f'-s: "{name}" cannot name a stack. Use a word such as dev or prod-eu: up to 40 '
                "lower-case letters, digits and hyphens, not ending in -preview."
            )
        if stacks.count(name) > 1:
            raise InputError(f'-s: "{name}" is given twice. Give each stack once.')


def project_name(folder: Path) -> str:
    """Returns a Pulumi project name for the folder. It is short, since the owner label has it."""
    name = re.sub("[^a-z0-9]+", "-", folder.resolve().name.lower())[:40].strip("-")
    return name if name[:1].isalpha() and name not in _NOT_TEXT else f"monitors-{name}".strip("-")


def files(
    name: str,
    stacks: Sequence[str],
    requirements: Sequence[str],
    cluster: ClusterInfo | None,
    offered: Callable[[str], Sequence[str]] = lambda _: (),
    service: CiService = "github",
    default_branch: str = "main",
) -> dict[str, str]:
    """Returns each file by its path. CI applies `stacks` in order, and `cluster` is the first's.

    `offered` gives the sources that a stack may want.
    """
    values = {
        "project": name,
        "python": PYTHON,
        "requirements": "\n".join(requirements),
        **pipelines.values(stacks, default_branch),
    }
    templates = {
        file.relative_to(_TEMPLATES).with_suffix("").as_posix(): Template(file.read_text("utf-8"))
        for file in _TEMPLATES.rglob("*.in")
    }
    for path in list(templates):
        if path in _REVIEWS.values() or not pipelines.is_for(service, path):
            del templates[path]
    stack_template = templates.pop(_STACK_FILE)
    written = {path: template.substitute(values) for path, template in templates.items()}
    for stack in stacks:
        offers = "".join(f"\n    # - {{{source}}}" for source in offered(stack))
        content = stack_template.substitute(
            _stack_file_values(stack, cluster if stack == stacks[0] else None),
            owner=json.dumps(names.owner(name, stack, secrets.token_hex(4))),
            offered=offers and f"{_OFFER}{offers}",
        )
        written[stack_file(stack)] = content
    return dict(sorted(written.items()))


def stack_file(stack: str) -> str:
    """Returns the path of a stack's config file in the project."""
    return _STACK_FILE.replace("STACK", stack)


def review_files(
    entry_points: Sequence[str],
    requirement: str,
    service: CiService,
    for_pulumi: Mapping[str, str],
    gitlab_stage: str = "test",
) -> dict[str, str]:
    """Returns the one workflow that reviews pull requests, by its path.

    `for_pulumi` are the values from `pulumi_review.placeholders`.
    """
    template = Template((_TEMPLATES / f"{_REVIEWS[service]}.in").read_text("utf-8"))
    # A folder's name must not end the comment that it stands in.
    listed = "\n".join(
        f"#   {''.join(filter(str.isprintable, entry_point))}" for entry_point in entry_points
    )
    text = template.substitute(
        for_pulumi,
        entry_points=listed,
        requirement=shlex.quote(requirement),
        python=PYTHON,
        renderers=pipelines.GITLAB_RENDERERS,
        stage=json.dumps(gitlab_stage),
        with_git_token=pipelines.WITH_GIT_TOKEN,
        token_env=_TOKEN_ENV if " @ git+http" in requirement else "",
    )
    return {_REVIEWS[service]: text}


def _stack_file_values(stack: str, cluster: ClusterInfo | None) -> Mapping[str, str]:
    """Returns the values of the placeholders in a stack file's template."""
    lines = [f"  scrapeplan:clusterUid: {json.dumps(cluster.uid)}" if cluster else _UNPINNED]
    if cluster and cluster.monitor_labels:
        lines.append("  # The labels that Prometheus selects monitors on.")
        lines.append(f"  scrapeplan:monitorLabels: {json.dumps(cluster.monitor_labels)}")
    server_namespaces = cluster.server_namespaces if cluster else ("monitoring",)
    return {
        "cluster": "\n".join(lines),
        "enforcement": "mandatory" if stack.startswith("prod") else "advisory",
        "exempt": json.dumps(sorted({"kube-system", *server_namespaces})),
    }
