from scrapeplan.features.diff import findings, previews
from scrapeplan.features.diff.previews import Preview, PreviewStep
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.plan.records import StackState
from scrapeplan.reports import changes
from tests.builders import deployment, plan, prometheus, rows, service
from tests.features.diff.comparing import ASK, compare

WEB = deployment(annotations=ASK)
OURS = plan(WEB, owner="dev").objects
APPLIED = [each.body for each in OURS]


def finding(message, severity="error", line=1):
    return Finding("a/b", severity, Ref("Service", "shop", "web"), message, "", Location("f", line))


@rows(
    "before, after, new",
    moved=([finding("a")], [finding("a", line=9)], []),
    reworded=([finding('no "a" in b')], [finding('no "a" in b, c')], []),
    about_something_else=([finding('no "a"')], [finding('no "b"')], ['no "b"']),
    one_more=([finding("b")], [finding("a"), finding("b")], ["a"]),
    graver=([finding("a", "warning")], [finding("a")], ["a"]),
)
def test_new_findings(before, after, new):
    found, older = findings.split(before, after)
    assert ([each.message for each in found], len(older)) == (new, len(after) - len(new))


def written(report):
    return [(each.action, each.ref.kind, each.role) for each in report.objects]


@rows(
    "sources, cluster, expected",
    applied=([WEB], APPLIED, []),
    missing=([WEB], APPLIED[:1], [("create", "ServiceMonitor", "generated")]),
    left_over=([deployment()], APPLIED[1:], [("delete", "ServiceMonitor", "generated")]),
    held=([deployment(annotations={"scrapeplan/endpoints": "[{"})], APPLIED, []),
)
def test_drift(sources, cluster, expected):
    report = compare(None, sources, cluster, owner="dev")
    assert (written(report), report.is_blocked) == (expected, False)


@rows(
    "owner, expected", ours=("dev", [("delete", "Service", "patch")]), another_stacks=("prod", [])
)
def test_a_label_patch_that_is_not_wanted(owner, expected):
    made = plan(service(annotations=ASK), owner=owner, attach="label")
    mark = {"pulumi.com/patchFieldManager": "scrapeplan-labels"}
    patched = service(annotations=mark, labels=dict(made.patches[0].labels))
    report = compare(None, [service()], [patched, made.objects[0].body], owner="dev")
    assert [each for each in written(report) if each[2] == "patch"] == expected


def test_a_patch_that_lost_its_label_is_updated():
    made = plan(service(annotations=ASK), owner="dev", attach="label")
    stripped = service(annotations={"pulumi.com/patchFieldManager": "scrapeplan-labels"})
    cluster = [stripped, made.objects[0].body]
    report = compare(None, [service(annotations=ASK)], cluster, owner="dev", attach="label")
    assert written(report) == [("update", "Service", "patch")]


def test_the_deletion_guard_blocks():
    report = compare([WEB], [deployment()], APPLIED, owner="dev", deletionGuard={"maxCount": 0})
    assert report.is_blocked
    assert report.stop.startswith("Stopped by the deletion guard: this run would lose 1 of 1")


def test_what_was_pending_before_the_change_is_mentioned():
    report = compare([WEB], [WEB], [], owner="dev")
    assert report.objects == ()
    assert report.notes[0].startswith("`pulumi up` also writes 2 objects that this change does not")


def test_a_servers_other_fields_stay_out_of_the_report():
    old, new = (
        prometheus(remoteWrite=[{"bearerToken": token}], scrapeInterval=interval)
        for token, interval in (("secret-1", "30s"), ("secret-2", "1m"))
    )
    report = compare([WEB, old], [WEB, new])
    assert [each.fields for each in report.objects] == [
        ((("spec", "scrapeInterval"), "30s", "1m"),)
    ]
    assert "secret" not in changes.as_json(report)


def test_pulumis_steps_replace_the_predicted_ones():
    predicted = compare(None, [deployment()], APPLIED, owner="dev")
    retained = PreviewStep(Ref("Service", "shop", "released"), "delete")
    ran = Preview((PreviewStep(OURS[0].ref, "delete"), retained), others=1)
    report = previews.merged(predicted, ran, StackState(frozenset({OURS[0].ref})), [])
    assert written(report) == [("delete", "Service", "generated")]
    assert report.notes[-2:] == (
        f"Not in Pulumi's state, so left for `prune` to remove: {OURS[1].ref}.",
        "Other resources that the program changes: 1.",
    )


def test_a_failed_preview_blocks():
    report = previews.merged(compare(None, [WEB], []), Preview(failure="Denied."), StackState(), [])
    assert (report.is_blocked, report.stop) == (True, "Denied.")
