"""Which providers count as one cluster."""

import json

import pytest

from scrapeplan.inventory.kubernetes.names import UNKNOWN
from scrapeplan.sources.pulumi import clusters
from scrapeplan.sources.pulumi.records import StackResource
from tests.builders import rows

KUBECONFIG = json.dumps(
    {
        "current-context": "east",
        "contexts": [{"name": name, "context": {"cluster": name}} for name in ("east", "west")],
        "clusters": [
            {"name": name, "cluster": {"server": f"https://127.0.0.1:{port}"}}
            for name, port in (("east", 1), ("west", 2))
        ],
    }
)
WEST = {"context": "west"}


@pytest.fixture
def keys(tmp_path, monkeypatch):
    """Returns the cluster of a provider in the state and in the preview, beside one for `west`."""
    (tmp_path / "config").write_text(KUBECONFIG)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))

    def keys(old, new, is_replaced):
        sides = (
            {
                urn: StackResource(urn, "pulumi:providers:kubernetes", inputs)
                for urn, inputs in (("tried", tried), ("west", WEST))
            }
            for tried in (old, new)
        )
        result = clusters.of_providers(*sides, ["tried"] if is_replaced else [], tmp_path)
        names = {"": "east", result[0]["west"]: "west"}
        return [names.get(side["tried"], "other") for side in result]

    return keys


@rows(
    ("old", "new", "is_replaced", "expected"),
    default=({}, {}, False, ["east", "east"]),
    path=({}, {"kubeconfig": "config"}, True, ["east", "east"]),
    content=(WEST, {"kubeconfig": KUBECONFIG, "context": "west"}, True, ["west", "west"]),
    cluster_entry=(WEST, {"cluster": "west"}, True, ["west", "west"]),
    moved=({}, WEST, True, ["east", "west"]),
    same_identifier=({}, WEST, False, ["west", "west"]),
    path_of_another_machine=({"kubeconfig": "gone"}, WEST, True, ["west", "west"]),
    unknown_in_the_preview=(WEST, {"kubeconfig": UNKNOWN}, True, ["west", "west"]),
    never_readable=({"context": "north"}, {"context": "north"}, False, ["other", "other"]),
)
def test_providers_of_one_api_server_share_a_cluster(keys, old, new, is_replaced, expected):
    assert keys(old, new, is_replaced) == expected
