"""Manifests, specs, stack files and scrape configs as people save them, through the commands."""

import base64
import codecs
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.builders import as_yaml, manifest, rows, scrapeplan, service

MANIFEST, SPEC, STACK, JOBS = "apps/web.yaml", "apps/spec.yaml", "Pulumi.prod.yaml", "jobs.yaml"
CLEAN = {
    MANIFEST: """\
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata:
      labels: {app: web}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9102"}
    spec: {containers: [{name: app}]}
""",
    SPEC: """\
apiVersion: scrapeplan/v1
kind: Monitor
metadata: {name: vms, namespace: shop}
spec:
  addresses: [192.0.2.1]
  endpoints: [{port: 9100, honorLabels: true}, {port: 9101, honorLabels: true}]
  labels: {country: "NO", team: café, version: "1.10"}
""",
    STACK: """\
config:
  scrapeplan:sources: [{path: apps, allowEmpty: true}]
  scrapeplan:scrapeConfigs: [jobs.yaml]
  scrapeplan:monitorLabels: {country: "NO", "on": call}
  scrapeplan:endpointDefaults: {sampleLimit: 20000}
""",
    JOBS: """\
scrape_configs:
  - job_name: old
    honor_labels: true
    static_configs:
      - targets: ["192.0.2.9:9100"]
        labels: {country: "NO", team: café, version: "1.10", wanted: "yes"}
    relabel_configs: [{source_labels: [wanted], regex: "yes", action: keep}]
""",
}


def each_file(change):
    return {name: change(text) for name, text in CLEAN.items()}


def edited(**edits):
    """For each file, pairs of an old text and the new one."""
    files = dict(CLEAN)
    for key, pairs in edits.items():
        name = {"manifest": MANIFEST, "spec": SPEC, "stack": STACK, "jobs": JOBS}[key]
        for old, new in pairs:
            assert old in files[name]
            files[name] = files[name].replace(old, new)
    return files


def exported(*items):
    added = {"uid": "1", "resourceVersion": "7", "creationTimestamp": "2024-01-02T03:04:05Z"}
    listed = [each | {"metadata": each["metadata"] | added} for each in items]
    return as_yaml({"apiVersion": "v1", "items": listed, "kind": "List", "metadata": {}})


def in_a_secret(content):
    data = {"jobs.yaml": base64.b64encode(content).decode()}
    return exported(manifest("v1", "Secret", "jobs", data=data))


def as_powershell_saves(text):
    return text.replace("\n", "\r\n").encode("utf-16")


FORMS = {
    "byte_order_mark": each_file(lambda text: codecs.BOM_UTF8 + text.encode()),
    "crlf": each_file(lambda text: text.replace("\n", "\r\n")),
    "powershell": each_file(as_powershell_saves),
    "json": each_file(lambda text: json.dumps(yaml.safe_load(text), indent="\t")),
    "helms_comments_and_empty_documents": each_file(
        lambda text: f"---\n# Source: a/none.yaml\n---\n# Source: a/b.yaml\n{text}---\n\n...\n"
    ),
    "anchors_and_merge_keys": edited(
        manifest=[("matchLabels: {", "matchLabels: &l {"), ("labels: {app: web}", "labels: *l")],
        spec=[("[{port", "[&e {port"), ("{port: 9101, honorLabels: true}", "{<<: *e, port: 9101}")],
        stack=[
            ("config:\n", "x: &s {allowEmpty: true}\nconfig:\n"),
            ("s, allowEmpty: true", "s, <<: *s"),
        ],
        jobs=[("honor_labels: true", "<<: {job_name: other, honor_labels: true}")],
    ),
    "yaml_1_1_scalars": edited(
        manifest=[
            ("{containers", "{hostNetwork: off, containers"),
            ("{name: app}", "{name: app, tty: y}"),
        ],
        spec=[("true", "yes"), ('"', "")],
        stack=[("true", "on"), ('"', ""), ("20000", "20_000")],
        jobs=[("true", "yes\n    follow_redirects: on\n    proxy_from_environment: no"), ('"', "")],
    ),
    "null_maps": edited(
        manifest=[("shop}", "shop, labels: null, annotations: }"), ("app}", "app, ports: ~}")],
        spec=[("shop}", "shop, labels: null}"), ("true}]", "true, params: }]\n  workloads:")],
        stack=[("config:\n", "config:\n  scrapeplan:checks:\n  scrapeplan:deletionGuard: ~\n")],
        jobs=[("scrape_configs:", "global:\nscrape_configs:"), ("true", "true\n    params:")],
    ),
    "kubectl_exports": CLEAN
    | {
        MANIFEST: exported(yaml.safe_load(CLEAN[MANIFEST]) | {"status": {"replicas": 1}}),
        JOBS: exported(manifest("v1", "ConfigMap", "jobs", data={"prometheus.yml": CLEAN[JOBS]})),
    },
    "spec_in_a_list": CLEAN
    | {SPEC: as_yaml({"kind": "List", "items": [yaml.safe_load(CLEAN[SPEC])]}).replace("'", "")},
    "secret_made_in_powershell": CLEAN | {JOBS: in_a_secret(as_powershell_saves(CLEAN[JOBS]))},
    "cluttered_folder": CLEAN
    | {
        "apps/Chart.yaml": "apiVersion: v2\nname: web\n",
        "apps/values.yaml": "kind: Deployment\nname: '{{ .Release.Name }}'\npodLabels:\n",
        "apps/kustomization.yaml": "kind: Kustomization\nresources: [web.yaml]\n",
        "apps/patch.yaml": "- {op: add, path: /spec/replicas, value: 2}\n",
        "apps/here": Path(),
        "apps/above": Path(".."),
        "apps/itself.yaml": Path("itself.yaml"),
        "apps/ping": Path("pong"),
        "apps/pong": Path("ping"),
        "staging/spec.yaml": CLEAN[SPEC].replace("vms", "no-part-of-the-source"),
    },
}


def save(files):
    """A path is where a link leads."""
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        if isinstance(content, Path):
            Path(name).symlink_to(content)
        else:
            Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "no-config"))
    monkeypatch.chdir(tmp_path)
    save({"Pulumi.yaml": "name: shop\n"} | CLEAN)


def test_the_clean_files(capsys):
    targets = json.loads(scrapeplan(capsys, "targets", "-s", "prod", "-o", "json")[1])["targets"]
    assert sorted((e["labels"]["job"], e["port"], e["labels"].get("version")) for e in targets) == [
        ("kubernetes-pods", 9102, None),
        ("old", 9100, "1.10"),
        ("vms", 9100, "1.10"),
        ("vms", 9101, "1.10"),
    ]


@rows("files", **FORMS)
def test_gives_the_same_as_clean_files(capsys, monkeypatch, files):
    def results():
        found = [scrapeplan(capsys, e, "-s", "prod", "-o", "json") for e in ("render", "targets")]
        for name, others in ((MANIFEST, [SPEC]), (SPEC, [MANIFEST]), (JOBS, ["apps"])):
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(Path(name).read_bytes())))
            flag = "--scrape-config" if name == JOBS else "-f"
            found.append(scrapeplan(capsys, "targets", "-f", *others, flag, "-", "-o", "json"))
        return found

    clean = results()
    save(files)
    assert results() == clean


@rows("files", **FORMS)
def test_is_no_change_from_a_commit_to_clean_files(capsys, files):
    save(files)
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "--all"], [*identity, "commit", "--message", "Save"]):
        subprocess.run(["git", *command], check=True, capture_output=True)
    arguments = ("diff", "-s", "prod", "--base", "HEAD", "--exit-code")
    save(CLEAN)
    assert scrapeplan(capsys, *arguments) == (
        0,
        "scrapeplan prod: no changes. Targets -0 +0 ~0\n"
        "> Objects +0 ~0 -0. Not checked: NetworkPolicy, RBAC, selection\n"
        "> There is no Prometheus object in the input, so every monitor counts as selected.\n",
        "",
    )


HELM = "This looks like an unrendered template: pass the output of `helm template`."
TWICE = "is given twice. Remove one, or put `---` between two objects."


@rows(
    ("files", "expected"),
    template_in_a_manifest=(
        edited(manifest=[("name: web", "name: {{ .Release.Name }}")]),
        f"{MANIFEST}:3: a key is not plain text. {HELM}",
    ),
    template_that_is_valid_yaml=(
        edited(manifest=[("name: web", 'name: "{{ .Release.Name }}-web"')]),
        f"{MANIFEST}:3: the name has braces. {HELM}",
    ),
    template_in_a_spec=(
        edited(spec=[("9101", '"{{ .Values.port }}"')]),
        f'{SPEC}:6: spec.endpoints[1].port: "{{{{ .Values.port }}}}" is not a port. {HELM}',
    ),
    template_as_a_path=(
        edited(spec=[("9101", '9101, path: "{{ .Values.path }}"')]),
        f'{SPEC}:6: spec.endpoints[1].path: "{{{{ .Values.path }}}}" is not a path. {HELM}',
    ),
    template_as_a_job=(
        edited(spec=[("  addresses", '  job: "{{ .Release.Name }}"\n  addresses')]),
        f'{SPEC}:5: spec.job: "{{{{ .Release.Name }}}}" has braces. {HELM}',
    ),
    template_in_a_stack_file=(
        edited(stack=[("call", '"{{ .Values.team }}"')]),
        f'{STACK}:4: scrapeplan:monitorLabels.on: "{{{{ .Values.team }}}}" is not a label value. '
        + HELM,
    ),
    template_in_jobs=(
        edited(jobs=[("old", "{{ .Release.Name }}")]),
        f"{JOBS}:2: a key is not plain text. {HELM}",
    ),
    key_twice_in_a_manifest=(
        {MANIFEST: CLEAN[MANIFEST] * 2},
        f'{MANIFEST}:11: the key "apiVersion" {TWICE}',
    ),
    key_twice_in_a_spec=(
        {SPEC: CLEAN[SPEC] + "  labels: {}\n"},
        f'{SPEC}:8: the key "labels" {TWICE}',
    ),
    key_twice_in_a_stack_file=({STACK: CLEAN[STACK] * 2}, f'{STACK}:6: the key "config" {TWICE}'),
    key_twice_in_jobs=({JOBS: CLEAN[JOBS] * 2}, f'{JOBS}:8: the key "scrape_configs" {TWICE}'),
    spec_twice=(
        {"apps/twin.yaml": CLEAN[SPEC].replace("9101", "9102")},
        f"apps/twin.yaml:1: the spec shop/vms is also defined at {SPEC}:1. Rename one of them.",
    ),
    settings_twice=(
        {STACK: f"{CLEAN[STACK]}---\n{CLEAN[STACK]}"},
        f"{STACK}:6: must be one YAML mapping. Correct it.",
    ),
    job_twice=(
        {JOBS: CLEAN[JOBS] + "  - job_name: old\n"},
        f'{JOBS}:8: the job "old" is also at {JOBS}:2. Give the jobs of one Prometheus, each once.',
    ),
    version_that_pulumi_would_cut=(
        edited(stack=[("call", "1.10")]),
        f'{STACK}:4: Pulumi reads 1.10 as 1.1. Write "1.10", in quotes.',
    ),
    version_that_pulumi_would_make_whole=(
        edited(stack=[("call", "1.0")]),
        f'{STACK}:4: Pulumi reads 1.0 as 1. Write "1.0", in quotes.',
    ),
    non_breaking_space=(
        {JOBS: f"global:\n  scrape_interval:\xa030s\n{CLEAN[JOBS]}"},
        f"{JOBS}:1: global: must be a mapping. Replace the non-breaking space with a plain one.",
    ),
    windows_code_page=(
        {SPEC: CLEAN[SPEC].encode("cp1252")},
        f"{SPEC}:7: not valid UTF-8. Save it as UTF-8.",
    ),
    nul_in_a_path=(
        edited(stack=[("path: apps", 'path: "a\\0"')]),
        "a\\x00: a path cannot hold such a character. Correct it.",
    ),
    embedded_jobs_with_old_mac_line_ends=(
        {
            JOBS: "apiVersion: v1\rkind: ConfigMap\rmetadata: {name: a}\rdata:\r  a: |\r"
            "    - job_name: a\r      scheme: ftp\r"
        },
        f"{JOBS}:7: scheme: must be 'http' or 'https'. Correct it.",
    ),
)
def test_names_the_cause_and_the_place(capsys, files, expected):
    save(files)
    assert scrapeplan(capsys, "check", "-s", "prod") == (2, "", f"error: {expected}\n")


@rows(
    ("files", "expected"),
    template_in_an_annotation=(
        edited(manifest=[('"9102"', '"{{ .Values.port }}"')]),
        (MANIFEST, 9, 'prometheus.io/port: "{{ .Values.port }}" is not a port', HELM),
    ),
    workload_twice=(
        {"apps/x.yaml": CLEAN[MANIFEST].replace("9102", "9103")},
        (
            "apps/x.yaml",
            1,
            f"defined twice in one source, differently; the other is at {MANIFEST}:1",
            "Remove one. For Kustomize patches, pass the output of `kustomize build`.",
        ),
    ),
)
def test_holds_only_the_workload_that_is_at_fault(capsys, files, expected):
    save(files)
    code, out, _ = scrapeplan(capsys, "check", "-s", "prod", "-o", "json")
    errors = [each for each in json.loads(out)["findings"] if each["severity"] == "error"]
    found = [(each["file"], each["line"], each["message"], each["fix"]) for each in errors]
    assert (code, found) == (1, [expected])


def test_of_two_stack_files_that_which_pulumi_reads_counts(capsys):
    clean = scrapeplan(capsys, "render", "-s", "prod")
    save({"Pulumi.prod.yml": CLEAN[STACK].replace("20000", "1")})
    assert scrapeplan(capsys, "render", "-s", "prod") == clean


def test_closed_standard_input(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", None)
    expected = "error: <stdin>: standard input is closed. Pipe the text in, or give a file.\n"
    assert scrapeplan(capsys, "check", "-f", "-") == (2, "", expected)


def in_ascii(folder, *arguments):
    env = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [sys.executable, "-m", "scrapeplan", *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True)


def test_a_locale_that_cannot_write_a_path_is_named(tmp_path):
    (tmp_path / "kustomization.yaml").write_text("resources: [caf\xe9.yaml]", "utf-8")
    done = in_ascii(tmp_path, "check", "-k", ".")
    assert (done.returncode, done.stderr.decode()[-29:]) == (2, "caf\xe9.yaml. Set PYTHONUTF8=1.\n")


def test_a_locale_that_cannot_write_a_name_gets_utf_8(tmp_path):
    (tmp_path / "app.yaml").write_text(as_yaml(service("caf\xe9")), "utf-8")
    done = in_ascii(tmp_path, "check", "-f", "app.yaml")
    assert done.stdout.decode().startswith("app.yaml:7: error: service/shop/caf\xe9: ")
