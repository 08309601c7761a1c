"""Today's code takes over the Pulumi state and the objects that the release wrote."""

import json
from collections import Counter

from tests.e2e.released import recording


def versions(box):
    return {
        (each["kind"], each["metadata"]["name"]): each["metadata"]["resourceVersion"]
        for each in recording.written(box)
    }


def urns(state):
    """But for the default provider's, which holds the version of Pulumi's SDK."""
    found = (each["urn"] for each in json.loads(state)["deployment"]["resources"])
    return sorted(urn for urn in found if "::default_" not in urn)


def test_an_upgrade_writes_nothing_and_then_manages_what_the_release_made(box, tmp_path):
    project = recording.restored(box, tmp_path)
    before, uids = versions(box), project.uids()
    assert Counter(kind for kind, _ in before) == {
        "Endpoints": 2,
        "PodMonitor": 1,
        "ScrapeConfig": 1,
        "Service": 6,
        "ServiceMonitor": 5,
    }

    assert project.up().changes == []

    assert versions(box) == before
    released = (recording.FOLDER / "state.json").read_text()
    assert urns(project.pulumi("stack", "export").stdout) == urns(released)
    assert project.scrapeplan("prune", "-s", "dev").output == "There is nothing to prune.\n"

    # An edit is made in place, and fields and labels that the release set can be taken back.
    sources = tmp_path / "sources/sources.yaml"
    edited = sources.read_text().replace('scrapeplan/endpoints: "[{port: metrics}]"', "team: data")
    sources.write_text(edited.replace(", interval: 15s", ""))
    assert [change.partition("-")[0] for change in project.up().changes] == [
        "delete ServiceMonitor db",
        "delete ServicePatch db",
        "update ServiceMonitor web",
    ]
    assert project.uids() == {key: uid for key, uid in uids.items() if " db-" not in key}
    live = project.live(selector="")
    assert live["Service db"]["metadata"]["labels"] == {"app": "db"}
    assert "interval" not in live["ServiceMonitor web-metrics-752b78"]["spec"]["endpoints"][0]
