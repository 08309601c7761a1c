"""Many teams and several stacks in one cluster: nobody's mistake costs another a monitor."""

from tests.builders import deployment, manifest, service

ASKS = {"scrapeplan/endpoints": "[{port: 9102}]"}
WEB = "web-metrics-752b78"


def owners(project):
    return {each["metadata"]["labels"]["scrapeplan/owner"] for each in project.live().values()}


def test_a_broken_annotation_is_held_and_blocks_nobody(box, ns, project):
    def sources(web, db, other):
        asks = ({"scrapeplan/endpoints": each} for each in (web, db, other))
        return [
            deployment("web", next(asks), namespace=ns),
            service("db", next(asks), namespace=ns),
            deployment("other", next(asks), namespace=ns),
        ]

    box.apply([service("db", namespace=ns)])
    project.configure(attach="label")
    project.write(*sources("[{port: 9102, interval: 5s}]", "[{port: 9187}]", "[{port: 1}]"))
    project.up()
    bad_regex = "[{port: 9187, relabelings: [{action: keep, regex: '('}]}]"
    project.write(*sources("[{port: 9102", bad_regex, "[{port: 2}]"))

    run = project.up()

    assert [change.split("-")[0] for change in run.changes] == [
        "update Service other",
        "update ServiceMonitor other",
    ]
    assert f"error: deployment/{ns}/web: scrapeplan/endpoints: not valid YAML" in run.said
    assert f"deployment/{ns}/web: held: its objects stay as the cluster has them" in run.said
    assert f"service/{ns}/db: the operator would reject its monitor" in run.said


def test_missing_and_terminating_namespaces_are_deferred(box, ns, project):
    missing, going = f"{ns}-missing", f"{ns}-going"
    blocker = manifest("v1", "ConfigMap", "blocker", going)
    blocker["metadata"]["finalizers"] = ["example.com/keep"]
    box.apply([manifest("v1", "Namespace", going, None), blocker])
    project.configure(namespaces=[ns, missing, going])
    project.write(*(deployment("web", ASKS, namespace=each) for each in (ns, missing, going)))
    assert f"the namespace {missing} does not exist" in project.up().said
    box.kubectl("delete", "namespace", going, "--wait=false")

    run = project.up()

    assert f"the namespace {going} is terminating" in run.said
    assert sorted(project.live()) == [f"Service {WEB}", f"ServiceMonitor {WEB}"]
    assert missing not in box.kubectl("get", "namespaces")


def test_a_namespace_moves_to_another_stack_with_no_gap(box, ns, project):
    db = service("db", ASKS, namespace=ns)
    box.apply([db])
    project.write(deployment("web", ASKS, namespace=ns), db)
    project.configure(attach="label")
    project.configure("next", attach="label")
    project.up()
    uids, versions = project.uids(), project.versions()

    skipped = project.up(stack="next")
    assert (
        f'web: skipped: service/{ns}/{WEB} belongs to the owner "{project.name}.dev"'
        in skipped.said
    )
    assert (skipped.changes, project.versions()) == ([], versions)

    project.configure(attach="label", release=[ns])
    project.up()
    assert owners(project) == {"unclaimed"}
    project.up(stack="next")
    project.configure(namespaces=["elsewhere"])
    project.up()
    assert project.pulumi("destroy", "--yes", "--skip-preview").code == 0

    assert (project.uids(), owners(project)) == (uids, {f"{project.name}.next"})
    assert list(project.live(kinds="services", selector="app=db,scrapeplan/monitor")) == [
        "Service db"
    ]


def test_an_object_that_has_changed_hands_is_forgotten_not_deleted(box, ns, project):
    project.write(deployment("web", ASKS, namespace=ns))
    project.up()
    box.kubectl(
        "label", "-n", ns, "service,servicemonitor", WEB, "--overwrite", "scrapeplan/owner=theirs"
    )
    versions = project.versions()

    project.up()
    project.up()

    assert project.versions() == versions
    assert WEB not in project.pulumi("stack", "export").stdout


def test_a_new_owner_setting_relabels_in_place(ns, project):
    project.write(deployment("web", ASKS, namespace=ns))
    project.up()
    uids = project.uids()
    project.configure(owner="platform")

    project.up()

    assert (project.uids(), owners(project)) == (uids, {"platform"})


def test_an_unrecorded_change_of_owner_is_undone_by_finishing_it_first(ns, project):
    project.write(deployment("web", ASKS, namespace=ns))
    project.up()
    uids = project.uids()
    assert project.pulumi("stack", "export", "--file=before.json").code == 0
    project.configure(owner="platform")
    project.up()
    # What a kill without checkpoints leaves.
    assert project.pulumi("stack", "import", "--file=before.json").code == 0
    project.configure()
    assert 'belongs to the owner "platform"' in project.up().said

    for settings in ({"owner": "platform"}, {}):
        project.configure(**settings)
        project.up()

    assert (project.uids(), owners(project)) == (uids, {f"{project.name}.dev"})
