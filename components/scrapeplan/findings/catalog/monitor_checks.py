"""Checks on what Prometheus will make of a monitor, whoever wrote it."""

from scrapeplan.findings.records import Check

NOT_SCRAPED = Check("annotation/not-scraped", "warning")
UNKNOWN_SILENCE = Check("annotation/unknown-check", "warning")

REFUSED = Check("input/refused", "error")

DROPPED = Check("monitor/all-dropped", "error")
INVALID_TARGET = Check("monitor/invalid-target", "error")
LABEL_LIMIT = Check("monitor/label-limit", "error")
MISSING_LABEL = Check("monitor/missing-label", "warning")
MISSING_SECRET = Check("monitor/missing-secret", "error")
NO_INGRESS = Check("monitor/no-ingress", "warning")
NO_PODS = Check("monitor/no-pods", "error")
NO_PORT = Check("monitor/no-port", "error")
NO_SERVICE = Check("monitor/no-service", "error")
NOT_SELECTED = Check("monitor/not-selected", "error")
REJECTED = Check("monitor/rejected", "error")
TOO_LARGE = Check("monitor/too-large", "warning")
TARGET_LIMIT = Check("monitor/target-limit", "error")
UNKNOWN_FIELD = Check("monitor/unknown-field", "error")
UNUSED_ENDPOINTS = Check("monitor/unused-endpoints", "warning")
UNLOADABLE = Check("monitor/unloadable", "error")

NO_CONFIGURATION = Check("server/no-configuration", "error")

NO_REPLICAS = Check("server/no-replicas", "warning")
BLOCKED = Check("scrape/network-policy", "error")
DUAL_STACK = Check("scrape/dual-stack", "warning")
FORBIDDEN = Check("scrape/rbac", "error")
LOOPBACK = Check("scrape/loopback", "warning")
NO_WATCH = Check("scrape/no-watch", "warning")
SCHEME = Check("scrape/scheme", "warning")
TWICE = Check("scrape/duplicate", "warning")
UNDECLARED_PORT = Check("scrape/undeclared-port", "warning")
