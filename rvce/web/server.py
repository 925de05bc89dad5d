"""Putting the routes together, and serving them on a socket."""

from __future__ import annotations

import contextlib
import ipaddress
import logging
import socket
from collections.abc import Callable, Sequence
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.security import HTTPBearer

from rvce.core import VERSION
from rvce.core.errors import RvceError, UsageError
from rvce.core.model.remote import RemoteSettings
from rvce.web import dashboard, file_routes, job_routes, machine_routes, replies, schemas
from rvce.web.guard import Guard
from rvce.web.mirror import Mirror
from rvce.web.sandbox import DescriptionSandbox
from rvce.web.service import JobService
from rvce.web.tokens import Keyring

DEFAULT_PORT = 7823


class Server:
    """The web server. It listens as soon as it is made, so its address can be opened at once."""

    def __init__(
        self,
        folder: Path,
        file: str,
        remote: RemoteSettings,
        bind: str,
        port: int | None,
        names: Sequence[str],
        say: Callable[[str], None],
    ) -> None:
        self._socket = _listen(bind, port)
        self._host, self._port = self._socket.getsockname()[:2]
        self._names = [bind, self._host, *names] + [socket.gethostname()] * (not self.is_private)
        self._service = JobService(
            DescriptionSandbox(folder, file, remote), Mirror(folder, remote, say), say
        )
        self.keyring = Keyring(folder)

    @property
    def is_private(self) -> bool:
        return ipaddress.ip_address(self._host).is_loopback

    def address(self, secret: str) -> str:
        """The dashboard's address. The secret is in the fragment, which a browser never sends."""
        host = (
            "127.0.0.1" if self._host == "0.0.0.0" else "::1" if self._host == "::" else self._host
        )
        return f"http://{f'[{host}]' if ':' in host else host}:{self._port}/#token={secret}"

    def serve_forever(self) -> None:
        guarded = Guard(_application(self._service, self.keyring), self.keyring, self._names)
        config = uvicorn.Config(
            guarded,
            lifespan="off",
            ws="none",
            log_level="error",
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
        self._service.mirror.start()
        self._service.start_collecting()
        _Uvicorn(config, self._service.mirror).run([self._socket])
        self._service.forwarder.close_where(lambda _: True)


class _Uvicorn(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, mirror: Mirror) -> None:
        super().__init__(config)
        self._mirror = mirror

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._mirror.close()  # which ends the streams that uvicorn would wait for
        await super().shutdown(sockets)


def _application(service: JobService, keyring: Keyring) -> FastAPI:
    app = FastAPI(
        title="rvce",
        version=VERSION,
        summary="Jobs, queues and hosts at the far end of a slow link.",
        docs_url=None,  # these two pages load scripts from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service, app.state.keyring = service, keyring
    replies.explain_errors(app)
    # The guard checks the token; this only tells the OpenAPI document so.
    bearer = [Depends(HTTPBearer(auto_error=False))]
    failure = {"model": schemas.Failure, "description": "A failure."}
    for router in (job_routes.router, machine_routes.router):
        app.include_router(router, dependencies=bearer, responses={"default": failure})
    app.include_router(machine_routes.public)
    app.include_router(dashboard.router)
    app.include_router(file_routes.router)
    return app


def _listen(bind: str, port: int | None) -> socket.socket:
    if not (bind.isascii() and bind.isprintable()):
        raise UsageError(f"--bind {bind!a} is not an address or a host name")
    family = socket.AF_INET6 if ":" in bind else socket.AF_INET
    if port is None:
        with contextlib.suppress(OSError):
            return socket.create_server((bind, DEFAULT_PORT), family=family)
    try:
        return socket.create_server((bind, port or 0), family=family)
    except OSError as error:
        cause = (error.strerror or "").partition(" (while")[0]
        raise UsageError(
            f"cannot listen on {bind}, port {port or 0}: {cause}. Give another --port or --bind."
        ) from None


def _is_a_fault(record: logging.LogRecord) -> bool:
    """A stream that the link broke off, or that a shutdown cancelled, is not one."""
    error = record.exc_info[1] if record.exc_info else None
    if error is None:
        return True
    return isinstance(error, Exception) and not isinstance(error.__cause__ or error, RvceError)
