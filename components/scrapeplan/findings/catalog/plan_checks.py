"""Checks on what was asked for, and on what the plan could make of it."""

from scrapeplan.findings.records import Check

INVALID = Check("annotation/invalid", "error")
LOOSE = Check("annotation/loose", "warning")
MISPLACED = Check("annotation/misplaced", "warning")
MISSPELT = Check("annotation/misspelt", "warning")
NO_PORT = Check("annotation/no-port", "error")
SEVERAL_PORTS = Check("annotation/several-ports", "warning")
NOT_ALLOWED = Check("annotation/not-allowed", "error")

AMBIGUOUS = Check("input/ambiguous", "error")
BLANK = Check("input/blank", "warning")
DUPLICATE = Check("input/duplicate", "warning")

ASSUMED_PROBER = Check("intent/assumed-prober", "warning")
CONFLICT = Check("intent/conflict", "error")
COVERED = Check("intent/covered", "info")
NOT_COVERED = Check("intent/not-covered", "warning")
NOT_PREDICTED = Check("intent/not-predicted", "warning")
OVERRIDDEN = Check("intent/overridden", "info")
WOULD_BE_REJECTED = Check("intent/rejected", "error")
SAME_LABELS = Check("intent/same-labels", "warning")
SERVICE_PORT = Check("intent/service-port", "warning")
TOO_LARGE = Check("intent/too-large", "error")
UNKNOWN_PORT = Check("intent/unknown-port", "error")
UNSUPPORTED = Check("intent/unsupported", "error")

DEFERRED = Check("plan/deferred", "warning")
HELD = Check("plan/held", "warning")
GUARDED = Check("plan/guarded", "error")
NAME_TAKEN = Check("plan/name-taken", "error")
LABEL_TAKEN = Check("plan/label-taken", "error")
NO_CRD = Check("plan/no-crd", "error")
NO_SERVICE = Check("plan/no-service", "warning")
NOT_IN_CLUSTER = Check("plan/not-in-cluster", "warning")
NOT_SHARED = Check("plan/not-shared", "info")
OWNED_ELSEWHERE = Check("plan/owned-elsewhere", "error")
REFUSED = Check("plan/refused", "error")
RIVAL_SERVERS = Check("plan/rival-servers", "warning")
UNSEEN = Check("plan/unseen", "warning")

RANCHER_INEXACT = Check("rancher/inexact", "warning")
RANCHER_NO_MATCH = Check("rancher/no-match", "warning")
RANCHER_NO_SELECTOR = Check("rancher/no-selector", "error")

NO_MATCH = Check("spec/no-match", "warning")
