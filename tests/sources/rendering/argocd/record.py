"""Records what the real Argo CD makes of each case in cases.py. It needs Linux.

.venv/bin/python -m tests.sources.rendering.argocd.record
"""

import json
import os
import sys
from contextlib import chdir

from sandbox import argocd, processes, tools
from sandbox.errors import SandboxError
from tests.sources.rendering.argocd import cases
from tests.sources.rendering.changes import URL, git, write

_ISOLATED = "--isolated"
# Argo CD never answers for these, so the recorder does not wait for them.
_MAY_BE_IGNORED = ("unwatched_namespace",)


def _record(supervisor):
    repository = supervisor.folder / "fleet"
    repository.mkdir()
    with chdir(repository):
        write(cases.FILES)
        git("init", "--initial-branch", "main")
        git("add", "--all")
        git("commit", "--message", "Cases")
    argo, answers = argocd.ArgoCD(supervisor, cases.PLUGIN), {}
    local_url = repository.as_uri()

    def judge(kind, installation):
        manifests = {
            name: json.loads(json.dumps(cases.manifest(name)).replace(URL, local_url))
            for name, case in cases.CASES.items()
            if (case.kind, case.installation) == (kind, installation)
        }
        for manifest in manifests.values():
            argo.apply(manifest)
        for name in sorted(manifests, key=lambda name: name in _MAY_BE_IGNORED):
            answer = json.dumps(_answer(argo, manifests[name], name not in _MAY_BE_IGNORED))
            answer = answer.replace(local_url, URL).replace(str(supervisor.folder), "")
            answers[name] = json.loads(answer)
        for manifest in manifests.values():
            argo.delete(manifest)

    with argo.application_controller(cases.WATCHED.replace(" ", "")):
        for installation in _installations_with("Application"):
            for resource in cases.INSTALLATIONS[installation]:
                argo.apply(resource)
            judge("Application", installation)
    # With the application controller stopped, nothing connects to the made-up clusters.
    for installation in _installations_with("ApplicationSet"):
        _, params, *secrets = resources = cases.INSTALLATIONS[installation]
        for resource in resources:
            argo.apply(resource)
        globbing = params["data"].get(cases.NEW_GLOBBING, "false")
        with argo.applicationset_controller(
            {"ARGOCD_APPLICATIONSET_CONTROLLER_ENABLE_NEW_GIT_FILE_GLOBBING": globbing}
        ):
            judge("ApplicationSet", installation)
        for secret in secrets:
            argo.delete(secret)
    return answers


def _installations_with(kind):
    return dict.fromkeys(case.installation for case in cases.CASES.values() if case.kind == kind)


def _answer(argo, manifest, waits):
    if waits and not processes.eventually(lambda: argo.conditions(manifest) is not None):
        raise SandboxError(f"Argo CD did not look at {manifest['metadata']['name']}")
    conditions = argo.conditions(manifest)
    if conditions is None:
        return {"refused": "Argo CD never looked at it"}
    for condition in conditions:
        if "Error" in condition["type"] and condition.get("status", "True") == "True":
            return {"refused": condition["message"][-200:]}
    is_application = manifest["kind"] == "Application"
    objects = argo.target_state(manifest) if is_application else argo.generated(manifest)
    return {"objects": cases.comparable(objects)}


def main():
    if _ISOLATED not in sys.argv:
        argocd.install_programs()
        os.execvp("unshare", ["unshare", "-rn", sys.executable, "-m", __spec__.name, _ISOLATED])
    with processes.supervised() as supervisor:
        answers = _record(supervisor)
    # One line for each case keeps the file short, and a change to it readable.
    lines = [
        f"{json.dumps(name)}: {json.dumps(answers[name], sort_keys=True)}" for name in cases.CASES
    ]
    header = f'"argocd": "{tools.ARGOCD}", "cases": "{cases.fingerprint()}"'
    cases.RECORDING.write_text(f'{{{header}, "answers": {{\n' + ",\n".join(lines) + "\n}}\n")


if __name__ == "__main__":
    main()
