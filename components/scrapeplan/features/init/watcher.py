"""The files that `init --watch` adds to a project, and the workflow that it changes."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml

from scrapeplan.features.init import project
from scrapeplan.features.init.cluster_info import ClusterInfo
from scrapeplan.features.init.pipelines import WITH_GIT_TOKEN

_TEMPLATES = Path(__file__).parent / "watch_templates"
# For each CI service's file: the line from which it applies and prunes, and what replaces that.
_LAST_STEPS = {
    ".github/workflows/scrapeplan-stack.yml": ("        # Runs can overtake", "apply-step.yml"),
    ".gitlab/scrapeplan-apply.yml": ("    # Pipelines can overtake", "gitlab-apply.yml"),
}


def added_to(
    files: Mapping[str, str], stacks: Sequence[str], cluster: ClusterInfo | None
) -> dict[str, str]:
    """Returns the project's files with the watcher's. `cluster` is of the first stack."""
    (path,) = files.keys() & _LAST_STEPS.keys()
    start, steps = _LAST_STEPS[path]
    written = {
        **files,
        path: files[path][: files[path].index(start)] + _render_template(steps),
        "watcher/Dockerfile": _render_template(
            "Dockerfile", python=project.PYTHON, stack=stacks[0], with_git_token=WITH_GIT_TOKEN
        ),
        "watcher/Dockerfile.dockerignore": ".venv\n**/__pycache__\n",
        "watcher/rbac.yaml": _render_template("rbac.yaml", rules=_watch_rules(files["rbac.yaml"])),
    }
    for stack in stacks:
        labels = cluster.monitor_labels if cluster and stack == stacks[0] else None
        written[f"watcher/stacks/{stack}.yaml"] = _render_template(
            "stack.yaml", stack=stack, labels=json.dumps(labels or {})
        )
    return dict(sorted(written.items()))


def _render_template(name: str, **values: str) -> str:
    return project.Template((_TEMPLATES / f"{name}.in").read_text("utf-8")).substitute(values)


def _watch_rules(rbac: str) -> str:
    """Returns rules to watch whatever the project's roles may list."""
    rules = (rule for role in yaml.safe_load_all(rbac) for rule in role.get("rules", ()))
    return "\n".join(
        f"  - apiGroups: {json.dumps(rule['apiGroups'])}\n"
        f"    resources: [{', '.join(rule['resources'])}]\n"
        "    verbs: [watch]"
        for rule in rules
        if "list" in rule["verbs"] and "watch" not in rule["verbs"]
    )
