"""The routes. All are read-only, and answer from the last report.

Handlers are coroutines, because each hand-over to a worker thread would wait for the GIL while the loop plans.
msgspec encodes the bodies, so it also supplies their OpenAPI schemas.
"""

from collections.abc import Awaitable, Callable
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import msgspec
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from api.http import explain, schema, views
from api.http.callers import HEADERS, Caller, classify
from api.http.health import why_not_ready
from api.http.latest_report import LatestReport
from autoscaler import clock
from autoscaler.reporting.report import Report

MOST_WORKLOADS, MOST_NAMED = 200, 8
_REF = "#/components/schemas/{name}"
_BODIES = (
    schema.Status,
    schema.Loops,
    schema.Overview,
    schema.PodExplanation,
    schema.NodeExplanation,
    schema.SearchResults,
    schema.Refusal,
)
# Paths that skip the Host check: a health probe may come through a sidecar, under any name.
_PROBES = ("/health-check", "/readyz")
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page/style.css": ("style.css", "text/css"),
    "/page/icon.svg": ("icon.svg", "image/svg+xml"),
    **{
        f"/page/{name}.js": (f"{name}.js", "text/javascript")
        for name in ("main", "dom", "charts", "sections", "quota", "reasons", "results", "costs")
    },
}


class _SecurityMiddleware:
    """Middleware that refuses DNS rebinding, and adds the security headers to every response."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_rules(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(HEADERS)
            await send(message)

        app = self._app
        if scope["path"] not in _PROBES and _caller(Request(scope)) is Caller.FOREIGN:
            rule = "on the loopback address, the Host must be localhost, an IP address or a name that ends in .svc"
            app = _json(schema.Refusal(rule), 403)
        await app(scope, receive, send_with_rules)


def create_app(latest: LatestReport) -> FastAPI:
    app = FastAPI(title="Nodetide", version=version("nodetide"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.add_middleware(_SecurityMiddleware)
    _add_public(app, latest)
    _add_explanations(app, latest)
    for path, (name, media_type) in _PAGE.items():
        app.get(path, include_in_schema=False)(_file(name, media_type))
    describe_routes = app.openapi

    def openapi() -> dict[str, Any]:
        document = describe_routes()
        _, components = msgspec.json.schema_components(_BODIES, ref_template=_REF)
        document.setdefault("components", {}).setdefault("schemas", {}).update(components)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
    return app


def _add_public(app: FastAPI, latest: LatestReport) -> None:
    @app.get("/status", responses=_answers(schema.Status))
    async def status() -> Response:
        """The loop, the limiter, the node groups and the caches."""
        return _json(latest.status())

    @app.get("/loops", responses=_answers(schema.Loops))
    async def loops() -> Response:
        """The recent loops: time by phase, requests and decisions."""
        return _json(views.loops(latest.report, latest.settings.dry_run))

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics() -> Response:
        """Prometheus metrics."""
        return Response(generate_latest(latest.metrics), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/health-check", response_class=PlainTextResponse, responses={500: _text("The loop is stuck.")})
    async def health_check() -> Response:
        """Liveness. An API server that is away does not fail it."""
        fault = latest.why_not_healthy()
        return PlainTextResponse(fault or "OK", 500 if fault else 200)

    @app.get("/readyz", response_class=PlainTextResponse, responses={503: _text("A cache is not current.")})
    async def readyz() -> Response:
        """Readiness: every cache is filled and current."""
        fault = why_not_ready(latest.report)
        return PlainTextResponse(fault or "OK", 503 if fault else 200)


def _add_explanations(app: FastAPI, latest: LatestReport) -> None:
    dry_run = latest.settings.dry_run
    no_plan = {409: "This replica has no plan: it is a standby, or still starting."}
    one_object = {404: "There is no such object.", **no_plan}

    def planned(request: Request) -> tuple[Report, schema.Outage | None]:
        if _caller(request) is not Caller.LOCAL and not latest.settings.expose_workloads:
            raise HTTPException(403, "this names workloads: use kubectl port-forward, or set --expose-workloads")
        report, outage = latest.shown()
        if outage and outage.planned_at:
            return report, outage
        if not report.leading and report.leader:
            raise HTTPException(409, f"this replica is a standby; ask the leader, {report.leader}")
        if not (report.leading and report.loops):
            raise HTTPException(409, f"no plan yet: {why_not_ready(report) or 'waiting for the Lease'}")
        return report, None

    @app.get("/explain", responses=_answers(schema.Overview, no_plan))
    async def overview(request: Request) -> Response:
        """Pending workloads, the groups' nodes and recent decisions, with their reasons, and cost by namespace."""
        report, _ = planned(request)
        view = explain.overview(report, dry_run, MOST_WORKLOADS, MOST_NAMED)
        view.namespaces = explain.namespace_costs(report)
        return _json(view)

    @app.get("/explain/search", responses=_answers(schema.SearchResults, no_plan))
    async def find(request: Request, q: str = "") -> Response:
        """The pods and nodes whose names hold every word of `q`, with their reasons."""
        report, _ = planned(request)
        return _json(explain.search(report, q, dry_run, clock.now()))

    @app.get("/explain/pods/{namespace}/{name}", responses=_answers(schema.PodExplanation, one_object))
    async def explain_pod(request: Request, namespace: str, name: str) -> Response:
        """Which group grows for a pod, or what rules each group out."""
        report, outage = planned(request)
        if view := explain.explain_pod(report, namespace, name, dry_run, clock.now()):
            view.outage = outage
            return _json(view)
        raise HTTPException(404, f"no pending or running pod {namespace}/{name}")

    @app.get("/explain/nodes/{name}", responses=_answers(schema.NodeExplanation, one_object))
    async def explain_node(request: Request, name: str) -> Response:
        """When a node goes, or what keeps it."""
        report, outage = planned(request)
        if view := explain.explain_node(report, name, dry_run, clock.now()):
            view.outage = outage
            return _json(view)
        raise HTTPException(404, f"no node {name}")


def _caller(request: Request) -> Caller:
    return classify(request.scope["server"][0], request.headers.get("host", ""))


def _json(view: msgspec.Struct, status: int = 200) -> Response:
    return Response(msgspec.json.encode(view), status, media_type="application/json")


def _file(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    async def serve() -> Response:
        return Response((files("api.http") / "page" / name).read_bytes(), media_type=media_type)

    return serve


def _answers(body: type, refusals: dict[int, str] | None = None) -> dict[int | str, dict[str, Any]]:
    def described(kind: type, text: str) -> dict[str, Any]:
        reference = {"$ref": _REF.format(name=kind.__name__)}
        return {"description": text, "content": {"application/json": {"schema": reference}}}

    refusals = {403: "Not served on this connection.", **(refusals or {})}
    return {200: described(body, "OK"), **{code: described(schema.Refusal, text) for code, text in refusals.items()}}


def _text(description: str) -> dict[str, Any]:
    return {"description": description, "content": {"text/plain": {"schema": {"type": "string"}}}}
