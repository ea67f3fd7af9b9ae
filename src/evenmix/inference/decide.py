"""`evenmix decide`: another operating point for a saved model, from the held-out predictions that it keeps."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evenmix import formats
from evenmix.console import console
from evenmix.model.decision import HeldOut, choose_point
from evenmix.model.options import DecisionOptions
from evenmix.model.saved import load_decision, save_point
from evenmix.results.decision import in_words, measure_point
from evenmix.results.pages import render_page
from evenmix.run_folder import File, model_folder, require_ours

logger = logging.getLogger(__name__)


def decide(run: Path, normal: str | None, recall: Any, cost: Any) -> None:
    """Beside one number and no `normal`, the saved normal class stays."""
    folder = model_folder(run)
    description, decision = formats.MODEL.read(folder / File.DESCRIPTION), load_decision(folder)
    classes, page = description["classes"], run / File.DECISION_PAGE
    require_ours(page, "folder")
    if normal is None and any(isinstance(target, int | float) for target in (recall, cost)):
        normal = decision.point.asked.normal
    asked = DecisionOptions(normal, recall, cost)
    point = choose_point(asked, classes, description["prior"], decision.held_out)
    save_point(folder, point)
    page.unlink(missing_ok=True)
    tested = decision.held_out
    describes = (
        "These figures are of the pictures on which the point was chosen. Check them with evenmix evaluate."
    )
    if (run / File.TESTED).exists():
        with formats.reading(run / File.TESTED), np.load(run / File.TESTED) as stored:
            tested = HeldOut(*(stored[name] for name in HeldOut._fields))
        describes = "The point was chosen within the training part. These figures are of the test pictures."
    if tested:
        answers = point.answers(
            torch.from_numpy(tested.probabilities), torch.from_numpy(tested.is_unfamiliar)
        ).numpy()
        if measured := measure_point(
            point, classes, tested.probabilities, answers, tested.labels, tested.groups
        ):
            console.print("\n".join([*in_words(measured), *point.notes, describes]))
            render_page(
                "decided.html",
                page,
                decision=measured,
                decision_words=in_words(measured),
                describes=describes,
            )
            logger.info(f"The trade-off is drawn in {page}")
    logger.info(
        f"The model in {folder} now answers "
        f"{'at this point' if asked.has_target else 'with the likeliest class'}. "
        "The run's report keeps the point of training. For ONNX, export again with --answer."
    )
