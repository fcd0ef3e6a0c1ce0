"""What the dashboard answers at each path."""

import asyncio
import time
from collections.abc import Mapping
from importlib import resources

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic_core import to_json

from cascade_broker.config import MAX_CONFIG_BYTES, OPERATING_KEYS, Config
from cascade_core.errors import CascadeError, InputError
from cascade_fleet import changes
from cascade_fleet.dashboard import metrics, page
from cascade_fleet.dashboard.guard import HEADERS, Guard
from cascade_fleet.live import LiveFleet
from cascade_fleet.state import Target

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def application(live: LiveFleet, guard: Guard) -> web.Application:
    @web.middleware
    async def guarded(request: web.Request, handler: Handler) -> web.StreamResponse:
        reading = request.method in ("GET", "HEAD")
        if refusal := guard.check_read(request.headers) or (not reading and guard.check_change(request.headers)):
            return web.Response(status=refusal[0], text=refusal[1])
        try:
            return await handler(request)
        except CascadeError as error:
            return web.Response(status=400 if isinstance(error, InputError) else 502, text=str(error))

    async def secure(_: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(HEADERS)

    async def state(request: web.Request) -> web.Response:
        number = request.query.get("page", "0")
        if not (number.isdecimal() and len(number) < 9):
            raise InputError("page is not a number; count pages from 0")
        query = page.Query(_target(request.query), request.query.get("search", ""), int(number))
        data = page.describe(live, query, time.time()) | {"writable": guard.token is not None}
        return web.Response(body=to_json(data, inf_nan_mode="null"), content_type="application/json")

    async def operating_point(request: web.Request) -> web.Response:
        target, point = _target(request.query), Config.parse(await request.read())
        if point.model_fields_set - OPERATING_KEYS:
            raise InputError("only threshold and max_disagreement can be set here; use `cascade config set`")
        kept = await asyncio.to_thread(changes.set_operating_point, live, target, point)
        return web.Response(body=kept.config.encode(), content_type="application/json")

    async def scrape(_: web.Request) -> web.Response:
        body = await asyncio.to_thread(metrics.render, live)
        return web.Response(body=body, headers={"Content-Type": metrics.CONTENT_TYPE})

    async def health(_: web.Request) -> web.Response:
        connection = live.connection
        return web.Response(text="ok") if connection.connected else web.Response(status=503, text=connection.error)

    app = web.Application(middlewares=[guarded], client_max_size=MAX_CONFIG_BYTES)
    app.on_response_prepare.append(secure)
    app.router.add_get("/api/state", state)
    app.router.add_put("/api/operating-point", operating_point)
    app.router.add_get("/metrics", scrape)
    app.router.add_get("/healthz", health)
    for file in resources.files(__package__).joinpath("static").iterdir():
        path = "/" if file.name == "index.html" else f"/{file.name}"
        app.router.add_get(path, _constant(file.read_bytes(), _TYPES[file.name.rpartition(".")[2]]))
    return app


def _constant(body: bytes, kind: str) -> Handler:
    async def handle(_: web.Request) -> web.Response:
        return web.Response(body=body, content_type=kind, charset="utf-8")

    return handle


def _target(query: Mapping[str, str]) -> Target:
    # A misspelt parameter must not turn a change for one device into a change for the fleet.
    if set(query) - {"group", "device", "search", "page"} or {"group", "device"} <= set(query):
        raise InputError("give the parameter group or device, or neither for the whole fleet")
    return Target.of(query.get("group"), query.get("device"))
