import lightning
import numpy as np
import pytest
import torch

import evenmix
from evenmix.data import batch
from evenmix.data.augment import Affine
from evenmix.data.options import DataOptions
from evenmix.model import module
from evenmix.model.options import ModelOptions, OptimOptions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA card")


WHOLE = ModelOptions(head="random", train_stages=None, freeze_norm=False)


def trained(photos, precision="32-true", callbacks=(), model=WHOLE):
    data = evenmix.PictureDataModule(DataOptions(str(photos), size=64), 2, augment=Affine(), batch_size=8)
    classifier = evenmix.Classifier.for_data(data, model, optim=OptimOptions("sgd", keep_best=False))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        devices=1, max_steps=6, precision=precision, callbacks=list(callbacks), **quiet
    )
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        trainer.fit(classifier, data)
    return classifier.network.state_dict()


@pytest.mark.parametrize("model", [WHOLE, ModelOptions()])
def test_graphs_train_as_plain_calls_do(tinted, monkeypatch, model):
    graphed = trained(tinted, model=model)
    monkeypatch.setattr(module, "fast_training", lambda network, *_: network.__call__)
    torch.testing.assert_close(graphed, trained(tinted, model=model), rtol=1e-3, atol=1e-4)


def test_streamed_pictures_train_as_resident_ones_do(tinted, monkeypatch):
    resident = trained(tinted)
    monkeypatch.setattr(batch, "RESIDENT_SHARE", 0)
    torch.testing.assert_close(trained(tinted), resident, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("resident_share", [0, 0.5])
def test_a_step_does_not_make_the_host_wait(tinted, monkeypatch, resident_share):
    class ForbidWaiting(lightning.Callback):
        def on_train_batch_end(self, trainer, *_):  # from the end of the first step to the end of the third
            torch.cuda.set_sync_debug_mode("error" if trainer.global_step < 3 else "default")

    monkeypatch.setattr(batch, "RESIDENT_SHARE", resident_share)
    try:
        weights = trained(tinted, "bf16-mixed", [ForbidWaiting()])
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert weights["backbones.0.body.bn1.num_batches_tracked"] == 6  # the graphs' warm-up left no trace


@pytest.mark.parametrize("settings", [["experiment=quick"], ["experiment=finetune", "trainer.precision=16"]])
def test_a_model_from_the_card_predicts_the_same_on_a_cpu(tinted, tmp_path, settings):
    run = evenmix.train(tinted, *settings, "data.size=64", output=tmp_path)
    assert run.metrics["hardware"]["device"] == "cuda"
    on_card, on_cpu = (
        [one.probabilities for one in evenmix.load(tmp_path, device).predict(tinted)]
        for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_card, on_cpu, atol=1e-3)
