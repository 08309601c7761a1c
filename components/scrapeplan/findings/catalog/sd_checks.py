"""What `sd` cannot hand to Prometheus."""

from scrapeplan.findings.records import Check

INCOMPLETE = Check("sd/incomplete", "warning")
LABEL_NAME = Check("sd/label-name", "warning")
NOT_CARRIED = Check("sd/not-carried", "warning")
