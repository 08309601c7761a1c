"""What is compared: the inputs of two revisions, and the state that each leads to."""

from dataclasses import dataclass

from scrapeplan.pipeline.analysis import Analysis
from scrapeplan.plan.records import Plan
from scrapeplan.sources.revisions import Revision


@dataclass(frozen=True, slots=True)
class Side:
    revision: Revision
    plan: Plan
    analysis: Analysis
