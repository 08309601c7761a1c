"""What kubectl exports reads as the cluster itself does."""

import json

from tests.builders import deployment, service, service_monitor

KINDS = "deployments,replicasets,pods,services,endpoints,endpointslices,servicemonitors"


def test_an_export_gives_the_clusters_targets(box, ns, project):
    def targets(*source):
        run = project.scrapeplan("targets", "--current", "-n", ns, "-o", "json", *source)
        return [(target["url"], target["labels"]) for target in json.loads(run.stdout)["targets"]]

    box.apply([make(namespace=ns) for make in (deployment, service, service_monitor)])
    box.settle()
    live = targets("--cluster")
    assert live
    for form in ("yaml", "json"):
        export = box.kubectl("get", KINDS, "-n", ns, "-o", form, "--show-managed-fields")
        (project.folder / f"export.{form}").write_text(export)
        assert targets("-f", f"export.{form}") == live
