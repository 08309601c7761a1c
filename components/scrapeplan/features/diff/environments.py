"""One comparison for each environment that a change touches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from scrapeplan.errors import InputError
from scrapeplan.features.diff.records import Report, Unknown
from scrapeplan.settings import Settings, Source
from scrapeplan.sources import revisions, trees
from scrapeplan.sources.reading import ReadOptions
from scrapeplan.sources.rendering import environments, scope
from scrapeplan.sources.rendering.environments import Environment
from scrapeplan.sources.revisions import Base, Revisions
from scrapeplan.sources.trees import Tree

_VERDICTS = ("blocked", "targets lost", "incomplete", "changes", "no changes")


def compare(options: ReadOptions, base: Base, judge: Callable[[Revisions], Report]) -> Report:
    """Returns the report for the sources given or, if there are none, for those that are found."""
    session = options.session
    with trees.base(base.name) as tree:
        if _may_skip_parts(options):
            environments.skip_untouched_parts(session, tree)
        report, has_skipped = _review(options, base, tree, judge)
        # A part that was skipped may keep an alert's series alive, or have what an error misses.
        if has_skipped and (report.costs or report.is_blocked):
            scope.of(session).renders_whole_environments = True
            report, _ = _review(options, base, tree, judge)
    return report


def _may_skip_parts(options: ReadOptions) -> bool:
    """Returns False if the review has inputs whose reach the scope does not work out."""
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
        found, unjudged = _given(options, working, tree), []
    else:
        repository = environments.find(session, working, tree)
        found, options = list(repository.environments), replace(options, root=repository.top)
        unjudged = [Unknown.of_unread(part) for part in repository.unjudged]
    if not (found or unjudged):
        raise InputError(environments.NOTHING_FOUND)
    touched = [environment for environment in found if environment.is_touched]
    skipped = [environments.skipped_parts(session, e, options.root, working, tree) for e in touched]

    def report_on(environment: Environment, skipped_parts: int) -> Report:
        settings = _settings(environment.sources, options)
        before = _settings(environment.base_sources, options)
        wanted = replace(base, with_flags=lambda _: before, is_found=not sources)
        read = revisions.against(replace(options, settings=settings), wanted, tree)
        report = judge(read)
        report = _without_claims_on_the_rest(report, skipped_parts) if skipped_parts else report
        return replace(report, stack=environment.name or None)

    reports = _without_repeats(
        [(e, report_on(e, n)) for e, n in zip(touched, skipped, strict=True)]
    )
    reports.sort(key=lambda report: _VERDICTS.index(report.verdict))
    first, *others = reports or [Report()]
    notes = (*first.notes, *(() if sources else [environments.choice(found)]))
    reports = [replace(first, unknown=(*first.unknown, *unjudged), notes=notes), *others]
    return merged(reports) if others or first.stack else reports[0], any(skipped)


def _given(options: ReadOptions, working: Tree, base: Tree) -> list[Environment]:
    """Returns an environment for each cluster that the sources of the command line deploy to."""
    session, sources = options.session, options.settings.sources
    whole = Environment("", sources, sources)
    while True:
        clusters = environments.by_destination(session, whole, options.root, working, base)
        found = [replace(cluster, is_touched=True) for cluster in clusters]
        if not environments.widen(session, found, options.root, working, base):
            return found


def _without_claims_on_the_rest(report: Report, skipped_parts: int) -> Report:
    """Leaves out what a report says of the whole environment, since only some of it was seen."""
    notes = [note for note in report.notes if not note.startswith("There is no Prometheus")]
    notes.append(
        f"The change cannot affect {skipped_parts} parts, which were not rendered. "
        "`scrapeplan check` renders all, and lists the older findings."
    )
    return replace(report, notes=tuple(notes), older_findings=(), not_checked=())


def _without_repeats(reviews: Sequence[tuple[Environment, Report]]) -> list[Report]:
    """Returns the reports, but for those on a chart's other values that have nothing to add."""
    reports, said = [], dict[str, set[object]]()
    for environment, report in reviews:
        news = _news(report)
        if environment.chart in said and news <= said[environment.chart]:
            continue
        reports.append(report)
        if environment.chart:
            said.setdefault(environment.chart, set()).update(news)
    return reports


def _news(report: Report) -> set[object]:
    """Returns what a report says, without the details that a chart's values change."""
    return {
        *((impact.effect, impact.object, impact.is_unscraped) for impact in report.impacts),
        *((finding.check, finding.severity, finding.object) for finding in report.new_findings),
        *((unknown.location, unknown.object, unknown.path) for unknown in report.unknown),
        *((alert.rule, alert.name, alert.state) for cost in report.costs for alert in cost.alerts),
        *([report.stop] if report.stop else ()),
    }


def _settings(sources: Sequence[Source], options: ReadOptions) -> Settings:
    update = {"default_namespace": options.default_namespace} if options.default_namespace else {}
    given = tuple(each.model_copy(update=update) for each in sources)
    return options.settings.model_copy(update={"sources": given})


def merged(reports: list[Report]) -> Report:
    """Returns a report with all that each holds, for exit codes, annotations and JSON's totals."""
    fields = (
        "impacts",
        "costs",
        "unknown",
        "objects",
        "new_findings",
        "older_findings",
        "not_checked",
        "notes",
        "unjudged_programs",
    )
    joined = {name: [e for report in reports for e in getattr(report, name)] for name in fields}
    # The same target in two clusters is two targets, but the same sentence is said once.
    once: dict[str, Any] = {
        k: tuple(v if k in ("impacts", "costs", "objects") else dict.fromkeys(v))
        for k, v in joined.items()
    }
    stop = next((each.stop for each in reports if each.stop), None)
    has_series = any(each.has_series for each in reports)
    return replace(Report(stop=stop, has_series=has_series, environments=tuple(reports)), **once)
