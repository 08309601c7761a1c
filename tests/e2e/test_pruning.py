"""`prune` removes only what we generated and the state lacks, and only when it is alone."""

import json

from benchmarks import watchers
from tests.builders import deployment, service, service_monitor
from tests.e2e import scenes
from tests.e2e.proxy import Fault
from tests.e2e.scenes import asking

OLD = "old-metrics-24a4f3"
WEB = "web-metrics-752b78"
OWN_RESOURCE = """
import pulumi

pulumi.ComponentResource("acme:index:Dashboards", "theirs")
pulumi.export("token", pulumi.Output.secret("s3cret"))
"""


def stored(project):
    export = json.loads(project.pulumi("stack", "export", "--show-secrets").stdout)
    return {each["urn"]: each.get("outputs") for each in export["deployment"]["resources"]}


def test_prune(box, ns, tmp_path):
    with scenes.staged(box, tmp_path, ns) as scene:
        project = scene.project
        with (tmp_path / "__main__.py").open("a") as program:
            program.write(OWN_RESOURCE)
        (tmp_path / "monitors").mkdir()
        (tmp_path / "monitors/README").touch()
        managed = {"path": "monitors", "manage": True, "allowEmpty": True}
        project.configure(sources=[{"path": "sources"}, managed])
        project.write(deployment("web", asking(), namespace=ns))
        older = watchers.commit(tmp_path)
        project.write(*(deployment(name, asking(), namespace=ns) for name in ("web", "new")))
        (tmp_path / "monitors/db.yaml").write_text(json.dumps(service_monitor("db", ns)))
        newer = watchers.commit(tmp_path)
        project.up()

        # A killed run has left a Service, and a team has copied a generated monitor.
        original = project.live()[f"ServiceMonitor {WEB}"]
        labels, annotations = (original["metadata"][field] for field in ("labels", "annotations"))
        box.apply([service_monitor("copy", ns, labels, annotations, **original["spec"])])
        subject = {"scrapeplan/subject": "deployment/old"}
        leftover = json.dumps(service(OLD, subject, namespace=ns, labels=labels))
        box.kubectl("apply", "--server-side", "--field-manager=scrapeplan", "-f-", stdin=leftover)
        uids = project.uids()

        def prune():
            # Past the proxy, which answers nobody while it holds a write of `up`.
            return project.run(*scenes.PRUNE.split(), env={"KUBECONFIG": str(box.kubeconfig)})

        project.run("git", "checkout", "-q", older)
        behind = prune()
        assert (behind.code, newer[:12] in behind.stderr, project.uids()) == (1, True, uids)

        project.run("git", "checkout", "-q", newer)
        project.write(
            deployment("web", asking(9200), namespace=ns), deployment("new", asking(), namespace=ns)
        )
        attempts = []
        with scene.proxy.injecting(Fault(scene.operation, lambda _: attempts.append(prune()))):
            project.up()
        (beside,) = attempts
        assert (beside.code, "locked" in beside.stderr, project.uids()) == (4, True, uids)

        # What the state has is for `up` to delete, even if these files no longer want it.
        project.write(deployment("web", asking(9200), namespace=ns))
        (tmp_path / "monitors/db.yaml").unlink()
        state = stored(project)
        alone = prune()
        assert (alone.code, alone.output) == (0, f"deleted service/{ns}/{OLD}\n")
        del uids[f"Service {OLD}"]
        assert (project.uids(), stored(project)) == (uids, state)
