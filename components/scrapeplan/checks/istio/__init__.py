"""The `istio/*` checks: scrapes of pods that have Istio's sidecar."""
