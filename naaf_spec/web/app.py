"""The HTTP API of the page. Photos are addressed by ids, which are looked up and are not paths."""

import asyncio
import functools
import io
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from naaf_spec.data.batch import Caption, Phrase
from naaf_spec.data.names import format_file_name
from naaf_spec.data.photos import open_preview
from naaf_spec.errors import NaafError, format_validation_error
from naaf_spec.search.index import Index
from naaf_spec.search.query import list_query_notices

LOOPBACK_HOSTS = "127.0.0.1", "localhost", "[::1]"
MAX_BODY_BYTES = 1 << 18
MAX_TOP = 480
PREVIEW_SIDES = {"small": 400, "large": 1200}
PREVIEW_THREAD_COUNT = 2
"""The number of photos that are decoded at a time, which bounds the server's memory."""
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",  # No other site may embed a photo.
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

log = logging.getLogger(__name__)


class PhraseBox(BaseModel):
    """The box of a phrase. `start` and `end` count code points."""

    start: int
    end: int
    box: tuple[float, float, float, float]


class QueryRequest(BaseModel):
    text: str
    phrases: list[PhraseBox] = []

    @property
    def caption(self) -> Caption:
        phrases = (Phrase(phrase.start, phrase.end, phrase.box) for phrase in self.phrases)
        return Caption(self.text, tuple(phrases))


class SearchRequest(QueryRequest):
    top: Annotated[int, Field(ge=1, le=MAX_TOP)] = 24


class ExplainRequest(QueryRequest):
    id: str


class IndexService:
    """Runs queries one at a time on the latest commit of an index, and previews beside them."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._query_executor = ThreadPoolExecutor(1)
        self._preview_executor = ThreadPoolExecutor(PREVIEW_THREAD_COUNT)
        # The comma loads the tokenizer now, rather than during the first query that has one.
        self._query_executor.submit(index.search, "warm up, now").result()

    async def run_query[T](self, function: Callable[[Index], T]) -> T:
        def run_on_latest_index() -> T:
            self._index = self._index.reload_if_changed()
            return function(self._index)

        return await asyncio.wrap_future(self._query_executor.submit(run_on_latest_index))

    async def render_preview(self, photo_id: str, max_side: int) -> bytes:
        future = self._preview_executor.submit(_render_preview, self._index, photo_id, max_side)
        return await asyncio.wrap_future(future)


def create_app(index: Index, hosts: Sequence[str] = LOOPBACK_HOSTS) -> FastAPI:
    """Create the page and its API, which accept only requests whose Host is in `hosts`."""
    service = IndexService(index)
    # FastAPI's documentation pages load remote scripts, and its telemetry could export queries.
    app = FastAPI(
        openapi_url=None,
        telemetry={"auto_configure": False, "tracing": False, "metrics": False, "logs": False},
    )

    @app.get("/api/index")
    async def get_index_info() -> dict[str, Any]:
        return await service.run_query(
            lambda latest: _describe_index(latest) | {"examples": _select_examples(latest)}
        )

    @app.post("/api/search")
    async def search_photos(request: SearchRequest) -> dict[str, Any]:
        return await service.run_query(functools.partial(_search_photos, request))

    @app.post("/api/explain")
    async def explain_score(request: ExplainRequest) -> dict[str, Any]:
        return await service.run_query(functools.partial(_explain_score, request))

    @app.get("/photos/{photo_id}")
    async def get_photo(photo_id: str, size: Literal["small", "large"] = "small") -> Response:
        content = await service.render_preview(photo_id, PREVIEW_SIDES[size])
        return Response(content, 200, {"Cache-Control": "private, max-age=3600"}, "image/jpeg")

    @app.exception_handler(NaafError)
    def handle_user_error(_: Request, error: NaafError) -> Response:
        return JSONResponse({"detail": format_file_name(str(error))}, 400)

    @app.exception_handler(RequestValidationError)
    def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        return JSONResponse({"detail": format_file_name(format_validation_error(error))}, 422)

    @app.middleware("http")
    async def add_headers(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await call_next(request)
        response.headers.update(SECURITY_HEADERS)
        response.headers.setdefault("Cache-Control", "no-cache")
        return response

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    return app


def _describe_index(index: Index) -> dict[str, Any]:
    pointing_error = index.pointing_error
    return {
        "name": format_file_name(index.directory.resolve().name),
        "photo_count": len(index),
        "has_photo_directory": index.photos is not None,
        "pointing_error": pointing_error and format_file_name(pointing_error),
        "explain_error": index.explain_error,
        "max_top": MAX_TOP,
    }


def _select_examples(index: Index) -> list[str]:
    """Return up to four short captions, or none if the caption file is damaged."""
    with suppress(NaafError):
        texts = list(dict.fromkeys(text for text, _ in index.captions if 20 <= len(text) <= 48))
        return [format_file_name(text.rstrip(" .")) for text in texts[:: len(texts) // 4 + 1]]
    return []


def _search_photos(request: SearchRequest, index: Index) -> dict[str, Any]:
    start_time = time.perf_counter()
    hits = [
        {"id": _encode_id(index, name), "file": format_file_name(name), "score": score}
        for name, score in index.search(request.caption, request.top)
    ]
    return {
        "hits": hits,
        "index": _describe_index(index),
        "notices": list_query_notices(index.model, request.text),
        "milliseconds": round(1000 * (time.perf_counter() - start_time)),
    }


def _explain_score(request: ExplainRequest, index: Index) -> dict[str, Any]:
    return index.explain(_decode_id(index, request.id), request.caption, picture=False).as_json()


def _encode_id(index: Index, name: str) -> str:
    """Combine a name and its digest, so that a browser never shows a cached, older photo."""
    return f"{name.encode(errors='surrogatepass').hex()}.{index.get_digest(name)}"


def _decode_id(index: Index, photo_id: str) -> str:
    hex_name, _, digest = photo_id.partition(".")
    with suppress(ValueError):
        name = bytes.fromhex(hex_name).decode(errors="surrogatepass")
        if index.get_digest(name) == digest:
            return name
    raise HTTPException(404, "This photo is not in the index.")


def _render_preview(index: Index, photo_id: str, max_side: int) -> bytes:
    """Return an upright JPEG of the photo, without the metadata of its file."""
    try:
        if path := index.get_path(_decode_id(index, photo_id)):
            preview, buffer = open_preview(path, max_side), io.BytesIO()
            preview.info.clear()  # Pillow would copy a JPEG comment.
            preview.save(buffer, "JPEG", quality=88)
            return buffer.getvalue()
    except NaafError as error:
        log.warning("%s", format_file_name(str(error)))
    raise HTTPException(404, "This photo is missing, or has changed since it was indexed.")
