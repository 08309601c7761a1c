"""What the API server would refuse costs only its subject, in every command."""

import json
import re

import pytest

from sandbox import SandboxError, processes
from tests.builders import deployment, manifest, service_monitor
from tests.e2e.scenes import RBAC, asking, binding

ADMISSION = "admissionregistration.k8s.io/v1"
CRD = "crd/servicemonitors.monitoring.coreos.com"
NO_PROXY = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/endpoints/items"
NO_PROXY += "/properties/noProxy"


def names(project):
    return sorted(re.sub("-metrics-.*", "", each) for each in project.live())


def refused(project, *command, env=None):
    """The server's reason for each held workload, and the report."""
    run = project.scrapeplan(*command, "-s", "dev", "-o", "json", env=env)
    found = re.findall(r'"the API server would refuse the write to \S+/(\w+)-\S+ (.*)"', run.stdout)
    return dict(found), json.loads(run.stdout)


def is_refused(box, body):
    try:
        box.kubectl("apply", "--server-side", "--dry-run=server", "-f-", stdin=json.dumps(body))
    except SandboxError:
        return True
    return False


def reader(box, ns):
    """Credentials like an existing preview role: no right to write, or to list quotas."""
    rules = [
        {"apiGroups": [""], "resources": ["namespaces", "services"], "verbs": ["get", "list"]},
        {"apiGroups": ["monitoring.coreos.com"], "resources": ["*"], "verbs": ["get", "list"]},
    ]
    role = manifest(f"{RBAC}/v1", "ClusterRole", ns, None, rules=rules)
    box.apply([role, binding(ns, ns, role=ns)])
    return {"KUBECONFIG": str(box.kubeconfig_for(ns))}


@pytest.fixture
def older_crd(box):
    """The ServiceMonitor CRD with no `noProxy`, as in operator 0.82."""
    # Not in the test's namespace, whose full quota would refuse it too.
    probe = service_monitor("probe", "default", endpoints=[{"port": "web", "noProxy": "a"}])

    def patch(**operation):
        box.kubectl("patch", CRD, "--type=json", "-p", json.dumps([{"path": NO_PROXY} | operation]))

    patch(op="remove")
    assert processes.eventually(lambda: is_refused(box, probe))
    yield
    patch(op="add", value={"type": "string"})
    assert processes.eventually(lambda: not is_refused(box, probe))


def test_a_quota_and_an_older_crd_hold_only_their_subjects(box, ns, project, older_crd):
    hard = {"count/servicemonitors.monitoring.coreos.com": "2", "services": "1k"}
    box.apply([manifest("v1", "ResourceQuota", "few", ns, spec={"hard": hard})])
    used = ("get", "quota/few", "-n", ns, "-o=jsonpath={.status.used}")
    assert processes.eventually(lambda: "servicemonitors" in box.kubectl(*used))
    project.configure(annotationPrivileges={"otherHosts": [ns]})
    proxied = "[{port: 9102, proxyUrl: 'http://proxy:3128', noProxy: example.com}]"
    project.write(
        deployment("a", {"scrapeplan/endpoints": proxied}, namespace=ns),
        *(deployment(name, asking(), namespace=ns) for name in "bcd"),
    )
    undeclared = ".spec.endpoints[0].noProxy: field not declared in schema"
    read_only = reader(box, ns)
    assert processes.eventually(lambda: refused(project, "diff", "--cluster", env=read_only)[0])

    reasons, report = refused(project, "diff", "--cluster", env=read_only)
    assert reasons == {"a": undeclared}
    assert {"admission policies", "quotas"} <= {each["name"] for each in report["notChecked"]}

    reasons, _ = refused(project, "diff", "--cluster")
    assert sorted(reasons) == ["a", "d"]
    assert (undeclared in reasons["a"], "exceeded quota: few" in reasons["d"]) == (True, True)
    project.create()
    assert refused(project, "preview")[0] == reasons

    said = project.up().said
    assert (said.count("[plan/refused]"), undeclared in said) == (2, True)
    assert names(project) == ["Service b", "Service c", "ServiceMonitor b", "ServiceMonitor c"]


def test_an_admission_policy_holds_the_creates_updates_and_deletes_that_it_denies(box, ns, project):
    relabelled = {"scrapeplan/endpoints": "[{port: 9102, relabelings: [{targetLabel: a}]}]"}
    project.write(
        deployment("lockededit", relabelled, namespace=ns),
        *(deployment(name, asking(), namespace=ns) for name in ("lockedgone", "free")),
    )
    project.up()
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"]}
    policy = {
        "matchConstraints": {
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": ns}},
            "resourceRules": [rule | {"resources": ["servicemonitors"]}],
        },
        "validations": [
            {
                "expression": "!request.name.startsWith('locked')",
                "message": "ask the platform team",
                # The status of a missing right, which this is not.
                "reason": "Forbidden",
            }
        ],
    }
    bound = {"policyName": ns, "validationActions": ["Deny"]}
    for kind, spec in (("Policy", policy), ("PolicyBinding", bound)):
        body = manifest(ADMISSION, f"ValidatingAdmission{kind}", ns, None, spec=spec)
        box.kubectl("apply", "-f-", stdin=json.dumps(body))
    assert processes.eventually(lambda: is_refused(box, service_monitor("locked", ns)))
    locked = {key: value for key, value in project.versions().items() if "locked" in key}
    project.write(
        *(deployment(n, asking(9000), namespace=ns) for n in ("lockededit", "lockednew", "free"))
    )

    reasons, _ = refused(project, "diff", "--cluster")
    run = project.up()

    assert {name: why.endswith("ask the platform team") for name, why in reasons.items()} == {
        "lockededit": True,
        "lockedgone": True,
        "lockednew": True,
    }
    assert {re.sub(r"^\w+ \w+ |-metrics.*", "", each) for each in run.changes} == {"free"}
    assert {key: value for key, value in project.versions().items() if "locked" in key} == locked
    assert project.scrapeplan("prune", "-s", "dev").stdout == ""
    # With the state lost, taking the held monitors back would be a write too.
    project.lose_state()
    assert "ask the platform team" in project.up().said
