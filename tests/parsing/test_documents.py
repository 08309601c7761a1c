import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scrapeplan.inventory.resources import Ref, Resource
from scrapeplan.parsing import documents
from scrapeplan.reports import objects
from tests.builders import rows


def data(text):
    return [document.data for document in documents.parse(text)]


@rows(
    ("text", "expected"),
    yaml_1_1_booleans=(
        "[y, N, yes, No, ON, off, True, 'yes']",
        [[True, False, True, False, True, False, True, "yes"]],
    ),
    numbers=(
        "[10, 010, 0o10, 0x10, 1_000, -1.5, 1e3, 09]",
        [[10, 8, 8, 16, 1000, -1.5, 1000.0, 9.0]],
    ),
    text_that_pyyaml_would_convert=(
        "[12:30, 2024-01-02, 1.2.3, =]",
        [["12:30", "2024-01-02", "1.2.3", "="]],
    ),
    nulls=("a:\nb: ~\nc: ''", [{"a": None, "b": None, "c": ""}]),
    tagged_text=("!!str 10", ["10"]),
    keys_become_text=("80: a\non: b", [{"80": "a", "true": "b"}]),
    empty_documents=("---\n# Source: a.yaml\n---\na: 1\n---\n", [{"a": 1}]),
    merge_keys=(
        "a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nc: {<<: [*a, *b], z: 3}",
        [{"a": {"x": 1, "z": 1}, "b": {"x": 2, "w": 2}, "c": {"x": 1, "z": 3, "w": 2}}],
    ),
    quoted_merge_key=("'<<': [a]", [{"<<": ["a"]}]),
    json_values_in_a_row=('{"a": 1}\n{"b": "\\ud83d\\ude00"}', [{"a": 1}, {"b": "😀"}]),
    json_with_tabs=('{\n\t"a": [1]\n}', [{"a": [1]}]),
)
def test_reads_as_kubectl_does(text, expected):
    assert data(text) == expected


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}, *a{i - 1}]\n" for i in range(1, 40))
TOWER = "a0: &a0 [x]\n" + "".join(f"a{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 200))


@rows(
    ("text", "line", "words"),
    duplicate_key=("a: 1\nb: 2\na: 3", 3, 'the key "a" is given twice'),
    duplicate_json_key=('{"a": 1,\n"a": 2}', 2, 'the key "a" is given twice'),
    helm_value=("kind: Service\nname: {{ .Release.Name }}", 2, "helm template"),
    helm_block=("a: 1\n{{- if .Values.x }}\nb: 2\n{{- end }}", 2, "helm template"),
    tab=("a:\n\tb: 1", 2, "not tabs"),
    pasted_with_its_fence=("```yaml\na: 1\n```", 1, "Markdown fence"),
    non_breaking_space=("a:\xa01\nb: 2", 2, "non-breaking space"),
    bad_indentation=("a:\n  b: 1\n c: 2", 3, "Check the indentation"),
    unknown_alias=("a: 1\n---\nb: *a", 3, "an alias has no anchor"),
    alias_of_itself=("a: &a [*a]", 1, "an alias has no anchor"),
    control_character=("a: 1\nb: \x00", 2, "control character"),
    deep_nesting=("[" * 100_000 + "]" * 100_000, 1, "nested more than 100 levels"),
    deep_json=("[" * 200 + "]" * 200, 1, "nested more than 100 levels"),
    deep_aliases=(TOWER, 100, "nested more than 100 levels"),
    aliases_of_long_text=(f"a: &a {'x' * 64_000}\nb: [{'*a,' * 500}]", 2, "aliases expand"),
    alias_bomb=(BOMB, 18, "aliases expand to more than 1,000,000 values"),
)
def test_refuses_with_the_line(text, line, words):
    with pytest.raises(documents.DocumentError) as error:
        documents.parse(text)
    assert (error.value.line, words in str(error.value)) == (line, True), str(error.value)


@rows(
    ("text", "path", "line"),
    second_document=("a: 1\n---\n# note\nb:\n  c: [1,\n    2]\n---\nd: 1", ("b", "c", 1), 6),
    absent_field_gives_its_parent=("a: 1\n---\nx: 1\nb:\n  c: 1\n", ("b", "d"), 4),
    json=('{"a": 1}\n\n{\n "b": {\n  "c": "\\ud83d\\ude00"}}', ("b", "c"), 5),
)
def test_finds_the_line_of_a_field(text, path, line):
    assert documents.parse(text)[1].line_of(path) == line


def test_keys_that_are_one_when_left_as_written():
    assert documents.parse('{010: a, "010": b}')[0].verbatim() == {"8": "a", "010": "b"}


@given(st.text("ab1 .:-,\n\t'\"[]{}&*!|>#?%<\\"))
def test_any_text_is_read_or_refused(text):
    with suppress(documents.DocumentError):
        assert all(document.line_of(("a", 0)) >= 1 for document in documents.parse(text))


@given(st.lists(st.text("ynYN01e.+-_xo:~ ", max_size=5) | st.text(max_size=5)))
def test_rendered_text_reads_back_as_the_same_text(values):
    body = json.loads(json.dumps({"values": values}))
    assert data(objects.as_yaml([Resource(Ref("A", "b", "c"), body)])) == [body]
