"""The parts of the CI files that are written once for each stack."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import yaml

CiService = Literal["github", "gitlab"]

# A prefix for a shell command, with which git offers the token to a host that asks for a password.
WITH_GIT_TOKEN = (
    "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=credential.helper "
    'GIT_CONFIG_VALUE_0="!echo username=oauth2; echo password=\\$SCRAPEPLAN_GIT_TOKEN; :"'
)

# A stage that a failure has skipped counts as skipped too, so each needs all that come before it.
_GITHUB_STAGE = """\
  {stack}:
    needs: [{earlier}]
    if: ${{{{ !cancelled() && !contains(needs.*.result, 'failure') && \
!contains(needs.*.result, 'cancelled') && \
(github.event_name == 'push' || needs._drift.outputs.{stack} == 'true') }}}}
    strategy:
      fail-fast: false
      matrix:
        stack: [{stack}]
    uses: ./.github/workflows/scrapeplan-stack.yml
    with:
      environment: {stack}
      stack: ${{{{ matrix.stack }}}}
    secrets: inherit"""
_GITLAB_JOBS = """\
{stack} preview:
  extends: .preview
  variables: {{STACK: {stack}}}
  environment: {{name: {stack}-preview, action: verify}}

{stack} offline:
  extends: .offline
  variables: {{STACK: {stack}}}

{stack} drift:
  extends: .drift
  stage: apply-{stack}
  variables: {{STACK: {stack}}}
  environment: {{name: {stack}-preview, action: verify}}

{stack} apply:
  stage: apply-{stack}
  needs: [{stack} drift]
  rules:
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH && $CI_PIPELINE_SOURCE != "schedule"
  resource_group: scrapeplan-{stack}
  variables: {{STACK: {stack}, ENVIRONMENT: {stack}, PARENT_SOURCE: $CI_PIPELINE_SOURCE}}
  trigger:
    include:
      - {{artifact: .reports/child.yml, job: {stack} drift}}
    strategy: depend"""
# GitHub's runners have both programs, and the Python image has neither.
GITLAB_RENDERERS = """\
    # Remove either line if no source needs that program.
    - curl -fsSL https://get.helm.sh/helm-v4.2.0-linux-amd64.tar.gz | tar -xzC /usr/local/bin \
--strip-components=1 linux-amd64/helm
    - curl -fsSL https://github.com/kubernetes-sigs/kustomize/releases/download/\
kustomize%2Fv5.8.1/kustomize_v5.8.1_linux_amd64.tar.gz | tar -xzC /usr/local/bin"""


def values(stacks: Sequence[str], default_branch: str) -> dict[str, str]:
    """Returns the values of the placeholders in a project's CI templates."""
    stages = (
        _GITHUB_STAGE.format(stack=stack, earlier=", ".join(["_drift", *stacks[:i]]))
        for i, stack in enumerate(stacks)
    )

    def for_each_stack(line: str) -> str:
        return "\n".join(line.format(stack=stack, secret=_drift_secret(stack)) for stack in stacks)

    return {
        "branch": json.dumps(default_branch),
        "stacks": f"[{', '.join(stacks)}]",
        "matrix": for_each_stack("          - {{stack: {stack}, environment: {stack}}}"),
        "drift_outputs": for_each_stack("      {stack}: ${{{{ steps.drift.outputs.{stack} }}}}"),
        "drift_secrets": for_each_stack("          {secret}: ${{{{ secrets.{secret} }}}}"),
        "drift_checks": for_each_stack("          check {stack} {stack} {secret}"),
        "gitlab_drift_checks": for_each_stack("      check {stack} {secret}"),
        "with_git_token": WITH_GIT_TOKEN,
        "stages": "\n\n".join(stages),
        "gitlab_stages": f"[preview, note, {', '.join(f'apply-{stack}' for stack in stacks)}]",
        "gitlab_jobs": "\n\n".join(_GITLAB_JOBS.format(stack=stack) for stack in stacks),
        "renderers": GITLAB_RENDERERS,
    }


def _drift_secret(stack: str) -> str:
    """Returns the name of the CI secret with the kubeconfig for a stack's drift check."""
    return f"DRIFT_KUBECONFIG_{stack.upper().replace('-', '_')}"


def gitlab_stage(folder: Path) -> str:
    """Returns a stage for the review that the folder's pipeline has: `test`, or else its first.

    GitLab refuses a whole pipeline over one job in a stage that is not listed. `.pre` always
    exists, but a pipeline with no job in another stage is never started.
    """
    listed: list[str] = []
    with suppress(OSError, yaml.YAMLError):
        # This loader reads GitLab's own tags, such as `!reference`, as plain values.
        for document in yaml.load_all((folder / ".gitlab-ci.yml").read_bytes(), yaml.BaseLoader):
            if isinstance(document, dict) and isinstance(document.get("stages"), list):
                listed = document["stages"]
    usable = [
        stage for stage in listed if isinstance(stage, str) and stage not in (".pre", ".post")
    ]
    return usable[0] if usable and "test" not in usable else "test"


def is_for(service: CiService, path: str) -> bool:
    """Returns whether a project that uses this CI service needs the template at this path."""
    return path.startswith(f".{service}") or not path.startswith((".github", ".gitlab"))
