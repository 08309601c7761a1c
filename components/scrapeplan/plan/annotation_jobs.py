"""The setting `annotationJobs`: `prometheus.io/*` scraped as the user's own jobs scraped it."""

from dataclasses import replace

from scrapeplan.intents.conventions import prometheus_io
from scrapeplan.intents.records import Intent, Scrape
from scrapeplan.settings import AnnotationJobs


def tuned(intent: Intent, jobs: AnnotationJobs) -> Intent:
    if not jobs.model_fields_set:
        return intent
    return replace(intent, scrapes=tuple(_tuned(each, jobs) for each in intent.scrapes))


def _tuned(scrape: Scrape, jobs: AnnotationJobs) -> Scrape:
    if scrape.chart_job is None or (tuning := getattr(jobs, scrape.chart_job)) is None:
        return scrape
    fields, labelling = tuning.given(), scrape.labelling
    if (own := fields.pop("relabelings", None)) is not None:
        labelling = prometheus_io.labelling(scrape.chart_job, own)
    # The slow jobs' timeout may not fit another interval.
    outdated = ("scrapeTimeout",) if "interval" in fields else ()
    kept = {key: value for key, value in scrape.fields.items() if key not in outdated}
    return replace(scrape, fields=kept | fields, labelling=labelling)
