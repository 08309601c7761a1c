"""A small HTTP server for the commands that keep running."""

import asyncio
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from aiohttp import web
from aiohttp.typedefs import Handler

from scrapeplan.errors import InputError

_ADDRESS = re.compile(r"(?:(?P<host>[-\w.]+|\[[0-9a-fA-F:.]+\])?:)?(?P<port>[0-9]{1,5})", re.ASCII)


@contextmanager
def listening(address: str, routes: Mapping[str, Handler]) -> Iterator[str]:
    """Serves GET routes and yields the URL. A thread of its own keeps requests from waiting."""
    host, port = host_and_port(address)
    with _bound(host, port) as listener:
        application = web.Application()
        for path, handler in routes.items():
            application.router.add_get(path, handler)
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=1)
        loop = asyncio.new_event_loop()
        loop.run_until_complete(runner.setup())
        loop.run_until_complete(web.SockSite(runner, listener).start())
        thread = threading.Thread(target=loop.run_forever, name="scrapeplan-http", daemon=True)
        thread.start()
        try:
            yield f"http://{host}:{listener.getsockname()[1]}"
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(runner.cleanup())
            loop.close()


def host_and_port(address: str) -> tuple[str, int]:
    """Parses `--listen`, which is PORT or HOST:PORT. The default host is 127.0.0.1."""
    match = _ADDRESS.fullmatch(address)
    if not match or int(match["port"]) > 65535:
        raise InputError(f'--listen: "{address}" is not an address. Give PORT or HOST:PORT.')
    return match["host"] or "127.0.0.1", int(match["port"])


def _bound(host: str, port: int) -> socket.socket:
    """Returns a listening socket. Raises InputError if the address cannot be used."""
    family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]"), port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(
            f"--listen: cannot listen on {host}:{port} ({reason}). Choose another address."
        ) from error
