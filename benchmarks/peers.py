"""What a user would run instead of evenmix, on the split of one of its runs.

    python benchmarks/peers.py PEER RUN_FOLDER

Prints one line of JSON. The other benchmarks start it as a process of its own, so that it pays for its imports.
"""

import csv
import json
import sys
import time
from pathlib import Path

import yaml

RESNET = "resnet18.tv_in1k"
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Work:
    def __init__(self, run):
        roots = json.loads((run / "sources.json").read_text("utf-8"))["roots"]
        self.config = yaml.safe_load((run / "config.yaml").read_bytes())
        self.steps = json.loads((run / "metrics.json").read_text("utf-8"))["steps"]
        with (run / "split.csv").open(encoding="utf-8-sig", newline="") as table:
            rows = list(csv.DictReader(table))
        self.classes = sorted({row["label"] for row in rows})
        self.train, self.val, self.test = (
            [
                (Path(root) / row["path"], self.classes.index(row["label"]))
                for row in rows
                if row["part"] == part
            ]
            for part, root in [("train", roots[0]), ("val", roots[0]), ("test", roots[-1])]
        )
        self.batch_size = self.config["optim"]["batch_size"]
        self.is_mixed = self.config["numMixUp"] > 1
        self.is_warped = self.config["augment"]["name"] == "affine"
        self.validate_every = self.config["trainer"]["val_check_interval"]

    def samples_of_all_steps(self):
        """One long epoch, which spares a peer from starting its workers again."""
        import random

        random.seed(0)
        labels = [label for _, label in self.train]
        balanced = self.config["balance"]["name"] != "none"
        weights = [1 / labels.count(label) for label in labels] if balanced else None
        return random.choices(self.train, weights, k=self.steps * self.batch_size)

    def tested(self, predicted):
        finished = time.time()
        from sklearn.metrics import balanced_accuracy_score

        labels = [label for _, label in self.test]
        return {"finished": finished, "balanced_accuracy": balanced_accuracy_score(labels, predicted)}


def torchvision_resnet(**_):
    """With the same weights as evenmix, from the same file."""
    import safetensors.torch
    import torchvision
    from huggingface_hub import hf_hub_download

    network = torchvision.models.resnet18()
    network.load_state_dict(
        safetensors.torch.load_file(hf_hub_download(f"timm/{RESNET}", "model.safetensors"))
    )
    return network


def fastai_loaders(work, train, method, batch_transforms, batch_size):
    from fastai.vision import all as fastai

    samples = train + work.val
    block = fastai.DataBlock(
        (fastai.ImageBlock, fastai.CategoryBlock(range(len(work.classes)))),
        getters=[fastai.ItemGetter(0), fastai.ItemGetter(1)],
        splitter=fastai.IndexSplitter(range(len(train), len(samples))),
        item_tfms=fastai.Resize(224, method),
        batch_tfms=[*batch_transforms, fastai.Normalize.from_stats(*IMAGENET)],
    )
    return block.dataloaders([list(sample) for sample in samples], bs=batch_size)


def fine_tune(work, method):
    from fastai.vision import all as fastai
    from fastai.vision.learner import model_meta
    from torchvision.models import resnet18

    fastai.set_seed(0)
    model_meta[torchvision_resnet] = model_meta[resnet18] | {"weights": None}
    loaders = fastai_loaders(work, work.train, method, fastai.aug_transforms(), 32)
    learner = fastai.vision_learner(loaders, torchvision_resnet, normalize=False)
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(4)
        found, _ = learner.get_preds(dl=loaders.test_dl([list(sample) for sample in work.test]))
    return work.tested(found.argmax(dim=1).numpy())


def fastai_recipe(work):
    import torch
    from fastai.vision import all as fastai

    warps = fastai.aug_transforms(
        max_rotate=30, min_zoom=0.8, max_zoom=1.2, max_lighting=0, max_warp=0, p_affine=1, pad_mode="zeros"
    )
    loaders = fastai_loaders(
        work, work.samples_of_all_steps(), "squish", warps * work.is_warped, work.batch_size
    )
    network = torchvision_resnet()
    network.fc = torch.nn.Linear(512, len(work.classes))
    validation = loaders.valid.new(num_workers=0 if not torch.cuda.is_available() else 4)

    class Validate(fastai.Callback):
        def after_step(self):
            if (self.iter + 1) % work.validate_every == 0:
                validate(network, validation)

    callbacks = [Validate(), *[fastai.MixUp()] * work.is_mixed]
    learner = fastai.Learner(loaders, network, opt_func=fastai.partial(fastai.SGD, mom=0.9), cbs=callbacks)
    if torch.cuda.is_available():  # fastai has mixed precision on a card alone
        learner.to_bf16()
    started = time.perf_counter()
    with learner.no_bar(), learner.no_logging():
        learner.fit(1, work.config["optim"]["lr"])
    return {"training_seconds": time.perf_counter() - started}


def validate(network, batches):
    import torch

    device = next(network.parameters()).device
    network.eval()
    with torch.no_grad():
        for pictures, labels in batches:
            logits = network(pictures.to(device).as_subclass(torch.Tensor))
            torch.nn.functional.cross_entropy(logits, labels.to(device).as_subclass(torch.Tensor)).item()
    network.train()


def image_folder(samples, size, batch_size, *warps):
    import os

    import torch
    from torchvision.datasets import ImageFolder
    from torchvision.transforms import v2

    class Listed(ImageFolder):
        def find_classes(self, directory):
            return [], {}

        def make_dataset(self, *_, **__):
            return samples

    steps = [v2.Resize((size, size)), *warps, v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]
    pictures = Listed(".", v2.Compose([*steps, v2.Normalize(*IMAGENET)]))
    workers = min(16, os.cpu_count()) if torch.cuda.is_available() else 0  # on a CPU they slow the network
    forked = {"num_workers": workers, "persistent_workers": True, "multiprocessing_context": "fork"}
    return torch.utils.data.DataLoader(pictures, batch_size, **(forked if workers else {}))


def plain_recipe(work):
    import torch
    from torchvision.transforms import v2

    device = "cuda" if torch.cuda.is_available() else "cpu"
    warps = [v2.RandomAffine(30, (30 / 224,) * 2, (0.8, 1.2), interpolation=2), v2.RandomHorizontalFlip()]
    batches = image_folder(work.samples_of_all_steps(), 224, work.batch_size, *warps * work.is_warped)
    validation = image_folder(work.val, 224, work.batch_size)
    network, mix = torchvision_resnet(), v2.MixUp(num_classes=len(work.classes))
    network.fc = torch.nn.Linear(512, len(work.classes))
    optimizer = torch.optim.SGD(network.to(device).parameters(), work.config["optim"]["lr"], momentum=0.9)
    started = time.perf_counter()
    for step, (pictures, labels) in enumerate(batches, 1):
        batch = pictures.to(device), labels.to(device)
        pictures, targets = mix(*batch) if work.is_mixed else batch
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(pictures), targets).backward()
        optimizer.step()
        if step % work.validate_every == 0 or step == work.steps:
            validate(network, validation)
    return {"training_seconds": time.perf_counter() - started}


def dinov2_logistic(work):
    import timm
    import torch
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    with torch.no_grad():
        train, test = (
            torch.cat([network(pictures) for pictures, _ in image_folder(part, 224, 32)])
            for part in (work.train, work.test)
        )
    head = make_pipeline(
        StandardScaler(), LogisticRegression(alpha=100, class_weight="balanced", max_iter=1000)
    )
    return work.tested(head.fit(train, [label for _, label in work.train]).predict(test))


def fastai_dinov2(work):
    """`fine_tune(4)` with DINOv2-S as the body."""
    from fastai.vision import all as fastai

    fastai.set_seed(0)
    loaders = fastai_loaders(work, work.train, "squish", fastai.aug_transforms(), 32)
    learner = fastai.vision_learner(
        loaders, "vit_small_patch14_dinov2.lvd142m", normalize=False, img_size=224
    )
    with learner.no_bar(), learner.no_logging():
        learner.fine_tune(4)
        found, _ = learner.get_preds(dl=loaders.test_dl([list(sample) for sample in work.test]))
    return work.tested(found.argmax(dim=1).numpy())


def clip_names(work):
    """It learns from no picture."""
    import open_clip
    import torch
    from huggingface_hub import hf_hub_download
    from PIL import Image

    file = hf_hub_download("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
    model, _, prepare = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", pretrained=file)
    with torch.no_grad():
        prompts = open_clip.tokenize([f"a photo of {name.replace('_', ' ')}." for name in work.classes])
        names = model.eval().encode_text(prompts, normalize=True)
        batches = (work.test[start : start + 32] for start in range(0, len(work.test), 32))
        found = [
            model.encode_image(torch.stack([prepare(Image.open(path)) for path, _ in batch]))
            for batch in batches
        ]
    return work.tested((torch.cat(found) @ names.T).argmax(dim=1).numpy())


PEERS = {
    "fastai-dinov2": fastai_dinov2,
    "clip-names": clip_names,
    "fastai-crop": lambda work: fine_tune(work, "crop"),
    "fastai-squash": lambda work: fine_tune(work, "squish"),
    "dinov2-logistic": dinov2_logistic,
    "fastai-recipe": fastai_recipe,
    "plain-recipe": plain_recipe,
}

if __name__ == "__main__":
    print(json.dumps(PEERS[sys.argv[1]](Work(Path(sys.argv[2])))))
