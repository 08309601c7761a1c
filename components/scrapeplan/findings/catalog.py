"""The few checks that cannot be declared beside the code that reports them."""

from scrapeplan.findings.records import Check

# Several modules of the planner report each of these.
ANNOTATION_WITHOUT_PORT = Check("annotation/no-port", "error")
SEVERAL_PORTS = Check("annotation/several-ports", "warning")
AMBIGUOUS = Check("input/ambiguous", "error")
CONFLICT = Check("intent/conflict", "error")
UNKNOWN_PORT = Check("intent/unknown-port", "error")
UNSUPPORTED = Check("intent/unsupported", "error")
NOT_IN_CLUSTER = Check("plan/not-in-cluster", "warning")
REFUSED = Check("plan/refused", "error")

# `diff`, `migrate` and `sd` report these. The settings may name them, and are read below features/.
NO_ROUTE = Check("alertmanager/no-route", "warning")
TLS_VERIFIED = Check("migration/tls-verified", "warning")
SD_INCOMPLETE = Check("sd/incomplete", "warning")
SD_LABEL_NAME = Check("sd/label-name", "warning")
SD_NOT_CARRIED = Check("sd/not-carried", "warning")
