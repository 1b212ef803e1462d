"""AdmissionReviews over HTTP. A fault of the webhook is an HTTP error, so failurePolicy decides."""

import asyncio
import base64
import json
import logging
import time
from copy import deepcopy
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from aiohttp import web
from prometheus_client.aiohttp import make_aiohttp_handler

from muster.classify.directory import Directory, Key
from muster.kube.client import ApiError
from muster.model.errors import InputError
from muster.model.fields import Fields, Json
from muster_webhooks import admission, parking, shadow
from muster_webhooks.cache import WebhookCache
from muster_webhooks.metrics import WebhookMetrics
from muster_webhooks.request import AdmissionRequest, Entry
from muster_webhooks.tls import Serving

ENTRIES: dict[str, Entry] = {
    "/pin": admission.pin,
    "/opted-in": admission.opted_in,
    "/group-member": admission.group_member,
    "/named-queue": admission.named_queue,
    "/parking": parking.review,
    "/spark-workload": admission.spark_workload,
}
_SHADOWED = ("/opted-in", "/named-queue")  # the others see only what Muster has marked
_LARGEST_REVIEW = 16 * 2**20  # the old object and the new, each up to the API server's own limit
_FETCH_SECONDS = 8.0  # inside the API server's patience with the entries that fail closed

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class _Decision:
    patch: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    refusal: str = ""
    withheld: dict[str, object] = field(default_factory=dict)


def application(
    cache: WebhookCache, tls: Serving, groups: shadow.EarlierGroups | None = None
) -> web.Application:
    """With `groups`, it is in shadow mode."""

    async def healthy(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        if kinds := cache.unsynced():
            return web.Response(status=503, text=f"not yet read: {', '.join(kinds)}\n")
        if problem := tls.unready():
            return web.Response(status=503, text=f"{problem}\n")
        return await healthy(request)

    async def timed(path: str, entry: Entry, http: web.Request) -> web.Response:
        began, result = time.perf_counter(), "error"
        try:
            response, result = await _review(path, entry, cache, await http.read())
            return response
        finally:
            metrics.durations[path, result].observe(time.perf_counter() - began)

    metrics = WebhookMetrics(ENTRIES, lambda: tls.expiry)
    app = web.Application(client_max_size=_LARGEST_REVIEW)
    app.router.add_get("/healthz", healthy)
    app.router.add_get("/readyz", ready)
    app.router.add_get("/metrics", make_aiohttp_handler(metrics.registry))
    for path, entry in ENTRIES.items():
        if groups is not None and path in _SHADOWED:
            entry = partial(shadow.withhold, entry, groups)
        elif groups is not None and path == "/parking":
            entry = parking.keep_mark_true
        app.router.add_post(path, partial(timed, path, entry))
    return app


async def _review(path: str, entry: Entry, cache: WebhookCache, body: bytes) -> tuple[web.Response, str]:
    """The answer, and its `result` in the metrics."""
    try:
        request = json.loads(body)["request"]
        response: dict[str, Any] = {"uid": request["uid"], "allowed": True}
    except (ValueError, KeyError, TypeError, RecursionError):
        return web.Response(status=400, text="expected an AdmissionReview with request.uid\n"), "error"
    if path == "/opted-in" and not request.get("oldObject") and cache.unsynced():
        return web.Response(status=503, text="Muster has not read the policies yet; try again\n"), "error"
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            decision = await _decide(entry, cache, request, body)
    except (ApiError, TimeoutError) as error:
        log.warning("cannot read an object", extra={"uid": request["uid"], "error": repr(error)})
        return web.Response(status=503, text="Muster cannot read from the API server; try again\n"), "error"
    except Exception:
        log.exception("cannot review an object", extra={"uid": request["uid"]})
        if path == "/parking":  # it would fail again at each of Kueue's tries, and the job never be queued
            return _answer(response), "error"
        return web.Response(status=500, text="internal error; see the log of muster-webhooks\n"), "error"
    if decision.withheld:
        log.info("shadow mode left an object unchanged", extra=_subject(request) | decision.withheld)
    patch, warnings = decision.patch, decision.warnings
    result = "patched" if patch else "unchanged"
    if decision.refusal:
        result = "refused"
        response |= {"allowed": False, "status": {"code": 403, "message": _line(decision.refusal)}}
    if patch:
        response |= {"patchType": "JSONPatch", "patch": base64.b64encode(json.dumps(patch).encode()).decode()}
    if warnings:
        response["warnings"] = [_line(warning) for warning in warnings]
    return _answer(response), result


def _answer(response: Json) -> web.Response:
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    return web.json_response(review)


def _line(text: str) -> str:
    return f"Muster: {' '.join(text.split())}"


def _subject(request: Json) -> dict[str, object]:
    obj = Fields(request)["object"]
    name = obj["metadata"].text("name") or obj["metadata"].text("generateName")
    where = f"{request.get('namespace')}/{name}"
    return {"kind": obj.text("kind"), "object": where, "dryRun": bool(request.get("dryRun"))}


async def _decide(entry: Entry, cache: WebhookCache, raw: Json, body: bytes) -> _Decision:
    """Decide from the cache. If that lacked something, fetch it and decide again from the start."""
    fresh: dict[Key, Json] = {}
    asked: set[Key] = set()
    while True:
        directory = cache.directory(fresh)
        decision = _run(entry, raw, directory)
        missed = directory.missed - asked
        if not (missed and (found := await cache.fetch(missed))):
            return decision
        fresh |= found
        asked |= missed
        raw = json.loads(body)["request"]  # the draft was changed in place


def _run(entry: Entry, raw: Json, directory: Directory) -> _Decision:
    request = AdmissionRequest.read(raw)
    try:
        warnings = entry(request, directory)
    except InputError as problem:
        if request.old and _is_refused_as_stored(entry, raw, directory):
            return _Decision(warnings=[f"left as it is: {problem}"])
        return _Decision(refusal=str(problem))
    return _Decision(request.draft.patch, warnings, withheld=request.withheld)


def _is_refused_as_stored(entry: Entry, raw: Json, directory: Directory) -> bool:
    """If so, the update is not at fault. It may be the one that scales the object down or lets it go."""
    try:
        entry(AdmissionRequest.read({**raw, "object": deepcopy(raw["oldObject"])}), directory)
    except InputError:
        return True
    return False
