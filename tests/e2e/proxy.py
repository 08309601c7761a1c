"""A loopback proxy in front of the sandbox's API server, which makes chosen requests go wrong.

It has no credentials of its own, and passes on the token that it is given.
"""

import asyncio
import ssl
import threading
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import aiohttp
from aiohttp import web

# Small enough that the server really splits scrapeplan's lists into pages.
PAGE_SIZE = "4"
PASSED_ON = ("Accept", "Authorization", "Content-Type", "Retry-After", "User-Agent")


@dataclass
class Request:
    # "reader" for scrapeplan's own client, or "provider".
    sender: str
    method: str
    path: str
    query: dict
    # What the real server answered, if it was asked.
    status: int | None = None

    @property
    def is_write(self):
        return self.method in ("PATCH", "DELETE") and "dryRun" not in self.query

    @property
    def name(self):
        return self.path.rpartition("/")[2]


@dataclass
class Fault:
    when: Callable[[Request], object]
    # Runs once, at the first hit, while every request waits.
    action: Callable[[Request], object] | None = None
    # What each hit is answered, in place of the server's answer.
    status: int | None = None
    # How many matching requests go through before the first hit.
    skip: int = 0
    # The server gets the request first, so it is only the answer that is late or lost.
    is_late: bool = False
    hits: list[Request] = field(default_factory=list)


class Proxy:
    def __init__(self, box):
        self.seen = []
        self._box, self._fault, self._errors = box, None, []

    @contextmanager
    def injecting(self, fault):
        """Fails unless the fault has struck by the end of the block."""
        self.seen, self._fault, self._errors = [], fault, []
        try:
            yield
        finally:
            self._fault = None
        if self._errors:
            raise self._errors[0]
        assert fault.hits, "no request met the fault"

    async def open(self):
        folder = self._box.folder
        serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        serving.load_cert_chain(folder / "server.crt", folder / "server.key")
        trusting = ssl.create_default_context(cafile=folder / "authority.crt")
        self._gate = asyncio.Lock()
        self._client = aiohttp.ClientSession(
            # A kept connection would be dead after a restart of the server.
            connector=aiohttp.TCPConnector(ssl=trusting, limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept-Encoding"],
        )
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=serving).start()
        self.url = f"https://127.0.0.1:{self._runner.addresses[0][1]}"

    async def close(self):
        await self._runner.cleanup()
        # Watches outlast their clients, since only a write would notice that those have gone.
        watches = asyncio.all_tasks() - {asyncio.current_task()}
        for each in watches:
            each.cancel()
        await asyncio.gather(*watches, return_exceptions=True)
        await self._client.close()

    async def _handle(self, incoming):
        is_provider = "pulumi" in incoming.headers.get("User-Agent", "").lower()
        sender = "provider" if is_provider else "reader"
        request = Request(sender, incoming.method, incoming.path, dict(incoming.query))
        if not is_provider and "limit" in request.query:
            request.query["limit"] = PAGE_SIZE
        self.seen.append(request)
        with suppress(aiohttp.ClientError, OSError):
            return await self._relay(incoming, request)
        # One side has gone, so the other loses its connection.
        if incoming.transport:
            incoming.transport.abort()
        return web.Response()

    async def _relay(self, incoming, request):
        body = await incoming.read()
        if status := await self._strike(request, is_late=False):
            return _refusal(status)
        async with self._client.request(
            request.method,
            self._box.server + request.path,
            params=request.query,
            headers=_passed_on(incoming.headers),
            data=body or None,
            allow_redirects=False,
        ) as answer:
            request.status = answer.status
            if status := await self._strike(request, is_late=True):
                return _refusal(status)
            outgoing = web.StreamResponse(status=answer.status, headers=_passed_on(answer.headers))
            await outgoing.prepare(incoming)
            async for chunk in answer.content.iter_any():
                await outgoing.write(chunk)
            return outgoing

    async def _strike(self, request, is_late):
        async with self._gate:
            fault = self._fault
            if fault is None or fault.is_late != is_late or not fault.when(request):
                return None
            if fault.skip:
                fault.skip -= 1
                return None
            fault.hits.append(request)
            if fault.action and len(fault.hits) == 1:
                try:
                    await asyncio.to_thread(fault.action, request)
                except Exception as error:  # The test's own thread raises it.
                    self._errors.append(error)
            return fault.status


@contextmanager
def in_front_of(box):
    proxy, loop = Proxy(box), asyncio.new_event_loop()
    loop.run_until_complete(proxy.open())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield proxy
    finally:
        asyncio.run_coroutine_threadsafe(proxy.close(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def _passed_on(headers):
    return {name: headers[name] for name in PASSED_ON if name in headers}


def _refusal(status):
    body = {"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": status}
    # Clients try again only if this header is there. With 0, no test has to wait for them.
    headers = {"Retry-After": "0"} if status == 429 else {}
    return web.json_response(body | {"message": "injected fault"}, status=status, headers=headers)
