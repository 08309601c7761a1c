"""The rules of the setting `policies`. Each is an error instead where it is mandatory."""

from scrapeplan.findings.records import Check

FILE_CREDENTIALS = Check("policy/file-credentials", "warning")
HEADLESS_SERVICE = Check("policy/headless-service", "warning")
MIN_INTERVAL = Check("policy/min-interval", "warning")
REQUIRED_LABELS = Check("policy/required-labels", "warning")
SAME_NAMESPACE = Check("policy/same-namespace", "warning")
SAMPLE_LIMIT = Check("policy/sample-limit", "warning")
VERIFIED_TLS = Check("policy/verified-tls", "warning")
