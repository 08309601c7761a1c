"""The formats that Kubernetes allows for names and labels, as in `k8s.io/apimachinery`."""

import re
from functools import lru_cache

DNS_LABEL = r"[a-z0-9](?:[-a-z0-9]{0,61}[a-z0-9])?"
_DOTTED = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?(?:\.[a-z0-9](?:[-a-z0-9]*[a-z0-9])?)*"
DNS_SUBDOMAIN = rf"(?=.{{1,253}}$){_DOTTED}"
# The name of a container's port.
PORT_NAME = r"(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(?:-[a-z0-9]+)*"

# Stands for a variable whose value rendering lacks. It is valid in a name, a host and a label.
UNKNOWN = "scrapeplan-unknown"

_LABEL_PART = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
LABEL_KEY = re.compile(rf"(?:(?=[^/]{{1,253}}/){_DOTTED}/)?{_LABEL_PART}")
LABEL_VALUE = re.compile(rf"(?:{_LABEL_PART})?")


# A workload, its ReplicaSets, its pods and its Service all have the same labels.
@lru_cache(maxsize=1024)
def is_label(key: str, value: str) -> bool:
    return bool(LABEL_KEY.fullmatch(key) and LABEL_VALUE.fullmatch(value))
