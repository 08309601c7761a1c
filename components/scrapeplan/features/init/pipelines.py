"""The parts of the CI files that are written once for each stack."""

import json
from collections.abc import Sequence
from typing import Literal

Service = Literal["github", "gitlab"]

_GITHUB_STAGE = """\
  {stack}:{needs}
    strategy:
      fail-fast: false
      matrix:
        stack: [{stack}]
    uses: ./.github/workflows/scrapeplan-stack.yml
    with:
      environment: {stack}
      stack: ${{{{ matrix.stack }}}}
    secrets: inherit"""
# A stage that a failure has skipped counts as skipped too, so each needs all that come before it.
_GITHUB_NEEDS = """
    needs: [{earlier}]
    if: ${{{{ !cancelled() && !contains(needs.*.result, 'failure') && \
!contains(needs.*.result, 'cancelled') }}}}"""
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
    - if: $CI_COMMIT_BRANCH == $CI_DEFAULT_BRANCH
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
    """Returns what the CI templates of a project ask for."""
    stages = (
        _GITHUB_STAGE.format(
            stack=stack, needs=_GITHUB_NEEDS.format(earlier=", ".join(stacks[:i])) if i else ""
        )
        for i, stack in enumerate(stacks)
    )
    return {
        "branch": json.dumps(default_branch),
        "stacks": f"[{', '.join(stacks)}]",
        "matrix": "\n".join(f"          - {{stack: {e}, environment: {e}}}" for e in stacks),
        "stages": "\n\n".join(stages),
        "gitlab_stages": f"[preview, note, {', '.join(f'apply-{each}' for each in stacks)}]",
        "gitlab_jobs": "\n\n".join(_GITLAB_JOBS.format(stack=each) for each in stacks),
        "renderers": GITLAB_RENDERERS,
    }


def is_for(service: Service, path: str) -> bool:
    """Returns whether a project on this service has the file."""
    return path.startswith(f".{service}") or not path.startswith((".github", ".gitlab"))
