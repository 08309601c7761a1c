"""Which Pulumi stacks a change calls for. No program is run here."""

import pytest

from scrapeplan.errors import InputError
from scrapeplan.sources import trees
from scrapeplan.sources.rendering.discovery import environments
from scrapeplan.sources.rendering.session import Session
from tests.builders import rows
from tests.sources.rendering.changes import APP, CHART, under

EDIT = "a: 1\nb: <<1|2>>\n"
IMPORT = "import pulumi_kubernetes\n"
SERVICE = "apiVersion: v1\nkind: Service\nmetadata: {name: web}\n"
TYPESCRIPT = 'import * as k8s from "@pulumi/kubernetes";\n'
GO = 'import (\n\tv1 "github.com/pulumi/pulumi-kubernetes/sdk/v4/go/kubernetes/core/v1"\n'


def program(folder, code=IMPORT, main="__main__.py", stacks=("dev", "prod")):
    files = {"Pulumi.yaml": "name: a\nruntime: python\n", main: code}
    files |= {f"Pulumi.{stack}.yaml": "config: {}\n" for stack in stacks}
    return files if folder == "." else under(folder, files)


SHOP, MONITORING = program("shop"), program("monitoring")
SHOP_FLAGS = "--pulumi shop --pulumi-stack prod"
BOTH = f"--pulumi monitoring --pulumi-stack prod {SHOP_FLAGS}"


@rows(
    "files, flags",
    its_code=(program("shop", IMPORT + EDIT), SHOP_FLAGS),
    its_values=(SHOP | {"shop/values.yaml": EDIT}, SHOP_FLAGS),
    a_stack_file=(SHOP | {"shop/Pulumi.dev.yaml": EDIT}, "--pulumi shop --pulumi-stack dev"),
    with_no_stack_file=(program("shop", IMPORT + EDIT, stacks=()), "--pulumi shop"),
    a_python_library=(
        program("shop", "from acme.web import (\n  Web,\n)\nurl = '//'\n")
        | under("src/acme", {"__init__.py": "\n", "web.py": IMPORT + "from . import labels"})
        | {"src/acme/labels.py": EDIT},
        SHOP_FLAGS,
    ),
    a_typescript_library=(
        program("shop", TYPESCRIPT + 'import {a} from "../lib";', "index.ts")
        | {"lib/index.ts": 'export * from "./labels.js";', "lib/labels.ts": EDIT},
        SHOP_FLAGS,
    ),
    an_npm_workspace=(
        program("shop", TYPESCRIPT + 'import {a} from "@acme/lib";', "index.ts")
        | {"lib/package.json": '{"name": "@acme/lib"}', "lib/src/labels.ts": EDIT},
        SHOP_FLAGS,
    ),
    a_go_package=(
        program("shop", GO + '\t"acme.example/infra/labels"\n)', "main.go")
        | {"go.mod": "module acme.example/infra\n", "labels/labels.go": EDIT},
        SHOP_FLAGS,
    ),
    a_dotnet_project=(
        program("shop", "using Pulumi.Kubernetes.Core.V1;", "Program.cs")
        | {"shop/shop.csproj": r'<ProjectReference Include="..\lib\lib.csproj" />'}
        | {"lib/lib.csproj": "<Project />", "lib/Labels.cs": EDIT},
        SHOP_FLAGS,
    ),
    a_file_that_it_names=(
        program("shop", IMPORT + "open('../settings/web.yaml')") | {"settings/web.yaml": EDIT},
        SHOP_FLAGS,
    ),
    a_file_named_from_the_projects_folder=(
        program(".", "import apps.web")
        | {"apps/web.py": IMPORT + "FileAsset('values/web.yaml')", "values/web.yaml": EDIT},
        "--pulumi . --pulumi-stack prod",
    ),
    an_outside_library_with_the_providers_settings=(
        program("shop", "import acme\n" + EDIT)
        | {"shop/Pulumi.prod.yaml": "config:\n  kubernetes:context: prod\n"},
        SHOP_FLAGS,
    ),
    our_component_in_go=(
        program("shop", "scrapeplan.NewWorkloadMonitor(ctx)\n" + EDIT, "main.go"),
        SHOP_FLAGS,
    ),
    a_chart_that_renders_without_it=(
        program("shop", IMPORT + "chart = '../web'")
        | under("web", CHART | {"values.yaml": CHART["values.yaml"] + EDIT}),
        SHOP_FLAGS,
    ),
    a_manifest_that_it_deploys=(
        program("shop", IMPORT + "ConfigFile('../k8s/app.yaml')")
        | {"k8s/app.yaml": SERVICE + "spec: {ports: [{port: 80, name: <<metrics|web>>}]}"},
        SHOP_FLAGS,
    ),
    settings_that_it_names=(
        program("shop", IMPORT + "open('ports.toml')") | {"shop/ports.toml": EDIT},
        SHOP_FLAGS,
    ),
    settings_at_a_computed_path=(
        program("shop", IMPORT + "open(f'config/{stack}.toml')") | {"shop/config/prod.toml": EDIT},
        SHOP_FLAGS,
    ),
    settings_at_a_joined_path=(
        program(".", IMPORT + "here / 'config' / 'app.toml'") | {"config/app.toml": EDIT},
        "--pulumi . --pulumi-stack prod",
    ),
    values_of_a_program_in_a_folder_for_prose=(
        program("site") | {"site/values.yaml": EDIT},
        "--pulumi site --pulumi-stack prod",
    ),
    the_dependencies_above_it=(
        SHOP | {"uv.lock": EDIT, "monitoring/requirements.txt": "pulumi"},
        SHOP_FLAGS,
    ),
    code_that_none_is_seen_to_import=(SHOP | {"lib/web.py": IMPORT + EDIT}, BOTH),
)
def test_a_changed_program_is_unknown_with_its_flags(repo, files, flags):
    repo.change(MONITORING | files)
    repo.assert_unknown(f"Review it with `scrapeplan diff {flags}`")


@rows(
    "files",
    a_test={"shop/test_web.py": IMPORT + EDIT},
    dependencies_in_another_language={"package.json": '{"a": <<1|2>>}'},
    a_namesake_of_a_keys_suffix=(
        program("shop", IMPORT + "data = {'config.json': ''}") | {"shop/renovate.json": EDIT}
    ),
    its_linters_settings={"shop/ruff.toml": EDIT},
    data_in_a_folder_that_it_does_not_name=(
        program("shop", IMPORT + "open(f'config/{stack}.toml')") | {"shop/app/a.toml": EDIT}
    ),
    its_readme={"shop/README.md": EDIT},
    an_image_that_it_builds=program("shop", IMPORT + "context = '../app'") | {"app/a.py": EDIT},
    a_namesake_of_a_standard_module=program("shop", IMPORT + "import json") | {"a/json.py": EDIT},
)
def test_a_file_that_goes_into_no_stack(repo, files):
    repo.change(SHOP | files)
    assert repo.diff()["verdict"] == "no changes"


def test_our_own_project_is_not_previewed(repo):
    repo.change(program(".", "from scrapeplan import StackMonitors\n" + EDIT))
    (unknown,) = repo.assert_unknown("part of a program")["unknown"]
    assert ("--pulumi" in unknown["reason"], unknown["setting"]) == (
        False,
        'ignore: ["/__main__.py"]',
    )


LISTED = {".scrapeplan.yaml": "pulumi: {shop: [dev, prod], monitoring: [acme/Production]}"}
EDITED = MONITORING | program("shop", IMPORT + EDIT)
STATE = "state of --pulumi monitoring --pulumi-stack acme/Production"
DEV = "--pulumi shop --pulumi-stack dev"


@rows(
    "files, touched, unknown",
    with_the_state_of_the_others=(LISTED | EDITED, {"dev": [DEV], "prod": [SHOP_FLAGS, STATE]}, []),
    only_the_stack_whose_file_changed=(
        LISTED | MONITORING | SHOP | {"shop/Pulumi.dev.yaml": EDIT},
        {"dev": [DEV]},
        [],
    ),
    a_stack_that_is_not_listed=(
        LISTED | MONITORING | SHOP | {"shop/Pulumi.qa.yaml": EDIT},
        {},
        ["shop/Pulumi.qa.yaml"],
    ),
    with_the_entry_points_of_its_stage=(
        LISTED | EDITED | {"envs/prod/app.yaml": APP},
        {"dev": [DEV], "envs/prod": ["-f envs/prod", SHOP_FLAGS, STATE]},
        [],
    ),
    as_the_context_of_a_manifest=(
        LISTED | MONITORING | SHOP | {"envs/prod/app.yaml": APP + "# <<a|b>>"},
        {"envs/prod": ["-f envs/prod", f"state of {SHOP_FLAGS}", STATE]},
        [],
    ),
    apart_from_manifests_that_it_may_deploy=(
        {".scrapeplan.yaml": "pulumi: {shop: [prod]}", "shop/k8s/app.yaml": APP} | EDITED,
        {"prod": [SHOP_FLAGS]},
        [],
    ),
    in_place_of_its_chart=(
        {".scrapeplan.yaml": "pulumi: {shop: [prod]}"}
        | program("shop", IMPORT + "chart = '../web'")
        | under("web", CHART | {"values.yaml": EDIT}),
        {"prod": [SHOP_FLAGS]},
        [],
    ),
    whatever_it_imports=(
        {".scrapeplan.yaml": "pulumi: {shop: [prod]}"} | program("shop", "import acme\n" + EDIT),
        {"prod": [SHOP_FLAGS]},
        [],
    ),
    not_for_another_tools_file=(
        {".scrapeplan.yaml": "pulumi: {.: [prod]}", "helmfile.yaml": EDIT} | program("."),
        {},
        ["helmfile.yaml"],
    ),
    not_if_only_the_change_lists_it=(
        {".scrapeplan.yaml": "((|pulumi: {shop: [prod]}))"} | EDITED,
        {},
        ["shop/__main__.py"],
    ),
)
def test_listed_stacks_are_previewed(repo, files, touched, unknown):
    repo.change(files)
    assert _discovered(Session()) == (touched, unknown)


def test_a_forks_change_runs_no_listed_program(repo):
    repo.change(LISTED | EDITED)
    assert _discovered(Session(is_untrusted=True)) == ({}, ["shop/__main__.py"])


@rows(
    "changed, stack, setting",
    listed_already=("monitoring/__main__.py", "acme/Production", None),
    one_more_stack=(
        "monitoring/Pulumi.qa.yaml",
        "qa",
        'pulumi: {"monitoring": ["acme/Production", "qa"]}',
    ),
)
def test_the_advice_builds_on_what_is_listed(repo, changed, stack, setting):
    repo.change(LISTED | SHOP | MONITORING | {changed: IMPORT + EDIT})
    (unknown,) = repo.diff("--untrusted")["unknown"]
    assert unknown["reason"].endswith(f"--pulumi monitoring --pulumi-stack {stack}`")
    assert unknown["setting"] == setting


def test_a_listed_folder_must_hold_a_program(repo):
    repo.change(LISTED | SHOP)
    with pytest.raises(InputError, match=r"pulumi: monitoring has no Pulumi\.yaml"):
        _discovered(Session())


def _discovered(session):
    """Returns the sources of each touched environment, and the files that are unknown."""
    with trees.base("main") as base:
        found = environments.find(session, trees.working(), base)
    touched = {
        environment.name: [
            source.flags if getattr(source, "is_previewed", True) else f"state of {source.flags}"
            for source in environment.sources
        ]
        for environment in found.environments
        if environment.is_touched
    }
    return touched, [part.location.file for part in found.unjudged]
