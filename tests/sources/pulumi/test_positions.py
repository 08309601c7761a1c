"""The line that a field is blamed on, where more than one could be meant."""

from scrapeplan.sources.pulumi.positions import SourceCode
from scrapeplan.sources.pulumi.records import Position
from scrapeplan.sources.trees import Tree
from tests.builders import rows

MAIN = """\
labels = {"app": "web"}
Release(
    "other",
    values={
        "replicas": 2,
    },
)
Release(
    "web",
    value_yaml_files=[FileAsset("web.yaml")],
    values={
        "selector": labels,
        "size": max(1, 2),
        "ports": ports,
    },
)
ports = []
admin = {"name": "admin"}
ports.append({"name": "stats"})
ports.append(admin)
"""
FILES = {"main.py": MAIN, "web.yaml": "enabled: false\nmonitor:\n  enabled: false\n"}
VALUES = {"selector": {"app": "web"}, "count": 2, "monitor": {"enabled": False}}
VALUES |= {"ports": [{"name": "stats"}], "more": [{"name": "admin"}]}


@rows(
    "key, edited, expected",
    a_variable=("selector", "", "main.py:1"),
    an_edited_variable=("selector", '"web"}', "main.py:1"),
    an_edit_that_brings_a_variable_in=("selector", "labels,", "main.py:12"),
    a_values_file=("monitor", "", "web.yaml:3"),
    an_appended_item=("ports", "", "main.py:19"),
    a_variable_in_a_variable=("more", "", "main.py:18"),
    never_another_calls_argument=("count", "", "main.py:13"),
)
def test_the_line(tmp_path, key, edited, expected):
    head, base = tmp_path / "head", tmp_path / "base"
    for folder in (head, base):
        folder.mkdir()
        for name, text in FILES.items():
            (folder / name).write_text(text)
    if edited:
        (base / "main.py").write_text(MAIN.replace(edited, "earlier"))
    code = SourceCode(head, "prod", Tree(head, base, head))
    file, line = code.line_of([Position(head / "main.py", 8)], {"values": VALUES}, ("values", key))
    assert f"{file.name}:{line}" == expected
