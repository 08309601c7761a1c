"""Which of a chart's hooks are in the cluster after an upgrade."""

from scrapeplan.sources.rendering.helm import hooks
from scrapeplan.sources.rendering.records import Rendered
from tests.builders import rows
from tests.sources.rendering.changes import CHART, TEMPLATES, under

APPLICATION = Rendered({"kind": "Application"})


def monitor(events="", policy="", parents=()):
    annotations = {"helm.sh/hook": events, "helm.sh/hook-delete-policy": policy}
    body = {"kind": "PodMonitor", "metadata": {"name": "web", "annotations": annotations}}
    return Rendered(body, template="templates/monitor.yaml", parents=parents)


@rows(
    ("before", "after", "stays"),
    no_hook=(monitor(), monitor(policy="hook-succeeded"), True),
    deleted_on_success=(monitor(), monitor("post-upgrade", "hook-failed, hook-succeeded"), False),
    only_on_deletion=(monitor("pre-delete"), monitor("pre-delete"), False),
    made_again_after_the_upgrade=(monitor(), monitor("post-install,post-upgrade"), True),
    becomes_an_install_hook=(monitor(), monitor("post-install"), False),
    becomes_a_hook_before_the_upgrade=(monitor(), monitor("pre-upgrade"), False),
    was_an_install_hook_already=(monitor("post-install"), monitor("post-install"), True),
    under_argo_cd=(monitor(), monitor("post-install", parents=(APPLICATION,)), True),
)
def test_a_hook_stays_or_goes(before, after, stays):
    deployed = [after] if hooks.stays_deployed(after.body) else []
    assert bool(hooks.after_upgrade({before.ref: before}, deployed)) == stays


@rows(
    "annotations",
    deleted_on_success="helm.sh/hook: post-upgrade, helm.sh/hook-delete-policy: hook-succeeded",
    an_install_hook="helm.sh/hook: pre-install",
)
def test_a_monitor_that_becomes_such_a_hook_loses_its_targets(repo, annotations):
    edit = f"metadata:\n<<|  annotations: {{{annotations}}}\n>>"
    template = TEMPLATES["templates/monitor.yaml"].replace("metadata:\n", edit)
    repo.change(under("chart", CHART | {"templates/monitor.yaml": template}))
    repo.assert_loses("--helm", "chart", "--release", "web", lost="default/web")
