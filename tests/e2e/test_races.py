"""Someone else changes the cluster while a run, or `prune`, is under way."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.builders import deployment, manifest, rows, service
from tests.e2e import proxy, scenes
from tests.e2e.proxy import Fault
from tests.e2e.scenes import asking

DB = "db-metrics-9f4db7"
OLD = "old-metrics-24a4f3"


def racing(scene, when, action):
    """An `up` that has read the cluster before the action, and writes after it."""
    with scene.proxy.injecting(Fault(when, lambda _: action())):
        return scene.project.failed()


def is_write(request):
    return request.is_write


def test_a_namespace_and_a_patched_service_go_between_preview_and_apply(box, ns, tmp_path):
    going = f"{ns}-going"
    with scenes.deployed(box, tmp_path, ns) as scene:
        project = scene.project
        box.apply([manifest("v1", "Namespace", going, None)])
        scene.configure(namespaces=[ns, going])
        project.write(deployment("web", asking(), namespace=going), file="going.yaml")
        scene.advance()
        preview = project.pulumi("preview").stdout
        assert (f"{going}/web-metrics" in preview, f"ServicePatch {ns}/db1" in preview) == (
            True,
            True,
        )
        box.kubectl("delete", "namespace", going, "--wait=false")
        box.kubectl("delete", "service", "-n", ns, "db0", "db1")

        said = project.up().said

        assert f"deferred: the namespace {going} " in said
        assert f"service/{ns}/db1 is not in the cluster yet, so its label is deferred" in said
        assert sorted(project.live(selector="")) == sorted(project.live())
        box.apply([service("db1", namespace=ns)])
        (project.folder / "sources/going.yaml").unlink()
        assert not scene.recover()


@rows(
    ("name", "expected"),
    being_labelled=("db1", 'Service "db1" is invalid: spec.ports: Required value'),
    being_unlabelled=("db0", "this Patch resource is currently managing a required field"),
)
def test_a_patched_service_goes_just_before_the_write(box, ns, tmp_path, name, expected):
    with scenes.deployed(box, tmp_path, ns) as scene:
        scene.advance()

        said = racing(scene, is_write, lambda: box.kubectl("delete", "service", "-n", ns, name))

        assert expected in said
        scene.project.up()
        assert f"Service {name}" not in scene.project.live(selector="")
        box.apply([service(name, namespace=ns)])
        assert not scene.recover()


@rows(
    ("finalizers", "expected"),
    terminating=(["example.com/keep"], "because it is being terminated"),
    gone=([], 'namespaces "{}" not found'),
)
def test_a_namespace_goes_just_before_the_write(box, ns, tmp_path, finalizers, expected):
    going = f"{ns}-going"
    blocker = manifest("v1", "ConfigMap", "blocker", going)
    blocker["metadata"]["finalizers"] = finalizers
    box.apply([manifest("v1", "Namespace", going, None), blocker])
    with scenes.deployed(box, tmp_path, ns) as scene:
        scene.configure(namespaces=[ns, going])
        scene.project.write(deployment("web", asking(), namespace=going), file="going.yaml")
        scene.advance()
        delete = ("delete", "namespace", going, f"--wait={not finalizers}")

        said = racing(scene, is_write, lambda: box.kubectl(*delete))

        assert expected.format(going) in said
        assert f"deferred: the namespace {going} " in scene.project.up().said
        (scene.project.folder / "sources/going.yaml").unlink()
        scene.require_converged()


def test_two_stacks_that_split_a_cluster_run_at_once(box, ns, project, tmp_path):
    """They share sources and a backend. Neither may write until the other is about to."""
    spaces = {"dev": ns, "other": f"{ns}-other"}
    box.apply([manifest("v1", "Namespace", spaces["other"], None)])
    box.apply([service("db", namespace=each) for each in spaces.values()])
    meeting = threading.Barrier(2, timeout=300)

    def write(port, *names):
        project.write(
            *(deployment(e, asking(port), namespace=n) for e in names for n in spaces.values()),
            *(service("db", asking(port), namespace=each) for each in spaces.values()),
        )

    def up(stack):
        kubeconfig = tmp_path / f"{stack}.kubeconfig"
        with proxy.in_front_of(box) as front:
            kubeconfig.write_text(scenes.kubeconfig(box, front.url, {"token": token}))
            with front.injecting(Fault(is_write, lambda _: meeting.wait())):
                project.up(stack=stack, env={"KUBECONFIG": str(kubeconfig)})
        return {each.path.split("/")[-3] for each in front.seen if each.is_write}

    def up_both():
        with ThreadPoolExecutor() as pool:
            assert list(pool.map(up, spaces)) == [{each} for each in spaces.values()]
        for stack, space in spaces.items():
            assert project.actual(space) == project.wanted(stack)
        return [{k: v for k, v in project.uids(e).items() if " web-" in k} for e in spaces.values()]

    token = scenes.new_token(box, ns)
    for stack, space in spaces.items():
        project.configure(stack, namespaces=[space], attach="label")
        project.create(stack)
    write(9102, "web", "old")
    uids = up_both()
    write(9200, "web", "new")

    assert up_both() == uids


def test_prune_leaves_what_changes_under_it_and_goes_on(box, ns, tmp_path):
    def meddle(_):
        box.kubectl("label", "-n", ns, "servicemonitor", DB, "--overwrite", "scrapeplan/owner=x")
        box.kubectl("delete", "-n", ns, "service", "gone", OLD)

    with scenes.staged(box, tmp_path, ns) as scene:
        project = scene.project
        asked = [service(name, asking(), namespace=ns) for name in ("db", "gone", "last")]
        box.apply(asked)
        project.write(*asked, deployment("old", asking(), namespace=ns))
        project.up()
        project.write(deployment("web", namespace=ns))
        project.lose_state()
        project.create()

        with scene.proxy.injecting(Fault(is_write, meddle)):
            run = project.run(*scenes.PRUNE.split())

        assert (run.code, run.stderr) == (
            4,
            "error: These were left, because the cluster has changed since it was read:\n"
            f"  servicemonitor/{ns}/{DB}\n  service/{ns}/db\nRun prune again.\n",
        )
        assert sorted(project.actual()) == [f"ServiceMonitor {ns}/{DB}", f"{ns}/db"]
        assert project.run(*scenes.PRUNE.split()).output == "There is nothing to prune.\n"
