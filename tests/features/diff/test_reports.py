import html
import re
from dataclasses import replace

from hypothesis import example, given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from scrapeplan.features.diff.records import Cause, FieldChange, ObjectChange, Report, Unknown
from scrapeplan.findings.records import Finding
from scrapeplan.inventory.resources import Location, Ref
from scrapeplan.reports import changes, github, markdown
from scrapeplan.reports.annotations import of_finding
from scrapeplan.reports.text import printable
from tests.builders import deployment, monitor_spec, rows
from tests.features.diff.comparing import ASK, compare

(LOST,) = compare([deployment(annotations=ASK)], []).impacts
PIECES = [*"\\`*_[]()<>&|~$!#@:\n\r\x1b a", "```", "<!--", "</details>", "&lt;", "::", "\\|"]
AWKWARD = st.lists(st.sampled_from(PIECES), max_size=12).map(lambda each: f"x{''.join(each)}x")


def full_of(text, times=1):
    ref, at = Ref("Service", "shop", text), Location(text, 1)
    found = (Finding("a/b", "error", ref, text, text, at),) * times
    impact = replace(LOST, object=ref, fix=text)
    change = ObjectChange(ref, "update", "generated", (FieldChange((text,), text, None),))
    impacts = tuple(
        replace(
            impact, effect=effect, causes=(Cause(text, Location(text, 1 + i)), Cause(text + effect))
        )
        for effect in ("lost", "changed", "gained")
        for i in range(times)
    )
    unknown = (Unknown(f"{text} changed", at, ref), Unknown(f"{text} moved")) * times
    return Report(
        text, impacts, unknown, (change,) * times, found, found, found, text, notes=(text,) * times
    )


def rendered(report):
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    return parser.render(markdown.as_markdown(report))


def tags(report):
    return [each for each in re.findall(r"<(/?[\w!]+)", rendered(report)) if "code" not in each]


@settings(max_examples=25)
@given(AWKWARD)
@example("x` | <img src=a> [b](c) \\|x")
def test_no_text_changes_the_shape_of_the_markdown(text):
    assert tags(full_of(text)) == tags(full_of("plain"))
    shown = html.unescape(rendered(full_of(text))).replace("\u2060", "")
    assert f"<code>service/shop/{printable(text)}</code>" in shown
    assert f"<code>{printable(text)}:1</code>: " in shown


def test_a_change_of_labels_is_put_in_words():
    spec = monitor_spec(
        job="shop", labels={"team": "a"}, endpoints=[{"port": 9102, "interval": "1m"}]
    )
    report = compare([deployment(), monitor_spec()], [deployment(), spec])
    assert changes.as_text(report).splitlines()[:8] == [
        "scrapeplan: changes. Targets -0 +0 ~1",
        "CAUSE    app.yaml:31",
        '         spec.job of monitor/shop/web ("shop") was added',
        "         app.yaml:30",
        '         spec.endpoints[0].interval of monitor/shop/web ("1m") was added',
        "         app.yaml:32",
        '         spec.labels of monitor/shop/web ({"team": "a"}) was added',
        "  CHANGED shop/web: job web -> shop, interval 30s -> 1m, gains the label team, "
        "so new series",
    ]


def test_the_first_older_errors_are_named():
    found = [Finding("a/b", "error", Ref("Service", "shop", f"s{i}"), "m", "f") for i in range(7)]
    older = (replace(found[0], severity="warning"), *found)
    lines = changes.as_text(Report(older_findings=older)).splitlines()
    assert [each for each in lines if each.startswith("OLDER")] == [
        *(f"OLDER    error: service/shop/s{i}: m [a/b]" for i in range(5)),
        "OLDER    and 2 more. `scrapeplan check` lists them all.",
    ]


def test_older_errors_are_counted():
    broken = [deployment(), monitor_spec(endpoints=[{"port": "typo"}])]
    assert "> Objects +0 ~0 -0; 1 older finding (1 error)" in changes.as_text(
        compare(broken, broken)
    )


def test_nobody_is_mentioned():
    report = Report(impacts=(LOST,), notes=("@team #1",))
    assert "- @&#8288;team #&#8288;1\n" in markdown.as_markdown(report)


def test_a_comment_with_nothing_to_say_is_one_line():
    assert markdown.as_markdown(Report(notes=("A note.",))) == "**scrapeplan: no changes.**\n"


@rows(
    "text, times",
    many=("web", 1000),
    long=("<\u4e16" * 5000, 20),
    many_long_lines=(("`" * 600 + "\n") * 50, 20),
    mentions=("@a" * 900 + "\n" + ("\u4e16" * 900 + "\n") * 99, 20),
)
def test_the_markdown_fits_a_comment(text, times):
    comment = markdown.as_markdown(full_of(text, times))
    assert len(comment.encode()) <= markdown.MAX_BYTES
    left_out = re.search(r"Left out to fit a comment: (\d+) losing edits", comment)
    lost = comment.partition("#### Lost\n\n")[2].partition("\n\n")[0].split("\n- ")
    assert len(lost) > 0
    assert len(lost) + int(left_out[1]) == times


@given(AWKWARD)
def test_no_text_adds_a_workflow_command(text):
    lines = github.as_commands(changes.annotations(full_of(text))).splitlines()
    assert [each.partition(" ")[0] for each in lines] == [
        "::error",
        "::warning",
        "::notice",
        "::warning",
        "::warning",
        "::error",
        "::error",
    ]


def test_an_annotation_is_escaped():
    found = Finding("a/b", "info", Ref("Pod", "s", "p"), "5%\nx", "y", Location("a,b:c.yaml", 3))
    assert github.as_commands([of_finding(found)]) == (
        "::notice file=a%2Cb%3Ac.yaml,line=3,title=a/b::pod/s/p: 5%25\\nx%0AFix: y\n"
    )
