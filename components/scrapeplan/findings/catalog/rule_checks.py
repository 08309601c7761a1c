"""Checks on alerting and recording rules, and on relabelings that cannot work."""

from scrapeplan.findings.records import Check

DROPPED_METRIC = Check("rule/dropped-metric", "warning")
NO_TARGET = Check("rule/no-target", "warning")
NOT_SELECTED = Check("rule/not-selected", "warning")
REJECTED = Check("rule/rejected", "error")

COLLISION = Check("relabeling/series-collide", "warning")
EXCLUSIVE_KEEPS = Check("relabeling/exclusive-keeps", "warning")
NO_SOURCE = Check("relabeling/no-source-label", "warning")
OVERRIDDEN = Check("relabeling/overridden-label", "warning")
