"""Who may ask what. Every request passes here before any of its body is read.

What is not named as public needs a token. Reading takes a viewer, changing a queue an admin, and
any other change, or reading a job's folder, a user. The Host check stops a page whose own name has
been pointed at this machine, and the Origin check stops any other page.
"""

from __future__ import annotations

import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from rvce.core import limits
from rvce.web.replies import refusal
from rvce.web.tokens import Keyring, Role

_PUBLIC = ("/", "/health", "/openapi.json")
_ASSETS = "/ui/assets/"
_FILES = "/ui/files"  # a job's inputs may hold secrets, which a viewer is not shown
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self' data:; connect-src 'self'; frame-src 'self'; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOW_TO_SIGN = "send `Authorization: Bearer TOKEN`, with a current token from `rvce token create`"
# A replay is a page with scripts of its own. In a sandbox it has no origin, and so no token.
_REPLAY_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'unsafe-inline'; "
    "style-src 'unsafe-inline'; img-src data:; frame-ancestors 'self'"
)


class Guard:
    """Middleware that admits a request, and leaves `token` and `secret` in `request.state`."""

    def __init__(self, app: ASGIApp, keyring: Keyring, names: Iterable[str]) -> None:
        self._app, self._keyring = app, keyring
        self._names = {"localhost", *(name.lower() for name in names)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_HEADERS)
                if scope["path"] == f"{_ASSETS}frame.html" or scope["path"].endswith("/trace"):
                    headers["Content-Security-Policy"] = _REPLAY_POLICY
            await send(message)

        try:
            self._admit(scope)
        except HTTPException as refused:
            return await refusal(refused)(scope, receive, send_guarded)
        return await self._app(scope, _bounded(receive), send_guarded)

    def _admit(self, scope: Scope) -> None:
        headers, path = Headers(scope=scope), scope["path"]
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        if not self._is_ours(host):
            raise HTTPException(403, "that is not this server's name; see `rvce ui --allow-host`")
        if origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            raise HTTPException(403, "other web pages may not use this API")
        reads = scope["method"] in ("GET", "HEAD")
        if reads and (path in _PUBLIC or path.startswith(_ASSETS)):
            return
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        token = self._keyring.find(secret.strip()) if scheme.lower() == "bearer" else None
        if token is None:
            revoked = self._keyring.find_revoked(secret.strip())
            why = f"the token {revoked.name} has been revoked" if revoked else _HOW_TO_SIGN
            raise HTTPException(401, why, {"WWW-Authenticate": "Bearer"})
        needed = Role.ADMIN if path.startswith("/queues") else Role.USER
        is_for_all = (reads and not path.startswith(_FILES)) or path == "/ui/session"
        if not (is_for_all or token.role.covers(needed)):
            raise HTTPException(403, f"this needs the role {needed}; {token.name} is {token.role}")
        scope["state"] = {"token": token, "secret": secret.strip()}

    def _is_ours(self, host: str) -> bool:
        """Any port, for tunnels. An address cannot be pointed elsewhere as a name can."""
        try:
            name = urlsplit(f"//{host}").hostname or ""
            return "@" not in host and (name in self._names or self._has_address(name))
        except ValueError:
            return False

    def _has_address(self, name: str) -> bool:
        return ipaddress.ip_address(name).is_loopback or bool({"0.0.0.0", "::"} & self._names)


def _bounded(receive: Receive) -> Receive:
    left = limits.FRAME_BYTES

    async def bounded() -> Message:
        nonlocal left
        message = await receive()
        left -= len(message.get("body", b""))
        if left < 0:
            raise HTTPException(413, f"a request is at most {limits.FRAME_BYTES >> 20} MiB")
        return message

    return bounded
