"""What a released scrapeplan leaves in a Pulumi state and a cluster, and how to put it back.

state.json and objects.json come from the commit a879e34, and must not be recorded again with
later code. They were made by: python -m tests.e2e.released.recording CHECKOUT-OF-THE-RELEASE
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import yaml

import sandbox
from tests.builders import namespace
from tests.e2e.projects import Project

FOLDER = Path(__file__).parent
NS = "released"
_KINDS = "services,endpoints,endpointslices,servicemonitors,podmonitors,scrapeconfigs"
_PATHS_OF_THE_MACHINE = ("sourcePosition", "stackTrace")
_SET_BY_THE_SERVER = ("creationTimestamp", "generation", "resourceVersion", "uid")


def restored(box, folder):
    """A project whose state and objects are as the release left them."""
    project = _project(box, folder)
    # `managedFields` say what a later apply may remove. A create takes every field for itself, but
    # a replacement that changes no field keeps the managers that it is given.
    for verb in ("create", "replace"):
        box.kubectl(verb, "-f", FOLDER / "objects.json")
    recorded = json.loads((FOLDER / "objects.json").read_text())["items"]
    assert _managers(written(box)) == _managers(recorded)
    imported = project.pulumi("stack", "import", "--file", FOLDER / "state.json")
    assert imported.code == 0, imported.output
    return project


def written(box):
    """The objects that scrapeplan has written to, the patched Service among them."""
    listed = box.kubectl("get", _KINDS, "-n", NS, "-o", "json", "--show-managed-fields")
    return [
        each
        for each in json.loads(listed)["items"]
        if any(e["manager"].startswith("scrapeplan") for e in each["metadata"]["managedFields"])
    ]


def _managers(objects):
    return [each["metadata"]["managedFields"] for each in objects]


def _project(box, folder):
    box.apply([namespace(NS)])
    project = Project(box, folder, NS)
    shutil.copy(FOLDER / "sources.yaml", folder / "sources")
    shutil.copy(FOLDER / "program.py", folder / "__main__.py")
    project.configure(
        sources=[{"path": "sources", "defaultNamespace": NS}],
        attach="label",
        monitorLabels={"release": "kps"},
        endpointDefaults={"sampleLimit": 5000},
    )
    return project


def record(checkout):
    with sandbox.start() as box, tempfile.TemporaryDirectory() as folder:
        project = _project(box, Path(folder))
        sources = yaml.safe_load_all((FOLDER / "sources.yaml").read_text())
        (service,) = (each for each in sources if each["kind"] == "Service")
        box.apply([service | {"metadata": service["metadata"] | {"namespace": NS}}])
        project.env = box.env | {"PYTHONPATH": str(checkout / "components")}
        imported = project.run("python", "-c", "import scrapeplan; print(scrapeplan.__file__)")
        assert imported.stdout.startswith(str(checkout)), imported.output
        project.up()
        state, objects = json.loads(project.pulumi("stack", "export").stdout), written(box)
    for resource in state["deployment"]["resources"]:
        for key in _PATHS_OF_THE_MACHINE:
            resource.pop(key, None)
    for each in objects:
        for key in _SET_BY_THE_SERVER:
            each["metadata"].pop(key, None)
    listing = {"apiVersion": "v1", "kind": "List", "items": objects}
    for name, content in (("state.json", state), ("objects.json", listing)):
        (FOLDER / name).write_text(json.dumps(content, indent=1) + "\n")


if __name__ == "__main__":
    record(Path(sys.argv[1]).resolve())
