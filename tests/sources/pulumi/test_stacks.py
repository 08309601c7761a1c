import textwrap
from pathlib import Path

import pytest

from scrapeplan.errors import InputError
from scrapeplan.inventory.resources import Ref
from scrapeplan.plan.records import StackState
from scrapeplan.sources.pulumi import stacks, state
from tests.builders import rows

SOURCES = "config:\n  scrapeplan:sources: [{path: apps}]\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Pulumi.yaml").write_text("name: monitors\n")

    def write_and_read(text, stack="prod"):
        (tmp_path / "Pulumi.prod.yaml").write_text(text)
        return stacks.read(stack)

    return write_and_read


@rows(
    ("extra", "expected"),
    unknown=("scrapeplan:onwer: x", '3: scrapeplan:onwer: unknown field. Did you mean "owner"?'),
    nested=(
        "scrapeplan:endpointDefaults:\n  interval: 30",
        '4: scrapeplan:endpointDefaults.interval: "30" is not a duration. '
        "Use whole numbers with units, above zero, such as 30s or 1m30s.",
    ),
    no_prefix=(
        "namespaces: [a]",
        "3: namespaces is not read by scrapeplan. Write scrapeplan:namespaces.",
    ),
    context=(
        "kubernetes:context: prod",
        "3: kubernetes:context has no effect on scrapeplan, which would write to the current "
        "context instead. Remove it. Choose the cluster with KUBECONFIG, and pin it with "
        "scrapeplan:clusterUid.",
    ),
    no_namespaces=("scrapeplan:namespaces: []", "3: scrapeplan:namespaces: empty. Fill it in."),
    convention=(
        "scrapeplan:conventions: [prometheus]",
        '3: scrapeplan:conventions[0]: "prometheus" is not a convention. Did you '
        'mean "prometheus.io"?',
    ),
    reserved_owner=(
        "scrapeplan:owner: unclaimed",
        '3: scrapeplan:owner: "unclaimed" cannot be an owner. Choose a name that '
        "no other stack uses.",
    ),
    secret=(
        "scrapeplan:owner: {secure: abc}",
        "3: scrapeplan:owner is a secret, and settings end up in objects and in state. "
        "Set it without --secret.",
    ),
)
def test_a_broken_setting_names_its_line(read, extra, expected):
    with pytest.raises(InputError) as error:
        read(SOURCES + textwrap.indent(extra, "  "))
    assert str(error.value) == f"Pulumi.prod.yaml:{expected}"


@pytest.mark.parametrize("key", ["context", "cluster", "kubeconfig", "config:context"])
def test_the_project_file_may_not_choose_a_cluster(read, tmp_path, key):
    project = f"name: monitors\nconfig:\n  kubernetes:{key}:\n    value: prod\n"
    (tmp_path / "Pulumi.yaml").write_text(project)
    with pytest.raises(InputError, match=f"^Pulumi.yaml:3: kubernetes:{key} has no effect"):
        read(SOURCES)


def test_the_providers_other_keys_pass(read):
    assert read(SOURCES + "  kubernetes:suppressDeprecationWarnings: true\n").name == "prod"


def test_a_stack_without_sources_is_refused(read):
    with pytest.raises(InputError, match=r"^Pulumi.prod.yaml:1: scrapeplan:sources: missing"):
        read("")


def test_a_misspelt_stack_gets_a_suggestion(read):
    with pytest.raises(InputError, match=r'no such stack file\. Did you mean "prod"'):
        read(SOURCES, "prd")


def test_the_project_is_found_from_a_subfolder_and_names_the_owner(read, tmp_path, monkeypatch):
    (tmp_path / "apps").mkdir()
    monkeypatch.chdir(tmp_path / "apps")
    stack = read(SOURCES + "  aws:region: eu-west-1\n", "acme/prod")
    assert (stack.root, stack.settings.owner) == (Path(".."), "monitors.prod")


def test_the_state_gives_what_a_run_could_delete():
    def resource(types, name, **fields):
        return {"urn": f"urn:pulumi:dev::p::{types}::{name}", "type": types.split("$")[-1]} | fields

    ours, service = "scrapeplan:index:StackMonitors", "kubernetes:core/v1:Service"
    resources = [
        resource(ours, "monitors", outputs={"owner": "p.dev", "formerOwners": ["old"]}),
        resource(f"{ours}${service}", "shop/a"),
        resource(f"{ours}${service}", "shop/released", retainOnDelete=True),
        resource(f"{ours}${service}Patch", "shop/b"),
        resource(f"scrapeplan:index:WorkloadMonitor${service}", "web"),
        resource(service, "theirs"),
    ]
    assert state.stack_state_in({"deployment": {"resources": resources}}) == StackState(
        {Ref("Service", "shop", "a")}, {Ref("Service", "shop", "b")}, "p.dev", {"old"}
    )
