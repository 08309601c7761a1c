"""The real API server fails, throttles, forgets or refuses in the middle of a run."""

import json
import signal
from contextlib import ExitStack
from urllib.parse import urlencode

import pytest

import sandbox
from sandbox.processes import eventually
from tests.builders import deployment, manifest, rows
from tests.e2e import scenes
from tests.e2e.proxy import Fault

UNCHANGED = "scrapeplan changed nothing in the cluster."


@pytest.fixture(scope="module")
def scene(box, tmp_path_factory):
    with scenes.deployed(box, tmp_path_factory.mktemp("api-faults"), "api-faults") as deployed:
        yield deployed


def is_later_page(request):
    return "continue" in request.query and request.name == "services"


def meeting(scene, moment):
    """The test for the requests of one part of a run."""

    def part(request):
        if request.sender == "reader":
            return "list" if is_later_page(request) else None
        if request.path in ("/api", "/apis"):
            return "discovery"
        if request.path.startswith("/openapi"):
            return "schema"
        is_read = request.method == "GET" and request.name.startswith("kept-")
        return "refresh" if is_read else scene.operation(request)

    return lambda request: part(request) == moment


def refuses(box, words, *arguments):
    try:
        box.kubectl(*arguments)
    except sandbox.SandboxError as error:
        return words in str(error)
    return False


def revoke(scene, token):
    """The server remembers a good token for some seconds."""
    box = scene.box
    direct = scene.project.folder / "direct"
    direct.write_text(scenes.kubeconfig(box, box.server, {"token": token}))
    box.kubectl("delete", "serviceaccount", "ci", "-n", scene.ns)
    probe = ("--kubeconfig", direct, "get", "--raw", "/api")
    assert eventually(lambda: refuses(box, "must be logged in", *probe))


def fails_harmlessly(scene, fault, expected):
    """Returns the run, in which Pulumi must neither delete nor forget what is in the cluster."""
    recorded = scene.recorded()
    with scene.proxy.injecting(fault):
        said = scene.project.failed()
    assert expected in said
    deleted = {each.name for each in scene.proxy.seen if each.is_write and each.status == 200}
    now = scene.recorded()
    forgotten = (recorded.objects | recorded.patches) - (now.objects | now.patches)
    assert {ref.name for ref in forgotten} - deleted == set()
    return said


def writes(scene):
    return [each for each in scene.proxy.seen if each.is_write]


@rows(
    ("moment", "status", "expected"),
    list_500=("list", 500, "injected fault. Run again once the API server has recovered."),
    list_429=("list", 429, "The list of Service objects broke off."),
    schema_500=("schema", 500, "cluster is unreachable"),
    discovery_500=("discovery", 500, "an error on the server"),
    refresh_500=("refresh", 500, "injected fault"),
    refresh_429=("refresh", 429, "injected fault"),
)
def test_errors_before_the_first_write_stop_the_run(scene, moment, status, expected):
    scene.advance()

    fails_harmlessly(scene, Fault(meeting(scene, moment), status=status), expected)

    assert writes(scene) == []
    assert not scene.recover()


@rows(
    ("moment", "status", "is_late"),
    create_429=("create", 429, False),
    create_500_though_done=("create", 500, True),
    update_500=("update", 500, False),
    delete_500_though_done=("delete", 500, True),
)
def test_errors_among_the_writes_fail_the_run(scene, moment, status, is_late):
    scene.advance()
    fault = Fault(meeting(scene, moment), status=status, skip=1, is_late=is_late)

    fails_harmlessly(scene, fault, "injected fault")

    assert not scene.recover()


def test_passing_errors_are_ridden_out(scene):
    """Each request of the reader and the provider is throttled the first time that it is made."""
    made = set()

    def is_new(request):
        key = (request.sender, request.method, request.path, urlencode(request.query))
        return key not in made and not made.add(key)

    scene.advance()
    fault = Fault(is_new, status=429)
    with scene.proxy.injecting(fault):
        scene.project.up()

    assert {(each.sender, each.method) for each in fault.hits} == {
        # Its writes are dry runs, and the questions whether it may make them.
        *(("reader", method) for method in ("GET", "POST", "PATCH", "DELETE")),
        *(("provider", method) for method in ("GET", "PATCH", "DELETE")),
    }
    scene.require_converged()


def test_a_false_not_found_makes_pulumi_forget_objects_but_deletes_none(scene):
    """As from a load balancer that routes to the wrong place for a moment."""

    def is_refresh(request):
        has_read = any(each.sender == "reader" for each in scene.proxy.seen)
        return "-metrics-" in request.name and not has_read

    scene.advance()
    with scene.proxy.injecting(Fault(is_refresh, status=404)):
        scene.project.up()

    assert [each for each in writes(scene) if each.method == "DELETE"] == []
    assert scene.recover()


@rows(
    ("moment", "expected"),
    mid_list=("list", "Cannot reach the cluster at"),
    mid_apply=("create", "EOF"),
)
def test_the_api_server_goes_away(box, scene, moment, expected):
    scene.advance()
    with ExitStack() as outage:
        fault = Fault(
            meeting(scene, moment),
            lambda _: outage.enter_context(box.api_server_stopped()),
            skip=2 if moment == "create" else 0,
        )
        fails_harmlessly(scene, fault, expected)

    assert not scene.recover()


def test_an_expired_continue_token_starts_the_list_again(box, scene):
    def expire(request):
        box.compact()
        url = f"{request.path}?{urlencode(request.query)}"
        assert eventually(lambda: refuses(box, "(Expired)", "get", "--raw", url))

    scene.advance()
    fault = Fault(meeting(scene, "list"), expire)
    with scene.proxy.injecting(fault):
        scene.project.up()

    assert [each.status for each in fault.hits[:2]] == [410, 200]
    scene.require_converged()


@rows(
    ("moment", "expected"),
    mid_list=("list", f"Unauthorized. Log in again.\n{UNCHANGED}"),
    mid_apply=("create", "Unauthorized"),
)
def test_a_token_is_revoked(scene, moment, expected):
    token = scenes.new_token(scene.box, scene.ns)
    scene.log_in({"token": token})
    scene.advance()

    fails_harmlessly(scene, Fault(meeting(scene, moment), lambda _: revoke(scene, token)), expected)

    scene.log_in()
    assert not scene.recover()


def test_ctrl_c_ends_a_run_that_cannot_confirm_its_deletions(scene):
    """The provider would go on asking."""

    def is_confirming(request):
        return request.method == "GET" and any(e.method == "DELETE" for e in scene.proxy.seen)

    def interrupt(_):
        scene.project.process.send_signal(signal.SIGINT)

    scene.advance()
    with scene.proxy.injecting(Fault(is_confirming, interrupt, status=401)):
        scene.project.failed()

    assert not scene.recover()


def test_a_credential_plugin_replaces_a_token_that_expires_mid_list(scene):
    version, file = "client.authentication.k8s.io/v1", scene.project.folder / "credential"

    def issue():
        status = {"token": scenes.new_token(scene.box, scene.ns)}
        file.write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
        )
        return status["token"]

    def expire(_):
        revoke(scene, first)
        issue()

    first = issue()
    plugin = {
        "apiVersion": version,
        "command": "cat",
        "args": [str(file)],
        "interactiveMode": "Never",
    }
    scene.log_in({"exec": plugin})
    fault = Fault(meeting(scene, "list"), expire)
    with scene.proxy.injecting(fault):
        run = scene.project.scrapeplan("prune", "-s", "dev")

    assert [each.status for each in fault.hits[:2]] == [401, 200]
    assert (run.code, run.output) == (0, "There is nothing to prune.\n")


@rows(
    ("role", "is_deployed", "expected"),
    new_to_the_stack=(None, False, "Grant that right: see docs/reference/safety.md."),
    with_our_objects=(None, True, 'cannot get resource "services"'),
    read_only=("reader", False, 'cannot patch resource "service'),
)
def test_one_namespace_is_forbidden(box, ns, project, role, is_deployed, expected):
    closed = f"{ns}-closed"
    rule = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
    box.apply(
        [
            manifest("v1", "Namespace", closed, None),
            manifest(f"{scenes.RBAC}/v1", "ClusterRole", "reader", None, rules=[rule]),
            scenes.binding("ci", ns, ns),
            *([scenes.binding("ci", ns, closed, role)] if role else []),
        ]
    )

    def write(*namespaces):
        project.write(*(deployment("web", scenes.asking(), namespace=each) for each in namespaces))

    project.configure(namespaces=[ns, closed], monitorLabels={})
    write(ns, *[closed] * is_deployed)
    project.up()
    uids = project.uids(), project.uids(closed)
    write(ns, closed)
    project.env = box.env | {"KUBECONFIG": str(box.kubeconfig_for(ns))}

    said = project.failed()

    assert (expected in said, f'in the namespace "{closed}"' in said) == (True, True), said
    assert (project.uids(), project.uids(closed)) == uids
    box.apply([scenes.binding("granted", ns, closed)])
    assert len(project.up().changes) == (0 if is_deployed else 2)
    assert project.actual(ns, closed) == project.wanted()
