"""How to probe: the setting `prober`, and the field `probe` of a spec."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from scrapeplan.intents import addresses
from scrapeplan.intents.endpoints import Relabeling
from scrapeplan.intents.values import (
    Duration,
    Port,
    Rendered,
    UrlPath,
    Word,
    any_case,
    matching_pattern,
)
from scrapeplan.parsing.validation import Model, Text, refuse

_Scheme = Literal["http", "https"]
_Module = Annotated[
    Text, matching_pattern(r"[^\s{}]+", "a module", "Name one of the prober's, as http_2xx.")
]
_Target = Annotated[
    Text,
    matching_pattern(
        r"[^\s{}]+", "a URL or a host", "Write it as https://shop.example.com/health."
    ),
]
_Path = Annotated[Text, matching_pattern(r"/[^\s{}]*", "a path", "Write it as in /healthz.")]


def _valid_host_and_port(text: str) -> str:
    if "/" in text or "@" in text:
        # The text is not shown, since it may hold a password.
        fix = "Write it as in blackbox:9115. The scheme and the path have fields of their own."
        raise refuse("is not a host or a host:port", fix)
    addresses.parse_address(text)
    return text.strip()


class Prober(Model):
    """The blackbox exporter that generated Probes go through."""

    url: Annotated[Word, AfterValidator(_valid_host_and_port)]
    module: _Module = "http_2xx"
    scheme: Annotated[_Scheme, any_case(_Scheme)] | None = None
    path: UrlPath | None = None


class Probing(Model):
    """What the stack's prober is asked about. By default, each port of each Service."""

    targets: Annotated[tuple[_Target, ...], Field(min_length=1)] | None = Field(
        None, description="URLs or hosts to probe, in place of the services and addresses."
    )
    module: _Module | None = Field(None, description="The prober's module; by default the stack's.")
    port: Port | None = Field(None, description="The Service's own port, by number or name.")
    scheme: Annotated[_Scheme, any_case(_Scheme)] | None = None
    path: _Path | None = None
    job: Rendered | None = Field(None, min_length=1, description="The job label of the probes.")
    interval: Duration | None = None
    scrape_timeout: Duration | None = None
    relabelings: tuple[Relabeling, ...] | None = None
    metric_relabelings: tuple[Relabeling, ...] | None = None

    def require_subjects(
        self,
        choices: Mapping[str, Sequence[object]],
        listed: Sequence[addresses.SpecAddress],
        is_scraped: bool,
    ) -> None:
        """Raises a validator's error if the spec has nothing to probe, or has a needless field."""
        if not (self.targets or listed or choices["services"]):
            fix = "Add services or addresses to the spec, or URLs under probe.targets."
            raise refuse("has nothing to probe", fix, "probe")
        if not is_scraped:
            for field, named in (*choices.items(), ("addresses", listed)):
                if named and (self.targets or field not in ("services", "addresses")):
                    fix = "Add endpoints, or remove it."
                    raise refuse("neither scraped nor probed", fix, field)
        for field in ("port", "scheme", "path"):
            if self.targets and getattr(self, field) is not None:
                raise refuse("does not apply to targets", "Write it in each.", "probe", field)
        if isinstance(self.port, str) and any(address.port is None for address in listed):
            fix = "Give a port number here, or with each address."
            raise refuse("must be a number, since an address has no port", fix, "probe", "port")


def _expand_boolean_shorthand(value: Any) -> Any:
    """Returns `true` as a probe with every default, and `false` as none."""
    is_scalar = isinstance(value, bool | str)
    return {"true": {}, "false": None}.get(str(value).lower(), value) if is_scalar else value


ProbeField = Annotated[
    Probing | None,
    BeforeValidator(_expand_boolean_shorthand, json_schema_input_type=Probing | bool | None),
]
