"""What `diff` and `preview` share: their options, and how a report is delivered."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, get_args

import typer

from scrapeplan.cli import options, streams
from scrapeplan.cli.options import OUTPUT
from scrapeplan.errors import InputError, ScrapeplanError, suggestion
from scrapeplan.features.diff.records import Harm, Report
from scrapeplan.reports import changes, credentials, environments, github, gitlab

Format = Literal["text", "json", "markdown", "github", "gitlab"]
Output = Annotated[Format, OUTPUT]
Base = Annotated[
    str | None,
    typer.Option(metavar="REF-OR-DIR", help="Compare with this git commit, or this folder."),
]
ExitCode = Annotated[bool, typer.Option("--exit-code", help="Exit with 3 if there are changes.")]
FailOn = Annotated[
    list[str] | None,
    typer.Option(
        metavar="lost,unscraped,blind,unknown",
        help="Exit with 1 if any target is lost, if one is lost while its workload stays, if an "
        "alert, autoscaler, analysis or SLO goes blind, or if something is unknown.",
    ),
]
Dashboards = Annotated[
    list[str] | None,
    typer.Option(
        "--dashboards", metavar="PATH", help="Grafana dashboards as JSON, or a folder. Repeatable."
    ),
]
MarkdownFile = Annotated[
    Path | None, typer.Option(metavar="PATH", help="Also write the report here, as Markdown.")
]

_RENDERERS: dict[Format, Callable[[Report], str]] = {
    "text": environments.for_each_environment(changes.as_text),
    "json": environments.as_json,
    "markdown": environments.as_markdown,
    "github": lambda report: github.as_commands(environments.annotations(report)),
    "gitlab": lambda report: gitlab.as_code_quality(environments.annotations(report)),
}


@dataclass(frozen=True, slots=True)
class Delivery:
    """Where, and in which format, a change report is written."""

    stack: str | None
    namespace: str | None
    output: Format
    markdown_file: Path | None

    def write(self, report: Report) -> Report:
        """Writes the report to stdout and the Markdown file. Returns it as it was shown."""
        report = replace(
            report.only(self.namespace) if self.namespace else report, stack=self.stack
        )
        report = credentials.hidden(report)
        # The file first: a reader of stdout may leave early, as `head` does.
        self._write_markdown_file(report)
        write = streams.write_annotations if self.output == "github" else sys.stdout.write
        write(_RENDERERS[self.output](report))
        return report

    @contextmanager
    def reporting_stops(self) -> Iterator[None]:
        """Writes a report for an error raised in the block, and raises the error again.

        Otherwise a pull request would keep the comment of its last successful run.
        """
        try:
            yield
        except ScrapeplanError as error:
            report = Report(self.stack, stop=credentials.hidden(str(error)), is_compared=False)
            # In a terminal the error itself is about to be printed, so stdout gets no report.
            if self.output == "text" and sys.stdout.isatty():
                self._write_markdown_file(report)
            else:
                self.write(report)
            raise

    def _write_markdown_file(self, report: Report) -> None:
        if self.markdown_file is None:
            return
        try:
            self.markdown_file.write_text(environments.as_markdown(report), encoding="utf-8")
        except OSError as error:
            raise InputError(
                f"--markdown-file: {self.markdown_file} cannot be written ({error.strerror}). "
                "Check its folder and its rights."
            ) from error


def parse_fail_on(flags: list[str] | None) -> set[str]:
    """Returns what `--fail-on` names. An empty value names nothing."""
    named = {word.strip() for flag in flags or () for word in flag.split(",")} - {""}
    for word in sorted(named.difference(get_args(Harm))):
        raise InputError(f'--fail-on: "{word}" is not known. {suggestion(word, get_args(Harm))}')
    return named


def exit_code(report: Report, on_changes: bool, fail_on: set[str]) -> int:
    """Returns 1 if the change is blocked or `--fail-on` applies, 3 for `--exit-code`, or 0."""
    if failures := [harm for harm in report.harms if harm in fail_on]:
        options.say(f"Failed because of --fail-on {','.join(failures)}.")
    if report.is_blocked or failures:
        return 1
    return 3 if on_changes and report.has_changes else 0
