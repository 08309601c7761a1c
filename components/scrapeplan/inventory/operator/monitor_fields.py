"""The fields that the operator's CRDs have at each level of a monitor, as of operator 0.93."""

from collections.abc import Mapping

# The keys that lead to a level. Lists are passed through.
Level = tuple[str, ...]
Levels = Mapping[Level, frozenset[str]]


def _words(*texts: str) -> frozenset[str]:
    return frozenset(" ".join(texts).split())


_TOP = _words("apiVersion kind metadata spec status")
_SPEC = """
    convertClassicHistogramsToNHCB fallbackScrapeProtocol keepDroppedTargets labelLimit
    labelNameLengthLimit labelValueLengthLimit nativeHistogramBucketLimit
    nativeHistogramMinBucketFactor sampleLimit scrapeClass scrapeClassicHistograms
    scrapeNativeHistograms scrapeProtocols targetLimit
"""
_SELECTING = """
    attachMetadata bodySizeLimit jobLabel namespaceSelector podTargetLabels selector
    selectorMechanism
"""
_CLIENT = "authorization basicAuth metricRelabelings oauth2 params scrapeTimeout tlsConfig"
_SCRAPE = """
    honorLabels honorTimestamps noProxy proxyConnectHeader proxyFromEnvironment proxyUrl
    relabelings scheme trackTimestampsStaleness
"""
_ENDPOINT = "bearerTokenSecret enableHttp2 followRedirects interval"
_TLS = "ca cert insecureSkipVerify keySecret maxVersion minVersion serverName"
_RELABELING = _words("action modulus regex replacement separator sourceLabels targetLabel")
_STATIC = ("spec", "targets", "staticConfig")
_INGRESS = ("spec", "targets", "ingress")


def _selecting_monitor_levels(field: str, spec: str, endpoint: str, tls: str) -> Levels:
    """Returns the fields of a ServiceMonitor or PodMonitor, whose endpoints are under `field`.

    The other arguments list the fields that only this kind has, at each level.
    """
    at = ("spec", field)
    return {
        (): _TOP,
        ("spec",): _words(_SPEC, _SELECTING, field, spec),
        at: _words(_CLIENT, _SCRAPE, _ENDPOINT, "filterRunning path port targetPort", endpoint),
        (*at, "tlsConfig"): _words(_TLS, tls),
        (*at, "relabelings"): _RELABELING,
        (*at, "metricRelabelings"): _RELABELING,
        ("spec", "selector"): _words("matchExpressions matchLabels"),
        ("spec", "namespaceSelector"): _words("any matchNames"),
    }


LEVELS: Mapping[str, Levels] = {
    "ServiceMonitor": _selecting_monitor_levels(
        "endpoints",
        "serviceDiscoveryRole targetLabels",
        "bearerTokenFile",
        "caFile certFile keyFile",
    ),
    "PodMonitor": _selecting_monitor_levels("podMetricsEndpoints", "", "portNumber", ""),
    # Without its many `...SDConfigs`.
    "ScrapeConfig": {
        (): _TOP,
        ("spec",): _words(
            _SPEC,
            _CLIENT,
            _SCRAPE,
            "bodySizeLimit enableCompression enableHTTP2 jobName metricsPath nameEscapingScheme",
            "nameValidationScheme scrapeInterval staticConfigs",
        ),
        ("spec", "staticConfigs"): _words("labels targets"),
        ("spec", "tlsConfig"): _words(_TLS),
        ("spec", "relabelings"): _RELABELING,
        ("spec", "metricRelabelings"): _RELABELING,
    },
    "Probe": {
        (): _TOP,
        ("spec",): _words(_SPEC, _CLIENT, _ENDPOINT, "jobName module prober targets"),
        ("spec", "prober"): _words(
            "noProxy path proxyConnectHeader proxyFromEnvironment proxyUrl scheme url"
        ),
        ("spec", "targets"): _words("ingress staticConfig"),
        _STATIC: _words("labels relabelingConfigs static"),
        (*_STATIC, "relabelingConfigs"): _RELABELING,
        _INGRESS: _words("namespaceSelector relabelingConfigs selector"),
        (*_INGRESS, "relabelingConfigs"): _RELABELING,
        (*_INGRESS, "selector"): _words("matchExpressions matchLabels"),
        (*_INGRESS, "namespaceSelector"): _words("any matchNames"),
        ("spec", "tlsConfig"): _words(_TLS),
        ("spec", "metricRelabelings"): _RELABELING,
    },
}
