"""http_sd: every target group at one URL."""

import asyncio
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from aiohttp import web

from scrapeplan.errors import InputError
from scrapeplan.features.sd import groups
from scrapeplan.features.sd.records import Discovery
from scrapeplan.inventory.resources import Json

_PATH = "/targets"
_ADDRESS = re.compile(r"(?:(?P<host>[-\w.]+|\[[0-9a-fA-F:.]+\])?:)?(?P<port>[0-9]{1,5})", re.ASCII)


class Server:
    def __init__(self, url: str) -> None:
        self.url = url
        self._body: bytes | None = None

    @property
    def source(self) -> Json:
        """The `http_sd_configs` with which a scrape job reads this server."""
        return {"http_sd_configs": [{"url": self.url, "refresh_interval": "10s"}]}

    def publish(self, discovery: Discovery) -> None:
        self._body = groups.as_json(discovery.all_groups).encode()

    async def answer(self, _: web.Request) -> web.Response:
        if self._body is None:
            # Prometheus keeps its targets after an error, but would drop them for an empty list.
            return web.Response(status=503, text="The targets are not known yet.\n")
        return web.Response(body=self._body, content_type="application/json")


@contextmanager
def serving(address: str) -> Iterator[Server]:
    """Answers from a thread of its own, so that a slow or lost cluster delays no request."""
    host, port = host_and_port(address)
    with _bound(host, port) as listener:
        server = Server(f"http://{host}:{listener.getsockname()[1]}{_PATH}")
        application = web.Application()
        application.router.add_get(_PATH, server.answer)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.SockSite(runner, listener).start())
        thread = threading.Thread(target=loop.run_forever, name="scrapeplan-http", daemon=True)
        thread.start()
        try:
            yield server
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(runner.cleanup())
            loop.close()


def host_and_port(address: str) -> tuple[str, int]:
    match = _ADDRESS.fullmatch(address)
    if not match or int(match["port"]) > 65535:
        raise InputError(f'--listen: "{address}" is not an address. Give PORT or HOST:PORT.')
    return match["host"] or "127.0.0.1", int(match["port"])


def _bound(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"--listen: cannot listen on {host}:{port} ({reason}). Choose another address."
        ) from error
