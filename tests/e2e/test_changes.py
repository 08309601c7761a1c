"""`diff --cluster` and `preview` against a real API server and the real Pulumi."""

import json
import sys

import yaml

from tests.builders import ROOT, deployment, manifest, monitor_spec, service

ASK = {"scrapeplan/endpoints": "[{port: 9102}]"}
RBAC = "rbac.authorization.k8s.io"


def report(project, *args, env=None):
    run = project.scrapeplan(*args, "-s", "dev", "-o", "json", "--exit-code", env=env)
    assert run.stdout, run.stderr
    return run.code, json.loads(run.stdout)


def written(found):
    return [
        (each["action"], each["object"]["kind"], each["object"]["name"].partition("-")[0])
        for each in found["objects"]
    ]


def workloads(targets):
    return [each["object"]["name"] for each in targets]


def reader(box):
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "changes-reader"}
    user = {"apiGroup": RBAC, "kind": "User", "name": "changes-reader"}
    box.apply(
        [
            manifest(f"{RBAC}/v1", "ClusterRole", "changes-reader", None, rules=[rule]),
            manifest(
                f"{RBAC}/v1",
                "ClusterRoleBinding",
                "changes-reader",
                None,
                roleRef=role,
                subjects=[user],
            ),
        ]
    )
    return {"KUBECONFIG": str(box.kubeconfig_for("changes-reader"))}


def test_drift_is_what_up_changes_and_preview_agrees(box, project, ns):
    apps = [
        deployment("cart", ASK, namespace=ns, replicas=2),
        deployment("web", ASK, namespace=ns),
        deployment("api", namespace=ns),
        service("api", ASK, namespace=ns),
    ]
    box.apply(apps)
    project.configure(attach="label", sources=[{"cluster": True}])
    project.up()
    box.settle()
    names = {key.partition("-")[0]: key.split()[1] for key in project.live()}

    # The server's defaults, Pulumi's annotations and somebody else's label are no drift.
    box.kubectl("label", "-n", ns, "servicemonitor", names["ServiceMonitor web"], "team=web")
    code, clean = report(project, "diff", "--cluster")
    assert (code, clean["objects"]) == (0, [])

    edit = json.dumps({"spec": {"sampleLimit": 5}})
    box.kubectl("patch", "-n", ns, "smon", names["ServiceMonitor web"], "--type=merge", "-p", edit)
    box.kubectl("delete", "-n", ns, "servicemonitor", names["ServiceMonitor cart"])
    box.kubectl("label", "-n", ns, "service", "api", "scrapeplan/monitor-")
    box.settle()
    code, drift = report(project, "diff", "--cluster")
    assert (code, drift["findings"]) == (3, [])
    assert workloads(drift["targets"]["added"]) == ["api", "cart", "cart"]

    code, previewed = report(project, "preview", env=reader(box))
    assert code == 3
    assert previewed["notes"].pop() == (
        "The credentials are read-only, so the API server validated nothing. "
        "`pulumi up` may still be refused."
    )
    assert previewed["notChecked"].pop()["name"] == "admission policies"
    assert previewed == drift

    done = [each.partition("-")[0].replace("Patch", "") for each in project.up().changes]
    assert sorted(map(" ".join, written(drift))) == sorted(done)
    assert done == ["create ServiceMonitor cart", "update ServiceMonitor web", "update Service api"]
    assert report(project, "diff", "--cluster")[0] == 0


def test_a_pull_request(box, project, ns, tmp_path_factory):
    checkout = deployment("checkout", namespace=ns, replicas=3)
    spec = monitor_spec("checkout", ns, endpoints=[{"port": "metrics"}])
    cart = deployment("cart", ASK, namespace=ns)
    box.apply([checkout, cart])
    project.write(checkout, cart, spec)
    project.up()
    box.settle()
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Base"]):
        assert project.run("git", *command).code == 0

    project.write(deployment("checkout", None, {"http-metrics": 9102}, ns, replicas=3), spec)
    code, diffed = report(project, "diff", "--cluster", "--base", "HEAD")
    assert code == 1
    assert [
        (e["object"]["name"], e["causes"][0]["message"]) for e in diffed["targets"]["removed"]
    ] == [
        ("cart", f"deployment/{ns}/cart was deleted"),
        *[("checkout", 'port "metrics" was renamed "http-metrics"')] * 3,
    ]
    assert written(diffed) == [("delete", "Service", "cart"), ("delete", "ServiceMonitor", "cart")]
    assert report(project, "preview", "--base", "HEAD") == (1, diffed)

    # The program stops at the deletion guard, and the comment says so.
    project.configure(deletionGuard={"maxCount": 0})
    comment = tmp_path_factory.mktemp("out") / "comment.md"
    run = project.scrapeplan("preview", "-s", "dev", "--markdown-file", comment)
    assert run.code == 1
    for text in (run.stdout, comment.read_text()):
        assert "scrapeplan dev: blocked" in text
        assert "Stopped by the deletion guard: this run would lose 1 of 2 monitors." in text
    assert report(project, "diff", "--cluster")[1]["stop"].startswith("Stopped by the deletion")


def test_a_policy_pack_blocks(project, ns):
    pack = project.folder / "pack"
    pack.mkdir()
    manifest_of_pack = yaml.safe_load((ROOT / "policies/PulumiPolicy.yaml").read_text())
    manifest_of_pack["runtime"]["options"]["virtualenv"] = sys.prefix
    (pack / "PulumiPolicy.yaml").write_text(yaml.safe_dump(manifest_of_pack))
    (pack / "__main__.py").write_text(
        "import pulumi_policy as p\n"
        "def judge(args, report):\n"
        "    if args.resource_type.endswith(':ServiceMonitor'):\n"
        "        report('It needs a team.')\n"
        "rule = p.ResourceValidationPolicy('team', 'Monitors have owners.', judge)\n"
        "p.PolicyPack('house', [rule], p.EnforcementLevel.MANDATORY)\n"
    )
    project.write(deployment("web", ASK, namespace=ns))
    project.create()
    code, found = report(project, "preview", "--policy-pack", "pack")
    assert (code, found["stop"]) == (1, "A mandatory policy is violated.")
    assert [
        (each["check"], each["severity"], each["object"]["kind"], each["message"])
        for each in found["policyViolations"]
    ] == [("policy/team", "error", "ServiceMonitor", "Monitors have owners. It needs a team.")]
