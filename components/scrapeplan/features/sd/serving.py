"""http_sd: every target group at one URL."""

from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from scrapeplan.features.sd import groups
from scrapeplan.features.sd.records import Discovery
from scrapeplan.inventory.resources import Json
from scrapeplan.sources.http_server import listening

_PATH = "/targets"


class TargetServer:
    """Answers Prometheus's http_sd requests with the target groups that were last published."""

    def __init__(self) -> None:
        self.url = ""
        self._body: bytes | None = None

    @property
    def source(self) -> Json:
        """The `http_sd_configs` with which a scrape job reads this server."""
        return {"http_sd_configs": [{"url": self.url, "refresh_interval": "10s"}]}

    def publish(self, discovery: Discovery) -> None:
        """Serves these target groups from now on."""
        self._body = groups.as_json(discovery.all_groups).encode()

    async def answer(self, _: web.Request) -> web.Response:
        if self._body is None:
            # Prometheus keeps its targets after an error, but would drop them for an empty list.
            return web.Response(status=503, text="The targets are not known yet.\n")
        return web.Response(body=self._body, content_type="application/json")


@contextmanager
def serving(address: str) -> Iterator[TargetServer]:
    """Runs an http_sd server at the address, for the length of the `with` block."""
    server = TargetServer()
    with listening(address, {_PATH: server.answer}) as url:
        server.url = url + _PATH
        yield server
