import lightning
import numpy as np
import pytest
import torch
import torchvision
from torch.utils.data import DataLoader
from torchvision.transforms import v2

import evenmix
from evenmix.data.augment import Augmentation
from evenmix.data.balance import Oversample
from evenmix.data.batch import warp
from evenmix.data.options import DataOptions
from evenmix.model.options import ModelOptions, OptimOptions
from small_runs import COUNTS, steps

# Lightning's advice on its own defaults.
pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(logging interval|LeafSpec|dirpath has changed|is not empty)",
    "ignore:.*(model summary|shuffling enabled|Skipping val loop|eval mode)",
)


def make(photos, **options):
    source = DataOptions(root=str(photos), size=32, **options)
    data = evenmix.PictureDataModule(source, num_mix_up=2, balance=Oversample(), batch_size=15)
    model = ModelOptions(
        ["test_resnet"], pretrained=False, head="random", train_stages=None, freeze_norm=False
    )
    return evenmix.Classifier.for_data(
        data, model, optim=OptimOptions(lr=0.003, schedule="constant", warmup=0, keep_best=False)
    ), data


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
    monkeypatch.setattr("evenmix.model.build.find_weights", None)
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


def plain_loader(photos, transform=None):
    pictures = torchvision.datasets.ImageFolder(
        photos, transform or v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
    )
    return DataLoader(pictures, batch_size=16, shuffle=True, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true", "64-true"])
@pytest.mark.parametrize("source", ["datamodule", "loader"])
def test_fit_test_and_predict_at_any_precision(tinted, precision, source):
    module, data = make(tinted)
    given = {"datamodule": data}
    if source == "loader":
        module = evenmix.Classifier.for_classes(COUNTS, module.model, optim=module.optim, size=32)
        given = {"dataloaders": plain_loader(tinted)}
    own = trainer(8, precision=precision, logger=False, enable_checkpointing=False)
    own.fit(module, *given.values())
    assert own.test(module, **given)[0]["balanced_accuracy/test"] > 0.8
    files = [data.pictures.files[index] for index in data.split.test]
    module.save("model")
    expected = np.array([one.probabilities for one in evenmix.load("model").predict(files)])
    pixels = torch.from_numpy(data.pictures.pixels[data.split.test]).permute(0, 3, 1, 2)
    found = (
        own.predict(module, datamodule=data)
        if source == "datamodule"
        else own.predict(module, DataLoader(pixels))
    )
    np.testing.assert_allclose(torch.cat(found), expected, atol=0.1 if "bf16" in precision else 1e-4)


def test_normalised_pictures_are_refused(tinted):
    normalised = v2.Compose(
        [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5] * 3, [0.2] * 3)]
    )
    module = evenmix.Classifier.for_classes(list(COUNTS), make(tinted)[0].model, size=32)
    with pytest.raises(evenmix.EvenmixError, match="Leave Normalize out"):
        trainer(1).fit(module, plain_loader(tinted, normalised))


def test_the_datamodule_reads_nothing_until_it_is_asked_and_gives_dataloaders(tinted):
    evenmix.PictureDataModule("nowhere")
    data = evenmix.PictureDataModule(DataOptions(str(tinted), size=32), batch_size=8)
    data.prepare_data()
    data.setup("fit")
    loaders = [
        data.train_dataloader(),
        *data.val_dataloader(),
        data.test_dataloader(),
        data.predict_dataloader(),
    ]
    assert all(isinstance(loader, DataLoader) for loader in loaders)
    pictures, targets = next(iter(loaders[0]))
    assert (pictures.shape, targets.shape) == ((8, 3, 32, 32), (8, 3))
    first, second = (torch.cat([batch.targets for batch in loaders[0]]) for _ in range(2))
    assert not torch.equal(first, second)


@pytest.mark.parametrize("library", [torchvision.transforms, v2])
def test_a_torchvision_transform_acts_on_training_pictures_alone(tinted, library):
    source = DataOptions(str(tinted), size=32)
    steps = [
        library.RandomInvert(1),
        torchvision.transforms.ToTensor(),
        library.Normalize([0.5] * 3, [0.2] * 3),
    ]
    plain, inverted = (
        evenmix.PictureDataModule(source, transform=one) for one in (None, library.Compose(steps))
    )
    assert torch.equal(inverted.training_batch(0).pictures, 255 - plain.training_batch(0).pictures)
    assert torch.equal(*(next(iter(one.test_dataloader())).pictures for one in (plain, inverted)))


@pytest.mark.parametrize(
    ("switches", "views"),
    [(["flip_vertical"], 2), (["right_angles"], 4), (["flip_vertical", "right_angles"], 8)],
)
def test_vertical_flips_and_right_angles_move_pixels_without_blur(switches, views):
    picture = torch.rand(1, 3, 8, 8)
    maps = Augmentation(**dict.fromkeys(switches, True)).draw(200, np.random.default_rng(0))
    found = warp(picture.expand(200, -1, -1, -1), torch.from_numpy(maps).float())
    expected = [
        one.rot90(turn, (2, 3))
        for one in [picture, picture.flip(2)][: 1 + ("flip_vertical" in switches)]
        for turn in range(4 if "right_angles" in switches else 1)
    ]
    matches = (found[:, None] - torch.cat(expected)).abs().flatten(2).amax(2) < 1e-5
    assert matches.shape[1] == views and (matches.sum(1) == 1).all() and matches.any(0).all()


@pytest.mark.parametrize("kind", ["torchvision", "own"])
def test_an_own_backbone_trains_and_opens_again(tinted, kind):
    def backbone():
        if kind == "torchvision":
            return torchvision.models.shufflenet_v2_x0_5()
        return torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU(), torch.nn.Conv2d(8, 8, 3))

    data, own = make(tinted)[1], trainer(2)
    module = evenmix.Classifier.for_data(data, backbone=backbone())
    own.fit(module, data)
    module.save("model")
    if kind == "own":
        with pytest.raises(evenmix.EvenmixError, match="backbone="):
            evenmix.load("model")
    run = evenmix.load("model", backbone=backbone() if kind == "own" else None)
    found = [
        one.probabilities for one in run.predict(data.pictures.files[index] for index in data.split.test)
    ]
    np.testing.assert_allclose(found, torch.cat(own.predict(module, datamodule=data)), atol=1e-3)
    assert (run.evaluate(tinted).folder / "report.html").exists()
