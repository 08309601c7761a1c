"""Remote bases, resources at URLs and other git repositories, from servers on loopback."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from scrapeplan.sources.rendering.kustomize import kustomize_build, remote_bases
from scrapeplan.sources.rendering.records import BrokenError, RenderError
from scrapeplan.sources.rendering.remote import git_and_urls
from scrapeplan.sources.rendering.repository import Repository
from scrapeplan.sources.rendering.session import Session
from tests.builders import rows
from tests.sources.rendering.changes import APP, BASE, CHART, git, under, write

BROKEN_APP = APP.replace("- port: metrics", "- port: other")
K = "k/kustomization.yaml"
COMPONENT = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\n"
LABELS = (
    "apiVersion: builtin\nkind: LabelTransformer\nmetadata: {name: a}\nlabels: {team: a}\n"
    "fieldSpecs: [{path: metadata/labels, create: true}]"
)


@pytest.fixture
def url(repo, host):
    """A git repository whose monitor works at v1.0.0, and finds no port at v1.1.0 and on main."""
    host.commit(under("deploy", BASE), "v1.0.0")
    host.commit({"deploy/app.yaml": BROKEN_APP}, "v1.1.0")
    return f"http://{host.address}/team/app.git"


@rows(
    ("entry", "expected"),
    two_slashes=("https://h/a/b/c//d/e?ref=v1", ("https://h/a/b/c", "d/e", "v1")),
    a_suffix=("git::https://h/a/b/c.git/d?version=v1", ("https://h/a/b/c.git", "d", "v1")),
    owner_and_name=(
        "github.com/a/b/c/d?timeout=9&ref=x/y",
        ("https://github.com/a/b", "c/d", "x/y"),
    ),
    no_folder=("https://h/a/b", ("https://h/a/b", ".", "")),
    scp=("git@h:a/b.git//c", ("git@h:a/b.git", "c", "")),
    ssh_with_a_port=("ssh://git@h:22/a/b/c", ("ssh://git@h:22/a/b", "c", "")),
    azure=("https://h/a/b/_git/c/d", ("https://h/a/b/_git/c", "d", "")),
)
def test_a_remote_entry_is_split(entry, expected):
    assert remote_bases.parse(entry) == expected


def test_a_build_with_remote_parts_equals_kustomizes_own(repo, host):
    generator = "resources: [../base]\nconfigMapGenerator: [{name: env, literals: [a=1]}]"
    component = COMPONENT + "replicas: [{name: web, count: 3}]"
    files = {"deploy/kustomization.yaml": generator, "more/kustomization.yaml": component}
    commit = host.commit(under("base", BASE) | files, "v1.0.0")
    host.commit({"base/app.yaml": BROKEN_APP}, "v1.1.0")
    host.pages |= {
        "/ns.yaml": b"{apiVersion: v1, kind: Namespace, metadata: {name: shop}}",
        "/raw/account": b"{apiVersion: v1, kind: ServiceAccount, metadata: {name: web}}",
        "/patch.yaml": b"{apiVersion: v1, kind: Service, metadata: {name: web, labels: {a: b}}}",
        "/labels.yaml": LABELS.encode(),
        "/app.conf": b"level = 3",
    }
    top = f"http://{host.address}"
    kustomization = {
        "namePrefix": "a-",
        "resources": [f"{top}/team/app/deploy?ref=v1.0.0", f"{top}/ns.yaml", f"{top}/raw/account"],
        "components": [f"{top}/team/app.git//more?ref={commit}"],
        "patches": [{"path": f"{top}/patch.yaml"}],
        "transformers": [f"{top}/labels.yaml"],
        "configMapGenerator": [{"name": "env", "behavior": "merge", "files": [f"{top}/app.conf"]}],
    }
    write({K: json.dumps(kustomization)})
    printed = subprocess.run(["kustomize", "build", "k"], check=True, capture_output=True).stdout
    for session in (Session(), Session(fetches=False)):
        built = kustomize_build.build(session, Repository(Path.cwd()), "k", root_only=True)
        assert built.unrendered == []
        assert [rendered.body for rendered in built.objects] == list(yaml.safe_load_all(printed))


@rows(
    "entry",
    a_base="URL//deploy?ref=<<v1.0.0|v1.1.0>>",
    a_file="http://HOST/<<v1.0.0|v1.1.0>>/app.yaml",
)
def test_a_bump_is_reviewed_and_fetched_once(repo, host, url, entry):
    host.pages |= {"/v1.0.0/app.yaml": APP.encode(), "/v1.1.0/app.yaml": BROKEN_APP.encode()}
    repo.change({K: f"namespace: shop\nresources:\n- {entry}"}, URL=url, HOST=host.address)
    report = repo.diff("--no-fetch")
    reasons = {
        unknown["reason"].rpartition(" is not in the cache")[2] for unknown in report["unknown"]
    }
    assert (report["verdict"], reasons) == ("incomplete", {", and --no-fetch was given"})
    assert host.requests == []
    repo.assert_loses()
    host.requests.clear()
    repo.assert_loses()
    assert host.requests == []


def test_a_ref_that_does_not_exist_blocks(repo, url):
    repo.change({K: f"resources:\n- {url}//deploy?ref=<<v1.0.0|v9>>"})
    repo.assert_unknown("couldn't find remote ref v9", verdict="blocked")


def test_the_tree_stands_in_for_this_repositorys_default_branch(repo):
    app = APP.replace("- port: metrics", "- port: <<metrics|other>>")
    overlay = "namespace: shop\nresources: ['https://git.example/team/fleet//base?ref=main']"
    repo.change(under("base", BASE | {"app.yaml": app}) | {K: overlay})
    repo.assert_loses("--no-fetch", "-k", "k")


def test_a_range_of_versions_gives_the_newest_tag_in_it(host, url):
    host.commit({"deploy/app.yaml": "two"}, "v2.0.0")
    host.commit({"deploy/app.yaml": "candidate"}, "v1.2.0-rc.1")
    host.commit({"deploy/app.yaml": "nightly"}, "nightly")
    session = Session()
    tree = git_and_urls.git_tree(session, url, ">=1.0.0 <2", is_range=True)
    assert (tree.folder / "deploy/app.yaml").read_text() == BROKEN_APP
    with pytest.raises(BrokenError, match="no tag in that range"):
        git_and_urls.git_tree(session, url, "3.x", is_range=True)


def test_gits_credentials_serve_a_fork_only_for_repositories_that_the_base_names(repo, host, url):
    host.commit(under("deploy", BASE), "v1.0.0", "team/private.git")
    host.login = "team:opensesame"
    helper = "!f() { echo username=team; echo password=opensesame; }; f"
    git("config", "--global", "credential.helper", helper)
    repo.change({K: f"namespace: shop\nresources:\n- {url}//deploy?ref=<<v1.0.0|v1.1.0>>"})
    repo.assert_loses("--untrusted")
    write({K: Path(K).read_text().replace("app.git", "private.git").replace("1.1.0", "1.0.0")})
    assert repo.diff()["verdict"] == "no changes"
    repo.assert_unknown("could not read Username", "--untrusted")


def test_a_password_in_a_url_is_not_shown(repo, host):
    write({K: f"resources: ['http://me:opensesame@{host.address}/a/b.git?ref=v1&token=sesame']"})
    _, out, said = repo.run("targets", "-k", "k")
    assert ("cannot be fetched" in said, "sesame" in out + said) == (True, False)


def test_a_fetched_tree_runs_no_hook_filter_or_plugin(repo, host, tmp_path):
    script = f"#!/bin/sh\ntouch {tmp_path}/ran\ncat\n"
    plugin = (
        "apiVersion: example.com/v1\nkind: Run\nmetadata:\n  name: run\n"
        f"  annotations: {{config.kubernetes.io/function: 'exec: {{path: {tmp_path}/run}}'}}"
    )
    files = {
        ".gitattributes": "* filter=mine export-ignore",
        "kustomization.yaml": "resources: [app.yaml]\ngenerators: [plugin.yaml]",
        "plugin.yaml": plugin,
    }
    host.commit(BASE | files, "v1.0.0")
    for name in ("run", "reference-transaction", "post-checkout"):
        (tmp_path / name).write_text(script)
        (tmp_path / name).chmod(0o755)
    git("config", "--global", "filter.mine.smudge", f"{tmp_path}/run")
    git("config", "--global", "core.hooksPath", str(tmp_path))
    write({K: f"resources: ['http://{host.address}/team/app.git']"})
    _, out, said = repo.run("targets", "-k", "k")
    assert ("default/web" in out, "Run is a Kustomize plugin" in said) == (True, True)
    assert not (tmp_path / "ran").exists()


@rows(
    ("entry", "words"),
    a_link=("link.yaml", "leads outside the repository"),
    a_path=("../../../app.yaml", "lies outside the repository"),
    a_submodule=("module/deploy", "is a submodule of another repository"),
)
def test_a_fetched_tree_reaches_nothing_outside_itself(repo, host, entry, words):
    host.commit(BASE, "v1.0.0", "team/app.git/module")
    files = {"kustomization.yaml": f"resources: [{entry}]", "link.yaml": Path.cwd() / "app.yaml"}
    host.commit(files, "v1.0.0")
    write({"app.yaml": APP, K: f"resources: ['http://{host.address}/team/app.git']"})
    _, out, said = repo.run("targets", "-k", "k")
    assert (out, words in said) == ("", True), said


def test_a_repository_past_the_limit_is_refused(url, monkeypatch):
    monkeypatch.setattr(git_and_urls, "MAX_TREE_BYTES", 4096)
    with pytest.raises(RenderError, match="is larger than"):
        git_and_urls.git_tree(Session(), url)


GENERATOR = "apiVersion: builtin\nkind: HelmChartInflationGenerator\nmetadata: {name: web}\n"
# The chart's monitor asks for the operator's API, which Kustomize does not tell it of by itself.
PLAIN_CHART = {
    name: text.replace('monitoring.coreos.com/v1")', 'v1")') for name, text in CHART.items()
}


@rows(
    "files",
    a_generator={
        K: "generators: [g.yaml]",
        "k/g.yaml": GENERATOR + "name: web\nreleaseName: a\nchartHome: home\nvaluesFile: v.yaml\n"
        "valuesInline: {replicas: 2}\napiVersions: [monitoring.coreos.com/v1]",
        "k/v.yaml": "monitor: {path: /other}",
        **under("k/home/web", CHART),
    },
    no_api_versions={
        K: "helmCharts: [{name: web, releaseName: a}]",
        **under("k/charts/web", CHART),
    },
    the_deprecated_field={
        K: "helmChartInflationGenerator:\n"
        "- {chartName: web, releaseName: a, valuesLocal: {replicas: 2}}",
        **under("k/charts/web", PLAIN_CHART),
    },
    a_chart_that_kustomize_pulled={
        K: "helmCharts: [{name: web, releaseName: a, version: 1.0.0, repo: 'http://a.example'}]",
        **under("k/charts/web-1.0.0/web", PLAIN_CHART),
    },
)
def test_a_chart_is_inflated_as_kustomize_does_it(repo, files):
    write(files)
    command = ["kustomize", "build", "--enable-helm", "k"]
    printed = subprocess.run(command, check=True, capture_output=True).stdout
    built = kustomize_build.build(Session(fetches=False), Repository(Path.cwd()), "k")
    assert [rendered.body for rendered in built.objects] == list(yaml.safe_load_all(printed))
