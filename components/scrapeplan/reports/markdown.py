"""A change report as the body of a pull-request comment."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from scrapeplan.features.diff import grouping
from scrapeplan.features.diff.grouping import CauseGroup
from scrapeplan.features.diff.records import Impact, ObjectChange, Report, Unknown
from scrapeplan.findings.records import Finding
from scrapeplan.findings.wording import counted
from scrapeplan.inventory.resources import Location
from scrapeplan.reports import change_phrases as phrases
from scrapeplan.reports.text import printable
from scrapeplan.repository_settings import FILE_NAME

# GitHub refuses a comment of more than 65,536 characters. The rest is for the action that posts it.
MAX_BYTES = 60_000
# Kept back for the headings, and for saying what was left out.
_RESERVE = 3_000
_LONGEST_TEXT = 500
_MOST_LINES = 40
_MOST_FIELDS = 10
_MOST_NOTES = 8
_MARKUP = re.compile(r"[\\`*_\[\]<&|~$]|>(?<!->)|:(?=[\w+-]+:|//)|(?<=www)\.")
# GitHub finds mentions and issue numbers after rendering, so only a break in the word stops it.
_REFERENCE = re.compile(r"[@#](?=\w)|\bGH-(?=\d)", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"[\w./:-]+", re.ASCII)


class _Table(NamedTuple):
    """One section of the comment: a table, or a list if it has no columns."""

    title: str
    # What a row is, for saying how many were left out.
    noun: str
    # With no columns, the rows are the items of a list.
    columns: tuple[str, ...]
    rows: Sequence[str]
    is_folded: bool = False


def has_nothing_to_say(report: Report) -> bool:
    return report.verdict == "no changes" and not report.violations


def as_markdown(report: Report) -> str:
    """Returns one environment's report as Markdown, cut to fit a pull-request comment."""
    if has_nothing_to_say(report):
        headline = f"**{_plain_text(phrases.title(report))}.**"
        return " ".join([headline, *map(_plain_text, phrases.unjudged_programs(report))]) + "\n"
    head = [
        f"### {_plain_text(phrases.title(report))}",
        f"**{_plain_text(phrases.summary(report))}**",
    ]
    if report.stop:
        head += [
            "`pulumi up` would stop:" if report.is_compared else "The reason:",
            _fenced(report.stop),
        ]
    notes = [*phrases.unjudged_programs(report), *report.notes[:_MOST_NOTES]]
    notes += [f"{sentence}." for sentence in phrases.not_checked(report)]
    items = [f"- {_prose(note)}" for note in notes]
    foot = (
        [_render_table(_Table("Notes", "note", (), items, is_folded=True), items)] if notes else []
    )
    room = MAX_BYTES - _RESERVE - sum(map(_line_bytes, (*head, *foot)))
    tables = [table for table in _tables(report) if table.rows]
    body, left_out = [], []
    for i, table in enumerate(tables):
        # A long table takes most of what is left, but leaves some for those after it.
        rows = _rows_that_fit(table.rows, room if i == len(tables) - 1 else room * 2 // 3)
        room -= sum(map(_line_bytes, rows))
        if rows:
            body.append(_render_table(table, rows))
        if rest := len(table.rows) - len(rows):
            left_out.append(counted(rest, table.noun))
    if len(report.notes) > _MOST_NOTES:
        left_out.append(counted(len(report.notes) - _MOST_NOTES, "note"))
    if left_out:
        head.append(f"Left out to fit a comment: {', '.join(left_out)}. `-o json` has everything.")
    return "\n\n".join((*head, *body, *foot)) + "\n"


def _tables(report: Report) -> Iterator[_Table]:
    """Yields the comment's sections, the most important first. Some may have no rows."""
    groups, new_findings = grouping.by_cause(report)

    def causes(effect: str, noun: str) -> _Table:
        blocks = [_group_block(group) for group in groups if group.effect == effect]
        return _Table(effect.title(), noun, (), blocks)

    def findings(
        title: str, noun: str, listed: Iterable[Finding], is_folded: bool = False
    ) -> _Table:
        rows = [_finding_row(finding) for finding in listed]
        return _Table(title, noun, ("Check", "Object", "Problem"), rows, is_folded)

    yield causes("lost", "losing edit")
    unknown = [_unknown_item(entry) for entry in report.unknown_without_finding]
    yield _Table("Unknown", "unknown", (), unknown)
    yield findings("New findings", "new finding", phrases.folded(new_findings))
    yield findings("Policy violations", "policy violation", report.violations)
    yield causes("changed", "changing edit")
    rows = [_impact_row(impact) for impact in report.impacts]
    is_long = len(rows) > _MOST_FIELDS
    gained = [
        row for impact, row in zip(report.impacts, rows, strict=True) if impact.effect == "gained"
    ]
    if is_long or any(len(group.impacts) > 1 for group in groups):
        yield _Table("Every workload", "workload", ("Effect", "Targets"), rows, is_folded=True)
    else:
        yield _Table("Gained", "workload", ("Effect", "Targets"), gained)
    rows = [_object_row(change) for change in report.objects]
    yield _Table(
        phrases.object_counts(report), "object", ("Action", "Object", "Fields"), rows, True
    )
    older = phrases.older_counts(report)
    yield findings(older, "older finding", report.older_findings, is_folded=True)


def _group_block(group: CauseGroup) -> str:
    """Returns a list item for the edits, with an item beneath it for each cost."""
    edits = "<br>".join(
        _with_location(cause.location, cause.text) for cause in phrases.causes(group)
    )
    costs = (
        f"  - **{label.removesuffix(':').title()}:** {_prose(line)}"
        for label, line in phrases.costs(group)
    )
    return "\n".join([f"- {edits}", *costs])


def _unknown_item(entry: Unknown) -> str:
    item = f"- {_with_location(entry.location, entry.reason)}"
    if entry.setting is None:
        return item
    return f"{item}. To settle it in {_code(FILE_NAME)}: {_code(entry.setting)}"


def _with_location(location: Location, text: str) -> str:
    """Returns the text as Markdown for a list item, after its file and line if it has any."""
    # With no place before it, a text such as "1. x" or "# x" would be markup in a list item.
    return f"{_code(str(location))}: {_prose(text)}" if location.file else f"&#8288;{_prose(text)}"


def _impact_row(impact: Impact) -> str:
    return _table_row(impact.effect, _plain_text(phrases.heading(impact)))


def _finding_row(finding: Finding) -> str:
    severity = "**error**" if finding.severity == "error" else finding.severity
    about = [str(finding.object), *([str(finding.location)] if finding.location.file else [])]
    return _table_row(
        f"{severity}<br>{_code(finding.check)}",
        "<br>".join(map(_code, about)),
        f"{_prose(finding.message)}<br>**Fix:** {_prose(finding.fix)}",
    )


def _object_row(change: ObjectChange) -> str:
    lines = phrases.field_lines(change)
    rest = [f"and {len(lines) - _MOST_FIELDS} more"] if len(lines) > _MOST_FIELDS else []
    fields = "<br>".join([*map(_code, lines[:_MOST_FIELDS]), *rest])
    return _table_row(change.action, _code(str(change.ref)) + phrases.role(change), fields)


def _rows_that_fit(rows: Sequence[str], room: int) -> Sequence[str]:
    """Returns the first rows that together take no more than `room` bytes."""
    for i, row in enumerate(rows):
        room -= _line_bytes(row)
        if room < 0:
            return rows[:i]
    return rows


def _render_table(table: _Table, rows: Sequence[str]) -> str:
    """Returns a section with these rows as Markdown, under a heading or in a folded block."""
    head = (
        [_table_row(*table.columns), _table_row(*["---"] * len(table.columns))]
        if table.columns
        else []
    )
    grid = "\n".join([*head, *rows])
    if table.is_folded:
        return f"<details><summary>{table.title}</summary>\n\n{grid}\n\n</details>"
    return f"#### {table.title}\n\n{grid}"


def _table_row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _line_bytes(text: str) -> int:
    return len(text.encode()) + 1


def _cut(text: str) -> str:
    """Returns the text with control characters escaped, and then cut to a limit in bytes."""
    encoded = printable(text).encode()
    rest = "..." if len(encoded) > _LONGEST_TEXT else ""
    return encoded[:_LONGEST_TEXT].decode(errors="ignore") + rest


def _escape_markup(text: str) -> str:
    return _MARKUP.sub(lambda mark: f"\\{mark[0]}", text)


def _plain_text(text: str) -> str:
    """Returns the text escaped for Markdown, with no live @mention or #issue reference."""
    return _REFERENCE.sub(r"\g<0>&#8288;", _escape_markup(_cut(text)))


def _prose(text: str) -> str:
    """Returns the text escaped for Markdown, except for code spans that can hold no markup."""
    pieces = re.split(r"(?<!`)(`[\w .:/=,{}()\[\]+-]+`)", _cut(text), flags=re.ASCII)
    return "".join(piece if i % 2 else _plain_text(piece) for i, piece in enumerate(pieces))


def _code(text: str) -> str:
    """Returns the text as inline code: in backticks, or in <code> if it needs escaping."""
    text = _cut(text)
    return f"`{text}`" if _PLAIN_NAME.fullmatch(text) else f"<code>{_escape_markup(text)}</code>"


def _fenced(text: str) -> str:
    """Returns the text as a fenced code block, with the middle left out if it is long."""
    lines = text.splitlines()
    if len(lines) > _MOST_LINES:
        rest = f"... and {len(lines) - _MOST_LINES} more lines"
        lines = [*lines[: _MOST_LINES - 2], rest, *lines[-2:]]
    body = "\n".join(map(_cut, lines))
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", body)), default=0))
    return f"{fence}text\n{body}\n{fence}"
