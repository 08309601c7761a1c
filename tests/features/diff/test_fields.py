from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.features.diff import fields
from tests.builders import rows

A, B = {"targetLabel": "a"}, {"action": "drop"}


@rows(
    "old, new, expected",
    value=({"a": {"b.c": 1}}, {"a": {"b.c": 2}}, [(("a", "b.c"), 1, 2)]),
    added_and_removed=({"a": 1}, {"b": 2}, [(("a",), 1, None), (("b",), None, 2)]),
    type=({"port": 80}, {"port": "http"}, [(("port",), 80, "http")]),
    moved_and_edited=(
        {"ports": [{"name": "a", "port": 1}, {"name": "b", "port": 2}]},
        {"ports": [{"name": "b", "port": 3}, {"name": "a", "port": 1}]},
        [(("ports", 0, "port"), 2, 3)],
    ),
    item_removed=({"values": ["a", "b"]}, {"values": ["b"]}, [(("values", 0), "a", None)]),
    rule_inserted=({"relabelings": [A]}, {"relabelings": [B, A]}, [(("relabelings", 0), None, B)]),
    default_action=({"relabelings": [A]}, {"relabelings": [A | {"action": "replace"}]}, []),
    order_of_source_labels=(
        {"sourceLabels": ["a", "b"]},
        {"sourceLabels": ["b", "a"]},
        [(("sourceLabels", 0), None, "b"), (("sourceLabels", 1), "b", None)],
    ),
)
def test_changes(old, new, expected):
    assert fields.changes(old, new) == expected


@given(
    st.lists(st.dictionaries(st.sampled_from(["name", "port"]), st.integers(0, 2))), st.randoms()
)
def test_the_order_of_endpoints_is_no_change(endpoints, random):
    shuffled = random.sample(endpoints, len(endpoints))
    assert fields.changes({"endpoints": endpoints}, {"endpoints": shuffled}) == []


@given(*[st.lists(st.sampled_from([A, B, {"targetLabel": "c"}]), max_size=5)] * 2)
def test_any_other_list_of_rules_is_a_change(old, new):
    assert bool(fields.changes({"relabelings": old}, {"relabelings": new})) == (old != new)
