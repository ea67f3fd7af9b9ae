"""`evenmix serve`: a page to try a model on, and POST /predict."""

import io
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from starlette.applications import Starlette
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from torch.nn import functional

from evenmix import formats
from evenmix.console import printable
from evenmix.data.pixels.decode import UnreadablePicture, count_pixels, read_picture
from evenmix.errors import EvenmixError
from evenmix.model.predictor import Predictor
from evenmix.model.saved import load_predictor
from evenmix.results.pages import THUMBNAIL_SIDE, as_jpeg, embed_picture
from evenmix.results.predictions import answer_names, confidence_in
from evenmix.run_folder import File, model_folder
from evenmix.web.server import listen, make_app, run_server

MAX_PIXELS = 64_000_000  # of an upload
NEAREST = 4


def serve(run: Path, host: str, port: int, device: str, precision: str) -> None:
    folder, listener = model_folder(run), listen(host, port)
    run_server(prediction_app(load_predictor(folder, device, precision), run, host), listener)


def prediction_app(predictor: Predictor, run: Path, host: str) -> Starlette:
    neighbours, names = _Neighbours(run, predictor), answer_names(predictor.classes)
    predictor.explain(np.zeros((1, predictor.size, predictor.size, 3), np.uint8))  # the first call is slow

    def answer(upload: IO[bytes]) -> dict[str, Any]:
        stream = io.BytesIO(upload.read())  # tifffile cannot open a spooled file, which has no name
        try:
            if count_pixels(stream) > MAX_PIXELS:
                raise HTTPException(
                    413, f"The picture has over {MAX_PIXELS // 10**6} megapixels. Send a smaller one."
                )
            pixels = read_picture(stream, predictor.size, predictor.levels)
        except UnreadablePicture as error:
            raise EvenmixError(
                f"Cannot read this file: {error}. Send a JPEG, PNG or another picture."
            ) from error
        ([probabilities], [chosen], _), embeddings, [evidence] = predictor.explain(pixels[None])
        return {
            "predicted": names[chosen],
            "unfamiliar": bool(chosen == len(predictor.classes)),
            "alarm": None if predictor.normal is None else bool(chosen != predictor.normal),
            "confidence": confidence_in(probabilities, chosen),
            "probabilities": dict(zip(predictor.classes, probabilities.tolist(), strict=True)),
            "picture": embed_picture(pixels),
            "evidence": np.rint(100 * evidence.clip(0) / (max(evidence.max(), 0) or 1)).astype(int).tolist(),
            "nearest": neighbours.nearest(embeddings[0]),
        }

    async def predict(request: Request) -> Response:
        async with request.form(max_files=1, max_fields=8) as form:
            if not isinstance(upload := form.get("file"), UploadFile):
                raise EvenmixError("Send the picture as a file in the form field `file`.")
            # The model uses every core, and is a quarter slower in another thread. So requests wait their turn.
            found = answer(upload.file)
        return JSONResponse({"path": (upload.filename or "").encode(errors="replace").decode(), **found})

    def training_picture(request: Request) -> Response:
        with suppress(IndexError, UnreadablePicture):
            file = neighbours.files[request.path_params["number"]]
            return Response(
                as_jpeg(read_picture(file, THUMBNAIL_SIDE, predictor.levels)), media_type="image/jpeg"
            )
        raise HTTPException(404, "That training picture is not at hand.")

    routes = [Route("/predict", predict, methods=["POST"]), Route("/training/{number:int}", training_picture)]
    return make_app("serve", routes, host)


class _Neighbours:
    """The training pictures that are still where the run found them."""

    def __init__(self, run: Path, predictor: Predictor) -> None:
        self.files: list[Path] = []
        if not (run / File.NEIGHBOURS).exists():
            return
        with formats.reading(run / File.NEIGHBOURS), np.load(run / File.NEIGHBOURS) as stored:
            files = list(map(Path, stored["files"].tolist()))
            rows = [row for row, file in enumerate(files) if file.is_file()]
            self.names, self.files = stored["names"][rows].tolist(), [files[row] for row in rows]
            self.labels = [predictor.classes[label] for label in stored["labels"][rows]]
            self.embeddings = functional.normalize(torch.from_numpy(stored["embeddings"][rows]).float())

    def nearest(self, embedding: torch.Tensor) -> list[dict[str, Any]]:
        if not self.files:
            return []
        rows = (self.embeddings @ embedding).topk(min(NEAREST, len(self.files))).indices.tolist()
        return [
            {"path": printable(self.names[row]), "label": self.labels[row], "url": f"/training/{row}"}
            for row in rows
        ]
