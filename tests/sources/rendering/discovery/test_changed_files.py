"""Every changed path is read by a source, ignored, plainly no input, or unknown."""

import json
import os
from pathlib import Path

import jsonschema
import yaml

from tests.builders import rows
from tests.sources.rendering.changes import APP, BASE, git, place, under, write

SHOP = under("shop", BASE)
CART = APP.replace("web", "cart")
EDIT = "a: 1\nb: <<1|2>>\n"
HELM_PROVIDER = 'resource "helm_release" "queue" {}\n'
PULUMI = {"infra/Pulumi.yaml": "name: infra\nruntime: python\n"}
JSONNET = {"jsonnetfile.json": "{}", "lib/app.libsonnet": "{a: <<1|2>>}"}
PROGRAM = {"go.mod": "module example.com/shop\n"}
DATA = '{"colours": ["<<red|blue>>"]}'
BUDGET = "apiVersion: policy/v1\nkind: PodDisruptionBudget\nspec: {minAvailable: <<1|2>>}\n"
DEPLOY = "#!/bin/sh\nhelm upgrade --install queue example/queue \\\n  --set size=SIZE\necho DONE\n"


@rows(
    "files, words",
    values_that_nothing_reads=({"settings/queue.yaml": EDIT}, "no entry point"),
    a_new_file=({"settings/queue.yaml": "<<|a: 1>>"}, "no entry point"),
    a_hidden_folder=({".k8s/app.yaml": APP.replace("9102", "<<9102|9103>>", 1)}, "reads it"),
    a_lock_file=({"vendir.lock.yml": EDIT}, "no entry point"),
    a_suffix_that_nobody_listed=({"deploy/app.dhall": EDIT}, "no entry point"),
    a_hidden_file_that_a_deployer_reads=({"other/.sourceignore": EDIT}, "no entry point"),
    jsonnet_with_no_output=(JSONNET, "no entry point"),
    jsonnet_with_stale_output=(JSONNET | {"manifests/app.yaml": CART}, "output did not"),
    terraform_with_helm=({"tf/a.tf": HELM_PROVIDER, "tf/b.tf": EDIT}, "Terraform"),
    variables_for_it=({"tf/a.tf": HELM_PROVIDER, "envs/prod.tfvars": EDIT}, "Terraform"),
    a_call_of_its_module=(
        {"tf/a.tf": HELM_PROVIDER, "envs/main.tf": 'module "a" {\n' + EDIT},
        "Terraform",
    ),
    a_pulumi_program=({"app.ts": 'import * as k from "@pulumi/kubernetes";\n' + EDIT}, "program"),
    a_module_of_that_program=(
        PULUMI | {"infra/__main__.py": "import pulumi_kubernetes\n", "infra/ports.py": EDIT},
        "program",
    ),
    its_stack_file=(
        PULUMI | {"infra/__main__.py": "import pulumi_kubernetes\n", "infra/Pulumi.a.yaml": EDIT},
        "program",
    ),
    json_outside_a_program=({"data/theme.json": DATA}, "no entry point"),
    json_that_a_script_names=(
        PROGRAM | {"data/theme.json": DATA, "Makefile": "up:\n\thelm install -f data/theme.json"},
        "no entry point",
    ),
    json_among_manifests=(PROGRAM | {"shop/theme.json": DATA}, "no entry point"),
    json_named_like_values=(PROGRAM | {"data/values.json": DATA}, "no entry point"),
    json_with_targets=(PROGRAM | {"a.json": DATA.replace("colours", "targets")}, "no entry point"),
    an_unlisted_policy=(
        {"shop/extra.yaml": BUDGET + "---\napiVersion: networking.k8s.io/v1\nkind: NetworkPolicy"},
        "no entry point",
    ),
    a_command_that_deploys=({"deploy": DEPLOY.replace("SIZE", "<<1|2>>")}, "script"),
)
def test_a_change_that_is_unknown(repo, files, words):
    repo.change(SHOP | files)
    report = repo.diff()
    assert report["verdict"] == "incomplete"
    assert [place(unknown) for unknown in report["unknown"]] == [repo.edit]
    assert words in report["unknown"][0]["reason"]


@rows(
    "files",
    prose={"README.md": EDIT, "shop/NOTES.txt": EDIT},
    a_workflow={".github/workflows/deploy.yaml": EDIT},
    another_tools_settings={".yamllint.yaml": EDIT, "renovate.json": "<<{}|[]>>"},
    a_programs_source={"main.go": EDIT, "go.sum": EDIT, "Dockerfile": EDIT},
    a_programs_data=PROGRAM | {"data/theme.json": DATA},
    an_unlisted_disruption_budget={"shop/extra.yaml": BUDGET},
    a_comment={"settings/queue.yaml": "a: 1 # <<one|two>>\n"},
    an_image={"settings/queue.yaml": "image: {tag: <<v1|v2>>}\n"},
    terraform_for_a_cloud={"tf/a.tf": HELM_PROVIDER, "dns/main.tf": EDIT},
    pulumi_for_a_cloud=PULUMI | {"infra/__main__.py": "import pulumi_aws\n" + EDIT},
    a_script_that_deploys_nothing={"tools/metrics.sh": "curl <<a|b>>/metrics\n"},
    another_line_of_one_that_does={"deploy.sh": DEPLOY.replace("DONE", "<<done|ready>>")},
    jsonnet_with_its_output=JSONNET | {"manifests/app.yaml": f"{CART}# ((old|new))\n"},
    an_ignored_file={".scrapeplan.yaml": "ignore: [settings/]", "settings/queue.yaml": EDIT},
)
def test_a_change_that_is_accounted_for(repo, files):
    repo.change(SHOP | files)
    report = repo.diff()
    assert (report["verdict"], report["unknown"]) == ("no changes", [])


def test_deleting_an_empty_file_that_a_kustomization_needs(repo):
    generator = "resources: [app.yaml]\nconfigMapGenerator: [{name: a, envs: [empty.env]}]\n"
    write(SHOP)
    Path("shop/empty.env").touch()
    repo.change({"shop/kustomization.yaml": generator})
    Path("shop/empty.env").unlink()
    assert repo.diff()["verdict"] == "blocked"


def test_a_link_that_leads_elsewhere(repo):
    write({"a/values.yaml": "a: 1", "b/values.yaml": "a: 2"})
    Path("current").symlink_to("a")
    repo.change(SHOP)
    Path("current").unlink()
    Path("current").symlink_to("b")
    repo.assert_unknown("this link changed")


def test_a_submodule_that_is_not_checked_out(repo):
    Path("platform").mkdir()
    git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},platform")
    repo.change(SHOP)
    git("update-index", "--cacheinfo", f"160000,{'2' * 40},platform")
    repo.assert_unknown("submodule")


def test_a_file_past_the_size_limit(repo, monkeypatch):
    monkeypatch.setattr("scrapeplan.sources.rendering.repository.MAX_FILE_BYTES", 5000)
    repo.change(SHOP | {"export.yaml": APP + "# padding\n" * 600 + "# <<1|2>>\n"})
    assert [unknown["file"] for unknown in repo.diff()["unknown"]] == ["export.yaml"]


def test_the_printed_setting_settles_the_unknown_once_it_is_merged(repo):
    repo.change(SHOP | {"odd [name]*.yaml": EDIT})
    (unknown,) = repo.diff()["unknown"]
    assert unknown["setting"] in repo.run("diff", "--base", "main")[1]
    write({".scrapeplan.yaml": unknown["setting"]})
    assert repo.diff()["verdict"] == "incomplete"  # The base's copy does not ignore it yet.
    git("add", ".scrapeplan.yaml")
    git("commit", "--message", "Ignore it")
    assert repo.diff()["verdict"] == "no changes"


def test_a_change_cannot_ignore_its_own_loss(repo):
    broken = APP.replace("port: metrics", "port: <<metrics|other>>")
    other = under("cart", BASE | {"app.yaml": CART})
    repo.change(SHOP | other | {"shop/app.yaml": broken, ".scrapeplan.yaml": "((|ignore: [shop]))"})
    assert repo.run("diff", "--base", "main", "--fail-on", "unscraped")[0] == 1


@rows(
    "text, error",
    a_misspelt_key=(
        "mirrors: []\nignores: [a]",
        ".scrapeplan.yaml:2: ignores: unknown field. Did you mean",
    ),
    a_path_outside=("charts: {../a: {}}", ".scrapeplan.yaml:1: charts"),
    a_list=("- a", ".scrapeplan.yaml:1: must be one YAML mapping"),
    not_yaml=("ignore: [", ".scrapeplan.yaml:"),
)
def test_faulty_settings(repo, text, error):
    repo.change(SHOP | {".scrapeplan.yaml": text})
    for command in (["diff", "--base", "main"], ["check"], ["targets"]):
        code, _, err = repo.run(*command)
        assert (code, err[: len(error) + 7]) == (2, f"error: {error}")


def test_the_schema_tells_right_settings_from_wrong(repo):
    validator = jsonschema.Draft202012Validator(json.loads(repo.run("schema", "repository")[1]))
    texts = ["{ignore: [a], plugins: {b: kustomize}}", "{ignores: [a]}", "{plugins: {b: make}}"]
    assert [validator.is_valid(yaml.safe_load(text)) for text in texts] == [True, False, False]


def test_a_branch_that_is_behind_loses_nothing(repo):
    repo.change(SHOP)
    git("branch", "behind")
    write(under("cart", BASE | {"app.yaml": CART}))
    git("add", "--all")
    git("commit", "--message", "Add the cart")
    git("switch", "behind")
    code, comment, _ = repo.run("diff", "--base", "main", "-o", "markdown")
    assert (code, comment) == (0, "**scrapeplan: no changes.**\n")


def test_a_review_leaves_the_index_alone(repo):
    repo.change(SHOP)
    os.utime("shop/app.yaml", (1, 1))
    index = Path(".git/index").read_bytes()
    assert repo.run("diff", "--base", "main")[0] == 0
    assert Path(".git/index").read_bytes() == index
