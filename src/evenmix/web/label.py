"""`evenmix label`: the page's requests. A picture is named by an id, so no request can name another file."""

import json
import logging
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request as HttpRequest
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from xxhash import xxh3_64_hexdigest

from evenmix.console import latest_task, printable
from evenmix.data.pixels.decode import open_picture
from evenmix.data.sources.reading import PICKS, RANDOM
from evenmix.labelling.request import Request
from evenmix.labelling.session import Card, Session, State
from evenmix.labelling.table import Mark
from evenmix.results.pages import as_jpeg
from evenmix.web.server import listen, make_app, run_server

logger = logging.getLogger(__name__)

GRID = 20  # pictures
LARGE_SIDE = 1200  # pixels


def label(request: Request, host: str, port: int) -> None:
    """The page opens at once, and shows the progress of the first pass."""
    ready: Future[Desk] = Future()
    server = threading.Thread(
        target=run_server, args=(labelling_app(ready, host), listen(host, port)), daemon=True
    )
    server.start()
    ready.set_result(desk := Desk(request))
    logger.info(f"The page is ready. Each label is saved at once. To train from them:\n  {desk.command}")
    while server.is_alive():
        server.join(0.5)  # on Windows, Ctrl-C does not end an endless wait


class Desk:
    """Each public method answers one request, with plain values."""

    def __init__(self, request: Request) -> None:
        self.session = Session(request)
        self.ids = [xxh3_64_hexdigest(ascii(path).encode()) for path in self.session.table.files.paths]
        self._pictures = {one: picture for picture, one in enumerate(self.ids)}
        self._writing, self._thinking = threading.Lock(), threading.Lock()  # so a key never waits for a fit
        self.command = printable(request.training_command)

    def summary(self) -> dict[str, Any]:
        state = self.session.state()
        counts = np.bincount(state.labels + 1, minlength=len(state.classes) + 1).tolist()
        return {
            "classes": list(zip(state.classes, counts[1:], strict=True)),
            "labelled": sum(counts[1:]),
            "random": int(((state.picked == RANDOM) & (state.labels >= 0)).sum()),
            "pictures": len(self.ids),
            "command": self.command,
        }

    def grid(self, asked: Any) -> dict[str, Any]:
        with self._writing, self.session.table.current():
            pass  # which takes in what other programs have saved
        with self._thinking:
            if asked["view"] == "like":
                picture = self._picture(asked["id"]) if asked.get("id") else None
                cards = self.session.cards_like(GRID, picture, asked.get("name"))
            else:
                cards = {"next": self.session.next_cards, "suspects": self.session.suspect_cards}[
                    asked["view"]
                ](GRID)
        with self._writing:
            return self._with_summary(cards)

    def curve(self, _: Any) -> dict[str, Any]:
        return self.session.curve()

    def answer(self, asked: Any) -> dict[str, Any]:
        """Each change has the `seen` mark, and a `label`, null to skip, or the mark to `restore`."""
        with self._writing:
            state, changes = self.session.state(), {}
            for one in asked["changes"]:
                picture = self._picture(one["id"])
                new = (
                    _mark(one["restore"])
                    if "restore" in one
                    else self.session.mark(picture, one["label"], state)
                )
                changes[picture] = _mark(one["seen"]), new
            self.session.change(changes)
            return self._with_summary(list(map(Card, changes)))

    def name_class(self, asked: Any) -> dict[str, Any]:
        with self._writing:
            if asked.get("old") is None:
                self.session.add_class(asked["new"])
            else:
                self.session.rename_class(asked["old"], asked["new"])
            return self.summary()

    def jpeg(self, picture_id: str, is_large: bool) -> bytes:
        picture, pictures = self._picture(picture_id), self.session.pictures
        if not is_large:
            return as_jpeg(pictures.pixels[picture], LARGE_SIDE)
        [image] = open_picture(pictures.files[picture], [LARGE_SIDE], pictures.levels)
        return as_jpeg(np.asarray(image), LARGE_SIDE)

    def _picture(self, picture_id: str) -> int:
        if picture_id not in self._pictures:
            raise HTTPException(404, "That picture is not in this set. Reload the page.")
        return self._pictures[picture_id]

    def _with_summary(self, cards: list[Card]) -> dict[str, Any]:
        state = self.session.state()
        return self.summary() | {"cards": [self._described(card, state) for card in cards]}

    def _described(self, card: Card, state: State) -> dict[str, Any]:
        label = state.labels[card.picture]
        return {
            "id": self.ids[card.picture],
            "path": printable(self.session.pictures.names[card.picture]),
            "guess": card.guess,
            "label": state.classes[label] if label >= 0 else None,
            "mark": self.session.table.marks.get(card.picture),
            "random": bool(state.is_reserved[card.picture]),
        }


def _mark(cells: Any) -> Mark | None:
    if cells is not None and not (isinstance(cells[0], str) and cells[1] in ("", *PICKS)):
        raise ValueError(cells)
    return cells and Mark(*cells)


def labelling_app(ready: Future[Desk], host: str) -> Starlette:
    def route(path: str, method: Callable[[Desk, Any], dict[str, Any]]) -> Route:
        async def respond(request: HttpRequest) -> Response:
            body = await request.body()
            if not ready.done():
                task = latest_task()
                progress = task and {"title": task.description, "done": task.completed, "total": task.total}
                return JSONResponse(
                    {"error": "The server is starting. Try again in a moment.", "progress": progress}, 503
                )
            try:
                return JSONResponse(await run_in_threadpool(method, ready.result(), json.loads(body or "{}")))
            except (KeyError, TypeError, ValueError, IndexError, AttributeError) as error:
                logger.warning(f"{path} failed:\n{traceback.format_exc()}")  # it may be a fault of ours
                raise HTTPException(
                    400, f"The request is not one of the page's ({error!r}). Reload it."
                ) from error

        return Route(path, respond, methods=["POST"])

    def picture(request: HttpRequest) -> Response:
        content = ready.result().jpeg(request.path_params["id"], "large" in request.query_params)
        return Response(content, media_type="image/jpeg")

    methods = {"/grid": Desk.grid, "/curve": Desk.curve, "/answer": Desk.answer, "/class": Desk.name_class}
    return make_app(
        "label", [*map(route, methods, methods.values(), strict=True), Route("/picture/{id}", picture)], host
    )
