import os
import re
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from scrapeplan.features.init import cluster_info, pipelines, project, requirements
from scrapeplan.inventory import kinds, ownership
from scrapeplan.sources.cluster import listing
from scrapeplan.sources.pulumi import stacks
from tests.builders import ROOT, inventory, namespace, prometheus, rows, scrapeplan

FILES = project.files("scrapeplan", ["dev", "staging", "prod"], ["scrapeplan==1"], None)
WORKFLOWS = {path: yaml.safe_load(text) for path, text in FILES.items() if ".github" in path}
GIT = {"vcs_info": {"vcs": "git", "commit_id": "abc123", "requested_revision": "main"}}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def selecting(name, release, **spec):
    selector = {"matchLabels": {"release": release}}
    return prometheus(name, serviceMonitorSelector=selector, podMonitorSelector=selector, **spec)


def granted(role, verb):
    (found,) = (
        each
        for each in yaml.safe_load_all(FILES["rbac.yaml"])
        if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", role)
    )
    rules = [rule for rule in found["rules"] if verb in rule["verbs"]]
    return {(g, name) for rule in rules for g in rule["apiGroups"] for name in rule["resources"]}


def resources(names):
    return {(kinds.group_of(kinds.KINDS[e].api_version), kinds.KINDS[e].plural) for e in names}


@pytest.mark.parametrize(
    "path", ["Pulumi.yaml", "__main__.py", "policies/PulumiPolicy.yaml", "policies/__main__.py"]
)
def test_this_repository_is_what_init_writes(path):
    assert FILES[path] == (ROOT / path).read_text()


def test_the_stacks_are_valid_and_tied_to_no_passphrase(tmp_path, capsys):
    assert scrapeplan(capsys, "init", tmp_path / "My Monitors!")[0] == 0
    read = [stacks.read(name, tmp_path / "My Monitors!") for name in ("dev", "staging", "prod")]
    assert [(each.settings.owner[:-9], each.settings.policies.enforcement) for each in read] == [
        ("my-monitors.dev", "advisory"),
        ("my-monitors.staging", "advisory"),
        ("my-monitors.prod", "mandatory"),
    ]
    assert [list(yaml.safe_load(each.file.read_text())) for each in read] == [["config"]] * 3


def test_a_second_run_changes_nothing(tmp_path, capsys):
    scrapeplan(capsys, "init", tmp_path)
    before = contents(tmp_path)
    assert scrapeplan(capsys, "init", tmp_path)[:2] == (0, "")
    assert contents(tmp_path) == before


@rows(
    ("prepare", "words"),
    other_content=(lambda at: (at / "__main__.py").write_text("mine"), "__main__.py"),
    a_folder=(lambda at: (at / "rbac.yaml").mkdir(), "rbac.yaml"),
    a_dangling_link=(lambda at: (at / "rbac.yaml").symlink_to("elsewhere"), "rbac.yaml"),
    a_file_for_a_folder=(lambda at: (at / "stacks").write_text("mine"), "stacks: cannot be"),
)
def test_with_something_in_the_way_no_file_is_written(tmp_path, capsys, prepare, words):
    prepare(tmp_path)
    before = contents(tmp_path)
    code, out, err = scrapeplan(capsys, "init", tmp_path)
    assert (code, out, words in err, contents(tmp_path)) == (2, "", True, before)


def test_a_gitignore_is_kept_and_a_subfolder_is_pointed_out(tmp_path, capsys):
    for name in (".git", "infra"):
        (tmp_path / name).mkdir()
    (tmp_path / "infra/.gitignore").write_text("mine")
    code, _, err = scrapeplan(capsys, "init", tmp_path / "infra")
    assert (code, (tmp_path / "infra/.gitignore").read_text()) == (0, "mine")
    assert "See that it ignores .venv/" in err
    assert "make infra the working-directory" in err


@rows(
    ("arguments", "code"),
    a_path=(["-s", "../x"], 2),
    a_boolean=(["-s", "on"], 2),
    twice=(["-s", "dev", "-s", "dev"], 2),
    anothers_environment=(["-s", "dev-preview"], 2),
    no_cluster=(["--cluster"], 4),
)
def test_bad_arguments_write_nothing(tmp_path, capsys, arguments, code):
    assert scrapeplan(capsys, "init", tmp_path / "new", *arguments)[0] == code
    assert list(tmp_path.iterdir()) == []


@rows(
    ("folder", "name"),
    digits=("2024", "monitors-2024"),
    boolean=("Yes", "monitors-yes"),
    no_latin_letters=("監視", "monitors"),
)
def test_any_folder_gives_a_project_name(tmp_path, folder, name):
    assert project.project_name(tmp_path / folder) == name


@rows(
    ("origin", "source", "caveat"),
    by_name=({}, "==1.0", "not on PyPI"),
    folder=(
        {"url": "file:///a%20b", "dir_info": {"editable": True}},
        " @ file:///a%20b",
        "on this machine",
    ),
    signed_wheel=(
        {"url": "https://u:p@example.com/s.whl?sig=x", "archive_info": {"hashes": {"sha256": "f"}}},
        " @ https://example.com/s.whl#sha256=f",
        "no key or password",
    ),
    token_as_user=(
        GIT | {"url": "https://token@example.com:8443/s.git", "subdirectory": "py"},
        " @ git+https://example.com:8443/s.git@abc123#subdirectory=py",
        "If that repository is private",
    ),
    ssh=(
        GIT | {"url": "ssh://git:p@example.com/s.git"},
        " @ git+ssh://git@example.com/s.git@abc123",
        "no key or password",
    ),
    local_git=(GIT | {"url": "file:///s"}, " @ git+file:///s@abc123", "on this machine"),
)
def test_where_scrapeplan_is_installed_from(origin, source, caveat):
    line = requirements.own_line(origin, "1.0")
    assert (line, caveat in requirements.caveat(line)) == (f"scrapeplan{source}", True)


def test_git_is_given_the_token_of_a_private_repository(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "SCRAPEPLAN_GIT_TOKEN": "s3cret"}
    asked = subprocess.run(
        ["sh", "-c", f"{pipelines.WITH_GIT_TOKEN} git credential fill"],
        input="url=https://git.example.com/s.git\n",
        env=env,
        capture_output=True,
        text=True,
    )
    assert asked.stdout.split()[-2:] == ["username=oauth2", "password=s3cret"]


@rows(
    "drifted, unset, started",
    nothing=("", "", []),
    one_stack=("staging", "", ["staging=true"]),
    a_secret_is_missing=("", "DRIFT_KUBECONFIG_PROD", ["prod=true"]),
)
def test_the_schedule_starts_only_the_stages_that_have_drifted(tmp_path, drifted, unset, started):
    step = WORKFLOWS[".github/workflows/scrapeplan-apply.yml"]["jobs"]["_drift"]["steps"][-1]
    secrets = {name: name.rpartition("_")[2].lower() * (name != unset) for name in step["env"]}
    stub = f'scrapeplan() {{ grep -qx $3 "$KUBECONFIG" && [ $3 != "{drifted}" ]; }}'
    (output := tmp_path / "output").touch()
    env = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": str(output)}
    subprocess.run(["bash", "-ec", f"{stub}\n{step['run']}"], env=env | secrets, check=True)
    assert output.read_text().split() == started


@rows(
    ("servers", "labels"),
    none=([], None),
    selects_all=([prometheus()], {}),
    one=([selecting("a", "1.10")], {"release": "1.10"}),
    watches_one_namespace=(
        [selecting("a", "kps", serviceMonitorNamespaceSelector={"matchLabels": {"m": "y"}})],
        {"release": "kps"},
    ),
    rivals=([selecting("a", "one"), selecting("b", "two")], None),
)
def test_the_labels_that_prometheus_selects_on(servers, labels):
    found = cluster_info.of(
        inventory(namespace("shop", {"m": "y"}), namespace("bank"), *servers), "123"
    )
    assert (found.monitor_labels, bool(found.notes)) == (labels, labels is None)
    files = project.files("p", ["a", "b"], [], found)
    first, second = (yaml.safe_load(files[f"stacks/Pulumi.{e}.yaml"])["config"] for e in "ab")
    assert first.get("scrapeplan:monitorLabels") == (labels or None)
    assert (first["scrapeplan:clusterUid"], "scrapeplan:clusterUid" in second) == ("123", False)


def test_the_roles_grant_exactly_what_is_read_and_written():
    listed = set()
    listing.read(SimpleNamespace(list=lambda kind: listed.add(kind) or []), None, ())
    generated = resources([*ownership.GENERATED_KINDS, "Probe"])
    quotas = {("", "resourcequotas")}
    assert granted("scrapeplan-read", "list") == resources(listed - {*kinds.ENTRIES}) | quotas
    assert granted("scrapeplan-read", "get") == generated | resources(["Namespace"])
    for verb in ("create", "patch", "delete"):
        assert (granted("scrapeplan-write", verb), granted("scrapeplan-read", verb)) == (
            generated,
            set(),
        )


def test_external_targets_have_roles_of_their_own():
    generated = resources(ownership.EXTERNAL_KINDS)
    assert granted("scrapeplan-external-read", "list") == generated | resources(kinds.ENTRIES)
    assert granted("scrapeplan-external-read", "get") == generated
    for verb in ("create", "patch", "delete", "watch"):
        assert granted("scrapeplan-external-write", verb) == generated
        assert granted("scrapeplan-external-read", verb) == set()


def test_environments_are_applied_in_turn():
    jobs = WORKFLOWS[".github/workflows/scrapeplan-apply.yml"]["jobs"]
    stages = (job for job in jobs.values() if "uses" in job)
    assert [(job["with"]["environment"], job["needs"]) for job in stages] == [
        ("dev", ["_drift"]),
        ("staging", ["_drift", "dev"]),
        ("prod", ["_drift", "dev", "staging"]),
    ]


@rows(
    "own, applied, goes_on",
    the_tip=("second", "first", True),
    the_tip_again=("second", "second", True),
    a_newer_commit_is_still_on_its_way=("first", "first", True),
    overtaken=("first", "second", False),
    a_branch_was_applied_by_hand=("first", "branch", True),
)
def test_an_older_run_does_not_undo_a_newer_one(tmp_path, own, applied, goes_on):
    steps = WORKFLOWS[".github/workflows/scrapeplan-stack.yml"]["jobs"]["apply"]["steps"]
    (apply,) = (step["run"] for step in steps if step.get("name") == "Apply")
    script = f"""
        git init --quiet
        for name in first second branch; do
          git -c user.name=Test -c user.email=test@example.com commit -qm $name --allow-empty
          git update-ref refs/remotes/origin/$name HEAD
        done
        git update-ref refs/remotes/origin/main origin/second
        git switch --quiet --detach origin/{own}
        pulumi() {{ if [ $1 = up ]; then touch applied; else git rev-parse origin/{applied}; fi; }}
        {apply}"""
    env = {"PATH": os.environ["PATH"], "STACK": "dev", "RUNNER_TEMP": str(tmp_path)}
    env["DEFAULT_BRANCH"] = "main"
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True)
    outcome = (done.returncode, (tmp_path / "applied").exists(), b"::error::" in done.stdout)
    assert outcome == (int(not goes_on), goes_on, not goes_on)


def test_no_expression_reaches_a_shell_and_no_secret_reaches_a_fork():
    jobs = [job for each in WORKFLOWS.values() for job in each.get("jobs", {}).values()]
    jobs += [each["runs"] for each in WORKFLOWS.values() if "runs" in each]
    scripts = [step["run"] for job in jobs for step in job.get("steps", ()) if "run" in step]
    assert (len(scripts), [each for each in scripts if "${{" in each]) == (8, [])
    offline = WORKFLOWS[".github/workflows/scrapeplan-preview.yml"]["jobs"]["offline"]
    assert re.findall("secrets|environment|permissions", yaml.safe_dump(offline)) == []
