import lightning
import pytest
import torch

import evenmix
from evenmix.data.balance import Oversample
from evenmix.data.options import DataOptions
from evenmix.model.options import ModelOptions, OptimOptions
from small_runs import steps

# Lightning's advice on its own defaults.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(logging interval|LeafSpec|dirpath has changed|is not empty)"
)


def make(photos, **options):
    source = DataOptions(root=str(photos), size=32, **options)
    data = evenmix.PictureDataModule(source, num_mix_up=2, balance=Oversample(), batch_size=15)
    model = ModelOptions(
        ["test_resnet"], pretrained=False, head="random", train_stages=None, freeze_norm=False
    )
    return evenmix.Classifier.for_data(data, model, optim=OptimOptions(lr=0.003, keep_best=False)), data


def trainer(epochs, **options):
    return lightning.Trainer(max_epochs=epochs, accelerator="cpu", **options)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fit_validate_test_and_load_with_lightnings_defaults(tinted, tmp_path, monkeypatch):
    (module, data), own = make(tinted), trainer(10)
    own.fit(module, data)
    assert own.validate(module, data)[0]["balanced_accuracy/val"] > 0.8
    [scores] = own.test(module, data)
    assert scores["balanced_accuracy/test"] > 0.9
    assert own.test(datamodule=data, ckpt_path="best", weights_only=True) == [scores]
    monkeypatch.setattr("evenmix.model.building.find_weights", None)
    loaded = evenmix.Classifier.load_from_checkpoint(
        own.checkpoint_callback.best_model_path, weights_only=True
    )
    torch.testing.assert_close(loaded.state_dict(), module.state_dict(), rtol=0, atol=0)
    (tmp_path / "lightning_logs" / "version_0").rename(tmp_path / "tensorboard")
    assert steps(tmp_path, ".", "loss/val")

    again = trainer(10)
    again.fit(loaded, data)
    assert [step for step, _ in loaded.history.curves["loss/train"]] == list(range(1, 41))


def test_training_goes_on_from_a_checkpoint_or_in_the_same_trainer(tinted):
    whole, data = make(tinted)
    trainer(3).fit(whole, data)
    first, own = make(tinted)[0], trainer(2)
    own.fit(first, data)  # the same DataModule starts from its first batch again
    resumed, fresh = make(tinted)
    trainer(3).fit(resumed, fresh, ckpt_path=own.checkpoint_callback.best_model_path, weights_only=True)
    torch.testing.assert_close(resumed.state_dict(), whole.state_dict(), rtol=0, atol=0)
    assert resumed.history.curves == whole.history.curves

    own.fit_loop.max_epochs = 3
    own.fit(first, data)  # with a new optimiser, so only its first step is the same
    losses = first.history.curves["loss/train"]
    assert len(losses) == 12 and losses[:9] == whole.history.curves["loss/train"][:9]


@pytest.mark.filterwarnings("ignore:Total length of")
def test_it_trains_without_a_validation_part(tinted):
    own = trainer(1)
    own.fit(*make(tinted, split=[0.8, 0, 0.2]))
    assert own.global_step == 4
