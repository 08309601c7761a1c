"""Runs one comparison for each environment that a change touches, and merges the reports."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, get_args

from scrapeplan.errors import InputError
from scrapeplan.features.diff.records import NO_SERVER_NOTE, Report, Unknown, Verdict
from scrapeplan.settings import PulumiSource, Settings, Source
from scrapeplan.sources import reading, revisions, trees
from scrapeplan.sources.pulumi import layers as pulumi_layers
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.rendering import scope
from scrapeplan.sources.rendering.discovery import environments
from scrapeplan.sources.rendering.discovery.environments import Environment
from scrapeplan.sources.revisions import Base, Revisions
from scrapeplan.sources.trees import Tree

_VERDICTS = get_args(Verdict)


def compare(options: ReadOptions, base: Base, judge: Callable[[Revisions], Report]) -> Report:
    """Returns the report for the sources given or, if there are none, for those that are found.

    `judge` makes the report for one environment's pair of revisions.
    """
    session = options.session
    with trees.base(base.name) as tree:
        if _may_skip_parts(options):
            environments.skip_untouched_parts(session, tree)
        report, has_skipped = _review(options, base, tree, judge)
        # A part that was skipped may still provide an alert's series, or hold the object that an
        # error reports as missing.
        if has_skipped and (report.costs or report.is_blocked):
            scope.of(session).renders_whole_environments = True
            report, _ = _review(options, base, tree, judge)
    return report


def for_each_cluster(options: ReadOptions, review: Callable[[ReadOptions], Report]) -> Report:
    """Reviews each cluster that the Pulumi programs deploy to, and merges the reports."""
    reading.start_programs(options)
    reports = []
    for name, own_options in pulumi_layers.by_cluster(options).items():
        report = review(own_options)
        if not name:
            return report
        for part in report.environments or [report]:
            reports.append(replace(part, stack=f"{name}: {part.stack}" if part.stack else name))
    return merged(sorted(reports, key=lambda report: _VERDICTS.index(report.verdict)))


def _may_skip_parts(options: ReadOptions) -> bool:
    """Returns whether untouched parts may be left unrendered.

    They may not if the review has inputs whose reach the scope does not work out.
    """
    sources = options.settings.sources
    are_rendered = all(source.is_rendered and not source.command for source in sources)
    return are_rendered and not (
        options.reads_cluster or options.job_paths or options.default_namespace
    )


def _review(
    options: ReadOptions, base: Base, tree: Tree, judge: Callable[[Revisions], Report]
) -> tuple[Report, bool]:
    """Returns the report, and whether parts of the reviewed environments were skipped."""
    sources, session, working = options.settings.sources, options.session, trees.working()
    if sources:
        all_environments, unjudged = _environments_of_sources(options, working, tree), []
    else:
        repository = environments.find(session, working, tree)
        all_environments, options = (
            list(repository.environments),
            replace(options, root=repository.top),
        )
        unjudged = [Unknown.of_unread(part) for part in repository.unjudged]
    if not (all_environments or unjudged):
        raise InputError(environments.NOTHING_FOUND)
    touched = [environment for environment in all_environments if environment.is_touched]
    skipped = [
        environments.skipped_parts(session, environment, options.root, working, tree)
        for environment in touched
    ]

    def compared(own_options: ReadOptions, base_sources: Sequence[Source]) -> Report:
        before = _settings_for(base_sources, options)
        own_base = replace(base, with_flags=lambda _: before, is_found=not sources)
        return judge(revisions.read_against(own_options, own_base, tree))

    def in_cluster(environment: Environment, own_options: ReadOptions) -> Report:
        """Reviews one of the clusters that an environment's listed stacks deploy to."""
        files, old_files, own_files = (
            [source for source in side if not isinstance(source, PulumiSource)]
            for side in (
                environment.sources,
                environment.base_sources,
                own_options.settings.sources,
            )
        )
        has_files = len(own_files) == len(files)
        return compared(own_options, [*(old_files if has_files else ()), *own_options.programs])

    def report_on(environment: Environment, skipped_parts: int) -> list[Report]:
        own_options = replace(options, settings=_settings_for(environment.sources, options))
        if own_options.programs and not sources:
            whole = for_each_cluster(own_options, partial(in_cluster, environment))
            return [
                replace(part, stack=": ".join(filter(None, (environment.name, part.stack))))
                for part in whole.environments or [whole]
            ]
        report = compared(own_options, environment.base_sources)
        report = _as_partial_report(report, skipped_parts) if skipped_parts else report
        return [replace(report, stack=environment.name or None)]

    reports = _without_repeats(
        [
            (environment, report)
            for environment, count in zip(touched, skipped, strict=True)
            for report in report_on(environment, count)
        ]
    )
    reports.sort(key=lambda report: _VERDICTS.index(report.verdict))
    first, *others = reports or [Report()]
    notes = (
        *first.notes,
        *(() if sources else [environments.describe_selection(all_environments)]),
    )
    reports = [replace(first, unknown=(*first.unknown, *unjudged), notes=notes), *others]
    return merged(reports) if others or first.stack else reports[0], any(skipped)


def _environments_of_sources(options: ReadOptions, working: Tree, base: Tree) -> list[Environment]:
    """Returns an environment for each cluster that the sources of the command line deploy to."""
    session, sources = options.session, options.settings.sources
    whole = Environment("", sources, sources)
    while True:
        clusters = environments.by_destination(session, whole, options.root, working, base)
        touched = [replace(cluster, is_touched=True) for cluster in clusters]
        if not environments.widen_scope(session, touched, options.root, working, base):
            return touched


def _as_partial_report(report: Report, skipped_parts: int) -> Report:
    """Leaves out what a report says of the whole environment, since only some of it was seen."""
    notes = [note for note in report.notes if note != NO_SERVER_NOTE]
    notes.append(
        f"The change cannot affect {skipped_parts} parts, which were not rendered. "
        "`scrapeplan check` renders all, and lists the older findings."
    )
    return replace(report, notes=tuple(notes), older_findings=(), not_checked=())


def _without_repeats(reviews: Sequence[tuple[Environment, Report]]) -> list[Report]:
    """Drops a report on a chart's other values if it only repeats earlier ones on that chart."""
    reports, reported_by_chart = [], dict[str, set[object]]()
    for environment, report in reviews:
        essentials = _essentials(report)
        if (
            environment.chart in reported_by_chart
            and essentials <= reported_by_chart[environment.chart]
        ):
            continue
        reports.append(report)
        if environment.chart:
            reported_by_chart.setdefault(environment.chart, set()).update(essentials)
    return reports


def _essentials(report: Report) -> set[object]:
    """Returns what a report says, without the details that a chart's values change."""
    readers = (reader for cost in report.costs for reader in cost.readers)
    return {
        *((impact.effect, impact.object, impact.is_unscraped) for impact in report.impacts),
        *((finding.check, finding.severity, finding.object) for finding in report.new_findings),
        *((unknown.location, unknown.object, unknown.path) for unknown in report.unknown),
        *((reader.object, reader.name, reader.state) for reader in readers),
        *([report.stop] if report.stop else ()),
    }


def _settings_for(sources: Sequence[Source], options: ReadOptions) -> Settings:
    update = {"default_namespace": options.default_namespace} if options.default_namespace else {}
    given = tuple(source.model_copy(update=update) for source in sources)
    return options.settings.model_copy(update={"sources": given})


def merged(reports: list[Report]) -> Report:
    """Returns the sum of several reports, for exit codes, annotations and the totals in JSON."""

    def joined(field: str) -> tuple[Any, ...]:
        return tuple(item for report in reports for item in getattr(report, field))

    def distinct(field: str) -> tuple[Any, ...]:
        return tuple(dict.fromkeys(joined(field)))

    # The same target in two clusters is two targets, but the same sentence is said once.
    return Report(
        impacts=joined("impacts"),
        costs=joined("costs"),
        objects=joined("objects"),
        unknown=distinct("unknown"),
        new_findings=distinct("new_findings"),
        older_findings=distinct("older_findings"),
        not_checked=distinct("not_checked"),
        notes=distinct("notes"),
        unjudged_programs=distinct("unjudged_programs"),
        stop=next((report.stop for report in reports if report.stop), None),
        has_series=any(report.has_series for report in reports),
        environments=tuple(reports),
    )
