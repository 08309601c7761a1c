"""Ways to apply the same objects: our program, a bare one, OpenTofu and kubectl."""

import json
import shutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import yaml

from benchmarks.measuring import Cost, cost
from sandbox import Sandbox, processes
from sandbox.environment import CHECKOUT
from sandbox.tools import conda
from scrapeplan.components.resources import for_provider

# Applies the objects in the folder's objects.json, and gives the seconds that it took.
Apply = Callable[[], float]
OBJECTS = "objects.json"
OUR_OBJECTS = ("services,servicemonitors", "--all-namespaces", "--selector=scrapeplan/owner")

_OPENTOFU, _ITS_PROVIDER = "1.11.5", "3.1.0"
# The leanest way that the SDK has: its typed classes are slower to import and to run.
_BARE = """
import json

import pulumi
import pulumi_kubernetes as k8s

provider = k8s.Provider("bare", kube_client_settings={"qps": 500, "burst": 1000})
for each in json.load(open("objects.json"))["items"]:
    group = "core/v1" if each["kind"] == "Service" else each["apiVersion"]
    token = f"kubernetes:{group}:{each['kind']}"
    name = "{namespace}/{name}".format(**each["metadata"])
    pulumi.CustomResource(token, name, each, pulumi.ResourceOptions(provider=provider))
"""
_MANIFESTS = """
resource "kubernetes_manifest" "each" {
  for_each = {
    for each in jsondecode(file("objects.json")).items :
    "${each.kind}/${each.metadata.namespace}/${each.metadata.name}" => each
  }
  manifest = each.value
}
"""


def ours(box: Sandbox, folder: Path) -> Apply:
    """It reads the whole live cluster, and not objects.json."""
    up = our_stack(box, folder, "per-subject")
    return lambda: up().seconds


def our_stack(box: Sandbox, folder: Path, layout: str, **others: object) -> Callable[[], Cost]:
    shutil.copy(CHECKOUT / "__main__.py", folder)
    settings = {"sources": [{"cluster": True}], "layout": layout, **others}
    return _pulumi(box, folder, {f"scrapeplan:{key}": value for key, value in settings.items()})


def bare_program(box: Sandbox, folder: Path) -> Apply:
    (folder / "__main__.py").write_text(_BARE)
    up = _pulumi(box, folder, {})
    return lambda: up().seconds


def kubectl(box: Sandbox, folder: Path) -> Apply:
    command = ["kubectl", "apply", "--server-side", "-f", OBJECTS]
    return lambda: cost(command, folder, box.env).seconds


def opentofu(box: Sandbox, folder: Path) -> Apply:
    tofu = conda.programs("opentofu", _OPENTOFU, ["opentofu"], ["tofu"]) / "tofu"
    package = "terraform-provider-kubernetes"
    plugins = conda.programs(package, _ITS_PROVIDER, [package], []).with_name("plugins")
    source = next(plugins.glob("*/*/kubernetes")).relative_to(plugins)
    needs = {"terraform": {"required_providers": {"kubernetes": {"source": str(source)}}}}
    (folder / "needs.tf.json").write_text(json.dumps(needs))
    (folder / "main.tf").write_text(_MANIFESTS)
    (folder / OBJECTS).write_text('{"items": []}')
    env = box.env | {"KUBE_CONFIG_PATH": str(box.kubeconfig)}
    processes.run([tofu, "init", f"-plugin-dir={plugins}"], env, cwd=folder)
    return lambda: cost([tofu, "apply", "-auto-approve"], folder, env).seconds


def rendered(box: Sandbox) -> str:
    """What our program would register, with the annotations that steer the provider."""
    listed = json.loads(processes.run(["scrapeplan", "render", "--cluster", "-o", "json"], box.env))
    for each in listed["items"]:
        each["metadata"] = for_provider(each["metadata"])
    return json.dumps(listed)


def _pulumi(box: Sandbox, folder: Path, config: Mapping[str, object]) -> Callable[[], Cost]:
    project = yaml.safe_load((CHECKOUT / "Pulumi.yaml").read_text()) | {"name": folder.name}
    project["runtime"]["options"]["virtualenv"] = sys.prefix
    (folder / "stacks").mkdir()
    (folder / "Pulumi.yaml").write_text(yaml.safe_dump(project))
    (folder / "stacks/Pulumi.dev.yaml").write_text(yaml.safe_dump({"config": config}))
    env = box.env | {"PULUMI_SKIP_CHECKPOINTS": "true"}
    processes.run(["pulumi", "stack", "init", "dev"], env, cwd=folder)
    command = ["pulumi", "up", "--yes", "--skip-preview", "--stack", "dev"]
    return lambda: cost(command, folder, env)
