import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.parsing import documents, splitting
from tests.builders import rows

LIST = {"apiVersion": "v1", "kind": "PodList"}


def parts(text):
    """Each document's data, with the line of the field `a` in it or in its only item."""
    return [
        (each.data, each.line_of(("items", 0, "a") if "items" in each.data else ("a",)))
        for part in splitting.split(text)
        for each in part.parse()
    ]


def item(a, line):
    return LIST | {"items": [{"a": a}]}, line


@rows(
    ("text", "expected"),
    yaml_documents=(
        "a: |\n  x\n---\n# note\n--- \na: 2",
        [({"a": "x\n"}, 1), ({"a": 2}, 6)],
    ),
    a_break_that_only_yaml_counts=(
        "a: 1 # \u2028\n---\na: 2",
        [({"a": 1}, 1), ({"a": 2}, 4)],
    ),
    json_values=(
        '\n{"a": 1}{"a": 1}\n{\n"a": "é"}',
        [({"a": 1}, 2), ({"a": 1}, 2), ({"a": "é"}, 4)],
    ),
    json_list=(
        '{"apiVersion": "v1",\n"items": [{"a": 1},\n{\n"a": 1}], "kind": "List"}\n',
        [({"a": 1}, 2), ({"a": 1}, 4)],
    ),
    typed_json_list=(
        '{"apiVersion": "v1", "kind": "PodList", "items": [\n{"a": 1},\n{"a": 2}]}',
        [item(1, 2), item(2, 3)],
    ),
    yaml_list_from_kubectl=(
        "apiVersion: v1\nitems:\n- a: 1\n# note\n-\n  a: 2\n- a:\n  - 3\nkind: PodList\n",
        [(LIST | {"items": [{"a": 1}, {"a": 2}]}, 3), item([3], 7)],
    ),
    indented_list_in_a_second_document=(
        "a: 0\n---\napiVersion: v1\nkind: PodList\nitems:\n  - a: 1\n  - a: 2",
        [({"a": 0}, 1), item(1, 6), item(2, 7)],
    ),
    items_of_something_else=(
        "items:\n- a: 1\n- a: 2\n",
        [({"items": [{"a": 1}, {"a": 2}]}, 2)],
    ),
    an_item_that_also_stands_earlier=(
        '{"a": {"a": 1}, "apiVersion": "v1", "kind": "PodList", "items": [{"a": 1}]}',
        [(LIST | {"a": {"a": 1}, "items": [{"a": 1}]}, 1)],
    ),
)
def test_parts_keep_their_lines(text, expected):
    assert parts(text) == expected


@rows(
    "text",
    items_given_twice='{"apiVersion": "v1", "kind": "List", "items": [1], "items": [2]}',
    an_anchor_in_another_item="apiVersion: v1\nkind: PodList\nitems:\n- &one {a: 1}\n- *one\n",
    a_dash_in_a_quoted_text='apiVersion: v1\nkind: PodList\nitems:\n- a: "x\n- y"\n',
    aliases_that_outgrow_the_text=f"a: &a [{'x,' * 50}]\nb: [{'*a,' * 50}]",
)
def test_a_part_that_cannot_stand_alone_is_refused(text):
    with pytest.raises(documents.DocumentError):
        parts(text)


TEXTS = st.text('a- \n"#:{é', max_size=8) | st.sampled_from(["items:\n- a\n", "x\n---\ny\n"])
VALUES = st.recursive(
    TEXTS, lambda inner: st.lists(inner) | st.dictionaries(TEXTS, inner), max_leaves=6
)
WRITERS = (json.dumps, lambda data: json.dumps(data, indent=2, ensure_ascii=False), yaml.safe_dump)


@given(st.lists(VALUES, min_size=1, max_size=4), st.sampled_from(WRITERS))
def test_a_list_holds_the_same_in_parts_as_whole(values, write):
    text = write(LIST | {"items": [{"a": each} for each in values]})
    (whole,) = documents.parse(text)
    assert parts(text) == [item(a, whole.line_of(("items", i, "a"))) for i, a in enumerate(values)]
