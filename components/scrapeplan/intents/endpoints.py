"""How to scrape: an endpoint, whose fields besides `port` are the operator's own."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from scrapeplan.intents.values import (
    Count,
    Duration,
    Port,
    TargetLabel,
    Texts,
    UrlPath,
    Word,
    any_case,
    matching_pattern,
)
from scrapeplan.parsing.validation import Model, Text

_Scheme = Literal["http", "https"]
_TlsVersion = Literal["TLS10", "TLS11", "TLS12", "TLS13"]
_Action = Literal[
    "replace",
    "keep",
    "drop",
    "keepequal",
    "dropequal",
    "hashmod",
    "labelmap",
    "labeldrop",
    "labelkeep",
    "lowercase",
    "uppercase",
]
_ProxyUrl = Annotated[
    Text,
    matching_pattern(
        r"(http|https|socks5)://.+", "a proxy URL", "Start it with http, https or socks5."
    ),
]
_Size = Annotated[
    Text,
    matching_pattern(
        r"0|([0-9]*[.])?[0-9]+([KMGTPE]i?)?B", "a size", "Write it as 10MB or 512KiB."
    ),
]
_ProtocolName = Literal[
    "PrometheusProto",
    "OpenMetricsText0.0.1",
    "OpenMetricsText1.0.0",
    "PrometheusText0.0.4",
    "PrometheusText1.0.0",
]
_Protocol = Annotated[_ProtocolName, any_case(_ProtocolName)]
# Text, since the API server takes no fraction as a number here.
_Factor = Annotated[Text, matching_pattern(r"[0-9]+(\.[0-9]+)?", "a number", "Write it as in 1.1.")]


def _without_repeats(items: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the items without repeats, which the API server would refuse."""
    return tuple(dict.fromkeys(items))


class Relabeling(Model):
    source_labels: tuple[TargetLabel, ...] | None = None
    separator: Text | None = None
    regex: Text | None = None
    modulus: Count | None = None
    target_label: Text | None = None
    replacement: Text | None = None
    # Always written out: the API server fills it in, and a difference would look like drift.
    action: Annotated[_Action, any_case(_Action)] = "replace"


class KeyReference(Model):
    """A key of a Secret or ConfigMap in the subject's namespace."""

    name: Word
    key: Word
    optional: bool | None = None


class SecretOrConfigMap(Model):
    secret: KeyReference | None = None
    config_map: KeyReference | None = None


class SafeTlsConfig(Model):
    ca: SecretOrConfigMap | None = None
    cert: SecretOrConfigMap | None = None
    key_secret: KeyReference | None = None
    server_name: Text | None = None
    insecure_skip_verify: bool | None = None
    min_version: Annotated[_TlsVersion, any_case(_TlsVersion)] | None = None
    max_version: Annotated[_TlsVersion, any_case(_TlsVersion)] | None = None


class TlsConfig(SafeTlsConfig):
    ca_file: Word | None = None
    cert_file: Word | None = None
    key_file: Word | None = None


class Authorization(Model):
    type: Word | None = None
    credentials: KeyReference | None = None


class BasicAuth(Model):
    username: KeyReference | None = None
    password: KeyReference | None = None


class _Proxied(Model):
    proxy_url: _ProxyUrl | None = None
    no_proxy: Text | None = None
    proxy_from_environment: bool | None = None
    proxy_connect_header: dict[str, tuple[KeyReference, ...]] | None = None


class OAuth2(_Proxied):
    client_id: SecretOrConfigMap
    client_secret: KeyReference
    token_url: Annotated[Text, matching_pattern(r"https?://.+", "a URL", "Start it with https://.")]
    scopes: Texts | None = None
    endpoint_params: dict[str, Text] | None = None
    tls_config: SafeTlsConfig | None = None


class Tuning(Model):
    """The fields of an endpoint for which a stack can have defaults."""

    interval: Duration | None = None
    scrape_timeout: Duration | None = None
    honor_labels: bool | None = None
    relabelings: tuple[Relabeling, ...] | None = None
    metric_relabelings: tuple[Relabeling, ...] | None = None


class AttachMetadata(Model):
    node: bool


class MonitorFields(Model):
    """The operator's fields that hold for a whole monitor, such as its limits."""

    sample_limit: Count | None = None
    target_limit: Count | None = None
    label_limit: Count | None = None
    label_name_length_limit: Count | None = None
    label_value_length_limit: Count | None = None
    body_size_limit: _Size | None = None
    keep_dropped_targets: Count | None = None
    scrape_class: Word | None = None
    attach_metadata: AttachMetadata | None = None
    scrape_protocols: Annotated[tuple[_Protocol, ...], AfterValidator(_without_repeats)] | None = (
        None
    )
    fallback_scrape_protocol: _Protocol | None = None
    scrape_native_histograms: bool | None = None
    scrape_classic_histograms: bool | None = None
    convert_classic_histograms_to_nhcb: bool | None = Field(
        None, alias="convertClassicHistogramsToNHCB"
    )
    native_histogram_bucket_limit: Count | None = None
    native_histogram_min_bucket_factor: _Factor | None = None

    @classmethod
    def _instead_of(cls, key: str, known: list[str]) -> str:
        """Returns the fix for an unknown field name."""
        if key == "jobLabel":
            return 'Use "job" in a Monitor spec, which takes the name itself.'
        return super()._instead_of(key, known)


class Endpoint(Tuning, _Proxied):
    port: Port = Field(description="The pod's port number, declared or not, or a port's name.")
    path: UrlPath | None = None
    scheme: Annotated[_Scheme, any_case(_Scheme)] | None = None
    params: dict[str, Texts] | None = None
    honor_timestamps: bool | None = None
    track_timestamps_staleness: bool | None = None
    filter_running: bool | None = None
    follow_redirects: bool | None = None
    enable_http2: bool | None = None
    tls_config: TlsConfig | None = None
    authorization: Authorization | None = None
    basic_auth: BasicAuth | None = None
    bearer_token_file: Word | None = None
    bearer_token_secret: KeyReference | None = None
    oauth2: OAuth2 | None = None

    @classmethod
    def _instead_of(cls, key: str, known: list[str]) -> str:
        """Returns the fix for an unknown field name."""
        if key in ("targetPort", "portNumber"):
            return 'Use "port": a number there is the pod\'s port.'
        if key in (field.alias for field in MonitorFields.model_fields.values()):
            return "It holds for a whole monitor: put it beside `endpoints` in a Monitor spec."
        return super()._instead_of(key, known)
