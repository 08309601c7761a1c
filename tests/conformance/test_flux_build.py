"""What we render for a Flux Kustomization, against `flux build`. Neither needs a cluster."""

import json
import os
import subprocess
import tarfile

import pytest
import yaml

from sandbox import tools
from scrapeplan.parsing import documents
from scrapeplan.sources.rendering.deployers.context import DeployerContext
from scrapeplan.sources.rendering.flux import kustomizations
from scrapeplan.sources.rendering.flux.ignoring import Filter
from scrapeplan.sources.rendering.records import BrokenError, RefusedError, Rendered
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session
from tests.builders import rows
from tests.conformance.flux_generator import kustomization_case

CASES = int(os.environ.get("FLUX_CASES", "200"))
REFUSED = "refused"
STRICT_CONTROLLER = Rendered(
    {
        "kind": "Deployment",
        "metadata": {"name": "kustomize-controller", "namespace": "flux-system"},
        "spec": {"template": {"spec": {"containers": [{"image": "kustomize-controller:v1.9.0"}]}}},
    }
)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for tool in (tools.kustomize, tools.helm):
            patch.setenv("PATH", str(tool().parent), prepend=os.pathsep)
        patch.setenv("SCRAPEPLAN_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield Session(fetches=False)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def flux(folder, *arguments):
    env = {"KUBECONFIG": os.devnull, "HOME": str(folder)}
    command = [tools.flux(), *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False)


def by_ref(bodies):
    return {str(Rendered(body).ref): body for body in bodies}


def without_origin(body):
    """Flux notes where an object came from if a kustomization lists no resources. We do not."""
    annotations = body["metadata"].get("annotations", {})
    if annotations.pop("config.kubernetes.io/origin", None) and not annotations:
        del body["metadata"]["annotations"]
    return body


def ours(session, folder, kustomization, is_strict):
    objects = {STRICT_CONTROLLER.ref: STRICT_CONTROLLER} if is_strict else {}
    context = DeployerContext(session, Repository(folder), ".", Rendered(kustomization), objects)
    try:
        rendering = kustomizations.render(context)
    except BrokenError:
        return REFUSED
    if any(isinstance(part.error, RefusedError) for part in rendering.unrendered):
        return REFUSED
    assert rendering.unrendered == []
    return by_ref(with_text_labels(built.body) for built in rendering.objects)


def with_text_labels(body):
    """The CLI turns a label such as `tier: 80` into text. The controller does not, nor do we."""
    labels = body["metadata"]["labels"]
    texts = {
        key: text if isinstance(text, str) else json.dumps(text) for key, text in labels.items()
    }
    return body | {"metadata": body["metadata"] | {"labels": texts}}


@pytest.mark.parametrize("seed", range(CASES))
def test_we_build_the_same_objects_or_both_refuse(session, tmp_path, seed):
    case = kustomization_case(seed)
    kustomization = {
        "apiVersion": "kustomize.toolkit.fluxcd.io/v1",
        "kind": "Kustomization",
        "metadata": {"name": "apps", "namespace": "flux-system"},
        "spec": case.spec,
    }
    write(tmp_path, case.files | {"sync.yaml": yaml.safe_dump(kustomization)})
    predicted = ours(session, tmp_path, kustomization, case.is_strict)

    flags = [
        "--path=app",
        "--kustomization-file=sync.yaml",
        f"--strict-substitute={case.is_strict}",
    ]
    real = flux(tmp_path, "build", "kustomization", "apps", "--dry-run", *flags)
    assert real.returncode in (0, 1), real.stderr
    built = by_ref(without_origin(document.data) for document in documents.parse(real.stdout))
    assert predicted == (REFUSED if real.returncode else built), real.stderr


PATHS = [
    *("top.yaml", "apps/top.yaml", "apps/web/app.yaml", "apps/web/docs/a.md", "apps-old/app.yaml"),
    *("infra/apps/app.yaml", "infra/docs", "infra/.hidden.yaml", "infra/a1.yml"),
]


@rows(
    "rules",
    a_name=["top.yaml"],
    anchored=["/top.yaml", "/apps"],
    a_folder_only=["docs/"],
    a_glob=["*.yaml", "!app.*"],
    keep_some_folders=["/*", "!/apps/"],
    brought_back_below_an_ignored_folder=["apps/", "!apps/web/app.yaml"],
    a_later_folder_beats_an_earlier_file=["*.md", "!web/"],
    one_star_covers_deeper_files=["apps/*"],
    two_stars=["**/docs/**", "apps/**/app.yaml"],
    a_class=["a[0-9].y?l", "# top.yaml"],
)
def test_ignore_rules_leave_out_the_same_files(tmp_path, rules):
    write(tmp_path / "repo", dict.fromkeys(PATHS, "x"))
    flags = ["--path=repo", "--output=artifact.tgz", f"--ignore-paths={','.join(rules)}"]
    assert flux(tmp_path, "build", "artifact", *flags).returncode == 0
    with tarfile.open(tmp_path / "artifact.tgz") as archive:
        packed = {member.name for member in archive if member.isfile()}

    ignores = Filter(Repository(tmp_path / "repo"), ".", "source", "\n".join(rules), ())
    assert {path for path in PATHS if not ignores.exclusion(path)} == packed
