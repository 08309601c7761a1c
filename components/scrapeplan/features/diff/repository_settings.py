"""Reviews a change to `.scrapeplan.yaml` under both versions, so it cannot silence itself."""

from collections.abc import Callable
from dataclasses import replace

from scrapeplan.features.diff.records import Report
from scrapeplan.repository_settings import FILE_NAME
from scrapeplan.sources import files, settings_file
from scrapeplan.sources.reading import ReadOptions


def under_both(options: ReadOptions, base: str, review: Callable[[ReadOptions], Report]) -> Report:
    """Reviews with the working tree's settings, and adds what only the base's settings find."""
    old_settings, new_settings = settings_file.in_base(base), options.session.settings
    report = review(options)
    reads_stdin = any(source.path == files.STDIN for source in options.settings.sources)
    if old_settings.model_dump() == new_settings.model_dump() or reads_stdin:
        return report
    session = options.session.renewed()
    session.settings = old_settings
    under_old = review(replace(options, session=session))
    reported = _problems(report)
    stricter = [
        replace(part, stack=f"{part.stack or ''} (with the base's {FILE_NAME})".lstrip())
        for part in under_old.environments or [under_old]
        if not _problems(part) <= reported
    ]
    if not stricter:
        return report
    from scrapeplan.features.diff import environments  # Slow to import.

    return environments.merged([*stricter, *(report.environments or [report])])


def _problems(report: Report) -> set[object]:
    """Returns all that can fail a check, in a form that two reports can be compared by."""
    lost = (change.target for change in report.targets("lost"))
    return {
        *((target.object, target.port, target.path) for target in lost),
        *((unknown.location, unknown.reason) for unknown in report.unknown),
        *(finding for finding in report.new_findings if finding.severity == "error"),
        *report.blind_alerts,
        *report.blind_controllers,
        *([report.stop] if report.stop else ()),
    }
