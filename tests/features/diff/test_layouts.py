"""`diff` names each subject's own cause when a monitor has many subjects."""

from scrapeplan.features.diff import comparison
from scrapeplan.pipeline.inputs import Inputs
from scrapeplan.settings import Settings
from scrapeplan.sources.revisions import Revision, Revisions
from tests.builders import deployment, inventory, monitor_spec, prometheus, rows
from tests.features.diff.comparing import ASK, compare

OTHER, WEB = deployment("other", ASK), deployment()


def asking(endpoints):
    return deployment(annotations={"scrapeplan/endpoints": endpoints})


@rows(
    "before, after, effects",
    added=([WEB], [deployment(annotations=ASK)], ["gained"]),
    removed=([deployment(annotations=ASK)], [WEB], ["lost"]),
    another_path=([asking("[{port: 1}]")], [asking("[{port: 1, path: /m}]")], ["lost", "gained"]),
    another_group=([asking("[{port: 1}]")], [asking("[{port: 1, interval: 1m}]")], ["changed"]),
    spec_deleted=([WEB, monitor_spec()], [WEB], ["lost"]),
    spec_edited=([WEB, monitor_spec()], [WEB, monitor_spec(job="shop")], ["changed"]),
)
def test_both_layouts_give_the_same_causes(before, after, effects):
    def impacts(layout):
        found = compare([OTHER, *before], [OTHER, *after], layout=layout).impacts
        return [(each.effect, each.object, each.causes) for each in found]

    assert impacts("shared") == impacts("per-subject")
    assert [each[0] for each in impacts("shared")] == effects


def test_a_switch_changes_no_target_and_brings_no_finding():
    fussy = prometheus(serviceMonitorSelector={"matchLabels": {"r": "1"}})

    def switch(*objects):
        def side(layout):
            given = {"sources": [{"path": "app.yaml"}], "layout": layout, "monitorLabels": {}}
            return Revision(Inputs(Settings.model_validate(given), inventory(OTHER, *objects)))

        report = comparison.compare(Revisions(side("shared"), side("per-subject")))
        return report.impacts, report.new_findings, [e.check for e in report.older_findings]

    assert switch() == ((), (), [])
    assert switch(fussy) == ((), (), ["monitor/not-selected"])
