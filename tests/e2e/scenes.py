"""A project behind the proxy, whose next run always has objects to create, update and delete."""

import itertools
import json
from contextlib import contextmanager

from scrapeplan.sources.pulumi.state import stack_state_in
from tests.builders import deployment, manifest, service
from tests.e2e import proxy
from tests.e2e.projects import Project

RBAC = "rbac.authorization.k8s.io"
PRUNE = "scrapeplan prune -s dev --yes"
# The writes of a run from one edition to the next.
WRITES = {"create": 6, "update": 4, "delete": 6}


def asking(port=9102):
    return {"scrapeplan/endpoints": f"[{{port: {port}}}]"}


def binding(name, user, namespace=None, role="cluster-admin"):
    kind = "RoleBinding" if namespace else "ClusterRoleBinding"
    granted = {"apiGroup": RBAC, "kind": "ClusterRole", "name": role}
    subjects = [{"apiGroup": RBAC, "kind": "User", "name": user}]
    return manifest(f"{RBAC}/v1", kind, name, namespace, roleRef=granted, subjects=subjects)


def new_token(box, ns):
    """For the service account `ci`, which may do anything."""
    user = f"system:serviceaccount:{ns}:ci"
    box.apply([manifest("v1", "ServiceAccount", "ci", ns), binding(ns, user)])
    return box.kubectl("create", "token", "ci", "-n", ns).strip()


def kubeconfig(box, server, user):
    config = json.loads(box.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = server
    config["users"][0]["user"] = user
    return json.dumps(config)


class Scene:
    def __init__(self, box, folder, ns, front):
        self.box, self.ns, self.proxy = box, ns, front
        self.project = Project(box, folder, ns)
        self.kubeconfig = folder / "kubeconfig"
        # Without this option, a kill can also leave an empty .attrs file. That has its own test.
        backend = f"{box.env['PULUMI_BACKEND_URL']}?metadata=skip"
        self.project.env = box.env | {
            "KUBECONFIG": str(self.kubeconfig),
            "PULUMI_BACKEND_URL": backend,
        }
        self.edition, self._editions = None, itertools.count()
        self._uids = {}
        self.log_in()
        self.configure()

    def configure(self, **settings):
        self.project.configure(**{"attach": "label"} | settings)

    def log_in(self, user=None):
        user = user or {"token": new_token(self.box, self.ns)}
        self.kubeconfig.write_text(kubeconfig(self.box, self.proxy.url, user))

    def advance(self):
        """Writes the next edition of the sources, and notes which objects there are before it."""
        self._uids = self.project.uids()
        edition = next(self._editions)
        self.box.apply([service(f"db{edition}", namespace=self.ns)])
        self.write(edition)

    def write(self, edition):
        self.edition, ns = edition, self.ns
        self.project.write(
            deployment("kept", asking(), namespace=ns),
            *(deployment(f"edited-{x}", asking(9000 + edition), namespace=ns) for x in "ab"),
            *(deployment(f"app{edition}-{x}", asking(), namespace=ns) for x in "ab"),
            service(f"db{edition}", asking(), namespace=ns),
        )

    def operation(self, request):
        """What a request does to the last edition's objects, if it is the provider's write."""
        if request.sender != "provider" or not request.is_write:
            return None
        if request.name.startswith((f"app{self.edition}-", f"db{self.edition}")):
            return "create"
        return "update" if request.name.startswith(("edited", "kept")) else "delete"

    def recorded(self):
        export = json.loads(self.project.pulumi("stack", "export").stdout)
        return stack_state_in(export)

    def recover(self, env=None):
        """Runs `up`, and `prune` if that says so, which it returns. Then all must be as wanted."""
        after_fault = self.project.uids()
        must_prune = PRUNE in self.project.up(env=env).said
        if must_prune:
            pruned = self.project.run(*PRUNE.split())
            assert (pruned.code, bool(pruned.stdout)) == (0, True), pruned.output
        self.require_converged(after_fault)
        return must_prune

    def require_converged(self, after_fault=None):
        assert self.project.actual() == self.project.wanted()
        now = self.project.uids()
        survivors = {key: uid for key, uid in (after_fault or {}).items() if key in now}
        # Only these are wanted by every edition, so a revert may have to create the others anew.
        steady = {k: uid for k, uid in self._uids.items() if " kept-" in k or " edited-" in k}
        assert {key: now.get(key) for key in survivors | steady} == survivors | steady


@contextmanager
def staged(box, folder, ns):
    box.apply([manifest("v1", "Namespace", ns, None)])
    with proxy.in_front_of(box) as front:
        yield Scene(box, folder, ns, front)


@contextmanager
def deployed(box, folder, ns):
    with staged(box, folder, ns) as scene:
        scene.advance()
        scene.project.up()
        yield scene
