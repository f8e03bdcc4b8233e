"""An ASGI middleware that lets only the page itself use the server, and only as the page does."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
# Gradio has many more routes, which proxy URLs, edit the program or report its use.
_PAGE_ROUTES = re.compile(
    r"/(|config|theme\.css|favicon\.ico|manifest\.json|(assets|static|svelte)/.*)"
    r"|/gradio_api/(app_id|info|cancel|reset|upload|upload_progress|queue/(join|data)"
    r"|run/predict|heartbeat/\w+|file=.+)"
)
_FILE_ROUTE = "/gradio_api/file="
_MAX_JSON_BYTES = 2**22
_CONTENT_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"


def _iterate_file_paths(value: Any) -> Iterator[Any]:
    """Yield the path of each file that the JSON `value` refers to."""
    if isinstance(value, dict):
        if "path" in value:
            yield value["path"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _iterate_file_paths(item)


@dataclass(frozen=True)
class RequestGuard:
    app: ASGIApp
    cache_directory: Path  # The only directory whose files a request may name.
    is_embedded: bool  # Whether a notebook shows the page in a frame.
    is_proxied: bool  # Whether the browser reaches the server under another name, as in Colab.

    def _is_cached_file(self, path: object) -> bool:
        if not isinstance(path, str) or "\0" in path or not os.path.isabs(path):  # noqa: PTH117
            return False
        return Path(path).resolve().is_relative_to(self.cache_directory)

    def _find_violation(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        # Another name for this address is a site that has rebound its DNS record.
        if not self.is_proxied and host.partition(":")[0] not in _LOOPBACK_HOSTS:
            return "the host is not this machine"
        path = scope["path"]
        origin = urlsplit(headers["origin"]).netloc if "origin" in headers else host
        origins = [host, headers.get("x-forwarded-host")] if self.is_proxied else [host]
        site = headers.get("sec-fetch-site", "none")
        is_foreign = site not in ("same-origin", "none") or (
            site == "none" and origin not in origins
        )
        is_page_load = path == "/" and scope["method"] == "GET" and "origin" not in headers
        if is_foreign and not is_page_load:
            return "the request comes from another origin"
        if not _PAGE_ROUTES.fullmatch(path):
            return "the page does not use this route"
        if path.startswith(_FILE_ROUTE) and not self._is_cached_file(
            path.removeprefix(_FILE_ROUTE)
        ):
            return "the file is not one of the page's"
        return None

    def _find_body_violation(self, body: bytes) -> str | None:
        """Gradio would download a URL that is given as a file's path."""
        try:
            paths = list(_iterate_file_paths(json.loads(body)))
        except (RecursionError, ValueError):
            return "the request is not JSON, or is too large"
        return (
            None if all(map(self._is_cached_file, paths)) else "the file is not one of the page's"
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        if scope["type"] != "http":
            return await send({"type": "websocket.close"})
        violation = self._find_violation(scope)
        messages: list[Message] = []
        if not violation and scope["method"] == "POST" and scope["path"] != "/gradio_api/upload":
            body = b""
            while len(body) <= _MAX_JSON_BYTES and (not messages or messages[-1].get("more_body")):
                messages.append(await receive())
                body += messages[-1].get("body", b"")
            violation = self._find_body_violation(body[:_MAX_JSON_BYTES])
        if violation:
            return await PlainTextResponse(f"refused: {violation}", 403)(scope, receive, send)

        async def replay_request() -> Message:
            return messages.pop(0) if messages else await receive()

        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                framing = "" if self.is_embedded else "; frame-ancestors 'none'"
                MutableHeaders(scope=message).append(
                    "content-security-policy", _CONTENT_POLICY + framing
                )
            await send(message)

        await self.app(scope, replay_request, send_with_policy)
