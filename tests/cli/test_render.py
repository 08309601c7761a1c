import io
import json
import subprocess
import sys

import jsonschema
import pytest
import yaml

from tests.builders import (
    CORPUS,
    ROOT,
    as_yaml,
    deployment,
    monitor_spec,
    needs_corpus,
    rows,
    scrapeplan,
    service,
)

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def subjects(text):
    items = json.loads(text)["items"]
    return sorted(
        {
            f"{e['metadata']['namespace']}/{e['metadata']['annotations']['scrapeplan/subject']}"
            for e in items
        }
    )


def test_yaml_and_json_hold_the_same_objects(capsys, folder):
    (folder / "a.yaml").write_text(as_yaml(deployment("web", ASKS)))
    code, text, said = scrapeplan(capsys, "render", "-f", "a.yaml")
    listed = json.loads(scrapeplan(capsys, "render", "-f", "a.yaml", "-o", "json")[1])
    assert (code, said) == (0, "")
    assert listed == {"apiVersion": "v1", "kind": "List", "items": list(yaml.safe_load_all(text))}


def test_sources_overlay_in_order_and_flags_choose_namespaces(capsys, folder, monkeypatch):
    base = [deployment(name, ASKS, namespace=None) for name in "ab"] + [deployment("c", ASKS)]
    (folder / "a.yaml").write_text(as_yaml(*base))
    monkeypatch.setattr(
        sys, "stdin", io.TextIOWrapper(io.BytesIO(as_yaml(deployment("b", namespace="x")).encode()))
    )
    arguments = [
        "render",
        "-f",
        "a.yaml",
        "-f",
        "-",
        "--default-namespace",
        "x",
        "-n",
        "x",
        "-o",
        "json",
    ]
    assert subjects(scrapeplan(capsys, *arguments)[1]) == ["x/deployment/a"]


def test_findings_and_left_out_patches_go_to_stderr_as_plain_text(capsys, folder):
    broken = deployment("web", {"prometheus.io/scrape": "\x1b[31m[bold]\n::error::x"})
    (folder / "a.yaml").write_text(
        as_yaml(broken, service("db"), monitor_spec(services=["db"], attach="label"))
    )
    code, text, said = scrapeplan(capsys, "render", "-f", "a.yaml", "-o", "json")
    assert (code, subjects(text)) == (0, ["shop/service/db"])
    assert said.splitlines() == [
        r"a.yaml:15: error: deployment/shop/web: prometheus.io/scrape: "
        r'"\x1b[31m[bold]\n::error::x" '
        "is neither true nor false [annotation/invalid]",
        '  Fix: Write "true" or "false".',
        "Left out: the patch that labels service/shop/db with "
        "scrapeplan/monitor=db-metrics-9f4db7.",
    ]


@rows(
    ("arguments", "code", "expected"),
    no_input=(["render"], 2, "There is nothing to read"),
    missing_file=(["render", "-f", "gone.yaml"], 2, "gone.yaml: cannot be read"),
    empty_folder=(["render", "-f", "."], 2, "holds no Kubernetes object"),
    stdin_twice=(["render", "-f", "-", "-f", "-"], 2, "only once"),
    unknown_format=(["render", "-f", ".", "-o", "xml"], 2, "xml"),
    no_project=(["render", "-s", "dev"], 2, "There is no Pulumi.yaml"),
    no_kubeconfig=(["render", "--cluster"], 4, "There is no kubeconfig"),
    prune_needs_a_stack=(["prune"], 2, "--stack"),
    prune_refuses_files=(["prune", "-s", "dev", "-f", "."], 2, "prune does not take -f"),
)
def test_exit_codes(capsys, folder, arguments, code, expected):
    result = scrapeplan(capsys, *arguments)
    assert (*result[:2], expected in result[2]) == (code, "", True), result


def test_an_empty_file_among_others_is_a_warning(capsys, folder):
    (folder / "a.yaml").write_text(as_yaml(deployment("web", ASKS)))
    (folder / "b.yaml").touch()
    code, _, said = scrapeplan(capsys, "render", "-f", ".")
    assert (code, said.startswith("warning: file/b.yaml: the file is empty")) == (0, True)


def test_render_loads_neither_pulumi_nor_a_kubernetes_client():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "scrapeplan",
        "render",
        "-s",
        "prod",
        "-o",
        "json",
    ]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert imported & {"pydantic", "pulumi", "kubernetes"} == {"pydantic"}
    assert subjects(done.stdout) == [
        "payments/deployment/ledger",
        "payments/service/gateway",
        "shop/deployment/cart",
        "shop/deployment/checkout",
        "shop/statefulset/search",
    ]


@needs_corpus
@rows(
    ("project", "monitors", "covered"),
    argo_cd=("argo-cd", 1, 0),
    flux=("flux", 0, 4),
    sdcore=("sdcore", 4, 9),
    sock_shop=("sock-shop", 12, 0),
)
def test_public_manifests(capsys, project, monitors, covered):
    _, text, said = scrapeplan(capsys, "render", "-f", CORPUS / project, "-o", "json")
    assert (len(subjects(text)), said.count("[intent/covered]")) == (monitors, covered)


def test_the_published_schema_is_current_and_agrees_with_the_reader(capsys):
    text = scrapeplan(capsys, "schema")[1]
    assert text == (ROOT / "docs/monitor.schema.json").read_text(), "Run: scrapeplan schema"
    validator = jsonschema.Draft202012Validator(json.loads(text))
    validator.validate(yaml.safe_load((ROOT / "stacks/monitors/checkout.yaml").read_text()))
    validator.validate(monitor_spec(services=["a", {"selector": {"matchLabels": {"a": "b"}}}]))
    assert not validator.is_valid(monitor_spec(endpoints=[{"port": 1, "pth": "/"}]))
