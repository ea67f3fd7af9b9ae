"""A local server: who may ask, how much they may send, and the files of its pages."""

import ipaddress
import logging
import socket
from collections.abc import Sequence
from importlib.resources import files
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from evenmix.errors import EvenmixError

logger = logging.getLogger(__name__)

MAX_BYTES = 32 * 10**6  # of a request
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src 'self' data: blob:; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",  # or any site could show the user's pictures
    "Cache-Control": "no-store",
}


def make_app(page: str, routes: Sequence[Route], host: str) -> Starlette:
    """`page` names the files in pages/. `host` is the address that it will listen on."""

    def file(path: str, name: str, media_type: str) -> Route:
        content = files("evenmix.web").joinpath("pages", name).read_bytes()
        return Route(path, lambda _: Response(content, media_type=media_type))

    own = [
        file("/", f"{page}.html", "text/html"),
        *(file(f"/{name}.js", f"{name}.js", "text/javascript") for name in (page, "common")),
        file("/style.css", "style.css", "text/css"),
    ]
    handlers = dict.fromkeys([EvenmixError, HTTPException], _refusal)
    return Starlette(
        routes=[*own, *routes], middleware=[Middleware(_Guard, host)], exception_handlers=handlers
    )


def listen(host: str, port: int) -> socket.socket:
    """Before any slow work, so that a port in use is told at once."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        raise EvenmixError(
            f"Cannot listen on {host}, port {port} ({error}). Choose another --port."
        ) from error


def run_server(app: Starlette, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    if not ipaddress.ip_address(host).is_loopback:
        logger.warning("Anyone on your network can use this page and see its pictures. It has no password.")
    # Otherwise an answer waits 40 ms for the receipt of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    host = socket.gethostname() if ipaddress.ip_address(host).is_unspecified else host
    logger.info(
        f"Open http://{f'[{host}]' if ':' in host else host}:{port}/ in a browser. Ctrl-C stops the server."
    )
    uvicorn.Server(uvicorn.Config(app, log_level="error", timeout_graceful_shutdown=2)).run([listener])


def _refusal(request: Request, error: Exception) -> Response:
    return JSONResponse({"error": getattr(error, "detail", str(error))}, getattr(error, "status_code", 400))


class _Guard:
    """Another site can make a browser send requests here, and can point a name of its own at this address."""

    def __init__(self, app: ASGIApp, host: str) -> None:
        self.app = app
        self.is_open = host not in ("localhost", "::1") and not host.startswith("127.")
        own = socket.gethostname().lower()
        self.names = {"localhost", host.lower(), *([own, f"{own}.local"] * self.is_open)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, received = Headers(scope=scope), 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            if (received := received + len(message.get("body", b""))) > MAX_BYTES:
                # A client reads no answer until it has sent all.
                while message.get("more_body") and received < 8 * MAX_BYTES:
                    received += len((message := await receive()).get("body", b""))
                raise HTTPException(
                    413, f"The upload is over {MAX_BYTES // 10**6} MB. Send a smaller picture."
                )
            return message

        async def with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        host = headers.get("host", "")
        if not self._is_ours(host) or headers.get("origin", f"http://{host}") != f"http://{host}":
            refusal = JSONResponse(
                {"error": "This server answers only its own page, under its own address."}, 403
            )
            return await refusal(scope, receive, with_headers)
        return await self.app(scope, limited, with_headers)

    def _is_ours(self, host: str) -> bool:
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return name in self.names or ipaddress.ip_address(name).is_loopback or self.is_open
        except ValueError:
            return False
