import inspect
import re
import shlex
import subprocess
import sys
from dataclasses import fields
from itertools import product
from pathlib import Path

import pytest
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser

from composing import refusal, settings
from evenmix.config.checking import check_config
from evenmix.config.compose import compose, for_hydra, hydra_session, to_config
from evenmix.config.quoting import override
from evenmix.config.schema import GROUPS, OBJECTS, PASSED_ON, Config
from evenmix.data.options import DataOptions
from evenmix.errors import EvenmixError
from evenmix.formats import flatten
from evenmix.methods import Method
from evenmix.training.launch import train_command
from evenmix.training.sweep import _choices

FINETUNE = "experiment=finetune"
ODD_TEXTS = [
    *("my photos, 2024 (new) [a=b]", 'kid\'s "best"', "'tis", "żółw/写真", r"C:\new\photos" + "\\"),
    *("${HOME}", "a${b", r"a\${b}", r"(\d{1,3})_[a-z]+$", "007", "1.10", "true", "???"),
]
DOCS = (Path(__file__).parents[1] / "docs" / "settings.md").read_text(encoding="utf-8")


def options_of(group):
    with hydra_session():
        compose([])
        return GlobalHydra.instance().config_loader().get_group_options(group)


def printed(capsys, *arguments):
    train_command(["--cfg", "job", *map(str, arguments)])
    return yaml.safe_load(capsys.readouterr().out)


def swept(*typed):
    with hydra_session():
        parsed = OverridesParser.create().parse_overrides(for_hydra(typed, sweep=True))
        return [to_config(compose(job)) for job in product(*map(_choices, parsed))]


def test_the_default_is_best_and_naming_data_does_not_change_it():
    config = settings("data.root=photos")
    assert (config.experiment, config.trains, config.aim) == ("best", False, "balanced")
    assert (config.data.split, config.data.shuffle, config.trainer.devices) == ([0.7, 0.1, 0.2], True, 1)


@pytest.mark.parametrize("recipe", options_of("experiment"))
def test_num_mix_up_takes_effect_or_is_refused(recipe):
    if settings(f"experiment={recipe}").trains:
        assert settings(f"experiment={recipe}", "numMixUp=3").planner().ways == 3
    else:
        assert "Use experiment=finetune numMixUp=3" in refusal(f"experiment={recipe}", "numMixUp=3")


@pytest.mark.parametrize("recipe", ["mixup_weather", "oversample_food", "finetune"])
def test_every_option_replaces_the_recipes_whole_and_is_stored_as_it_is(recipe):
    options = {group: options_of(group) for group in set(GROUPS) - {"experiment", "head", *OBJECTS}}
    for turn in range(max(map(len, options.values()))):
        chosen = {group: names[turn % len(names)] for group, names in options.items()}
        config = settings(f"experiment={recipe}", *(f"{group}={name}" for group, name in chosen.items()))
        for group in ("mix", "augment", "loss"):
            method = getattr(config, group)
            assert method == method.choices[chosen[group]]()
        assert config.numMixUp == (1 if chosen["mix"] == "none" else 2)
        assert getattr(config.balance, "keep_all", True) == (chosen["balance"] != "oversample_once")
        assert (config.optim.time_decay > 0) == (chosen["optim"] == "sgd_time_decay")
        assert check_config(yaml.safe_load(yaml.safe_dump(config.to_plain()))) == config


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("+num_mix_up=3", "Did you mean numMixUp?"),
        ("++nummixup=3", "Did you mean numMixUp?"),
        ("data.rot=x", "Did you mean data.root?"),
        ("dta.root=x", "Did you mean data.root?"),
        ("lr=0.1", "Did you mean optim.lr?"),
        ("optim.learning_rate=0.1", "Did you mean optim.lr?"),
        ("epochs=3", "Did you mean trainer.max_epochs?"),
        ("data.batch_size=8", "Did you mean optim.batch_size?"),
        ("mix.alhpa=1", "Did you mean mix.alpha?"),
        ("trainer.max_epoch=3", "Did you mean trainer.max_epochs?"),
        ("+trainer.gradient_clip=1", "Did you mean trainer.gradient_clip_val?"),
        ("+hydra.run.dri=x", "hydra.run.dri"),
        ("mix.alpha=1", "belongs to mix=dirichlet or cutmix"),
        ("trainer.logger=false", "Use the config group logger="),
        ("threshold=0.5", "--cfg job` lists the settings"),
        ("loger=csv", "Did you mean logger?"),
        ("balance=over", "oversample"),
        ("balance=null", "names no option"),
        ("data=photos", "data.root="),
        ("photos/", "data.root=photos/"),
        ("seed=0,1", "Add -m"),
        ("data.split=0.8,0.2", "data.split=[0.8,0.2]"),
        ("data.merge.007=[a,b]", "data.merge={007:[a,b]}"),
        ("seed=1.5", "a whole number"),
        ("seed=???", "a whole number"),
        ("seed=null", "seed=null is not possible"),
        ("seed=-1", "from 0 to"),
        ("numMixUp=true", "a whole number"),
        ("numMixUp=0", "from 1"),
        ("folds=1", "2 or more"),
        ("optim.lr=inf", "a number"),
        ("optim.lr=-1", "0 or more"),
        ("optim.batch_size=1", "2 or more"),
        ("data.shuffle=maybe", "true or false"),
        ("data.split=[1,a]", "a list of numbers"),
        ("aim=recall", "balanced or accuracy"),
        ("model.weights=[a,b]", "one file for each"),
        ("mix=cutmix numMixUp=3", "joins two pictures"),
        ("mix=sample_pairing numMixUp=3", "joins two pictures"),
        ("mix=none numMixUp=2", "no effect with mix=none"),
        ("mix.off_epochs=1", "Add numMixUp=2"),
        ("aim=balanced loss=focal", "aim=balanced has no effect"),
        ("aim=accuracy loss=cross_entropy balance=sqrt", "add loss=balanced_softmax"),
        ("model.head=random trainer.max_epochs=0", "A random head needs training"),
    ],
)
def test_a_mistake_is_told_with_its_fix(typed, expected):
    assert expected in refusal(FINETUNE, *typed.split())


@pytest.mark.parametrize(
    "typed",
    [
        *("balance=oversample", "augment=strong", "loss=focal", "loss.label_smoothing=0.1", "optim.lr=0.01"),
        *("optim.weight_decay=0", "model.train_stages=1", "checkpoint.every_n_steps=5"),
        "trainer.gradient_clip_val=1",
    ],
)
def test_a_training_setting_is_refused_without_epochs_and_the_advice_works(typed):
    advice = re.search(r"Use (.*)\.$", refusal(typed))[1]
    assert advice == f"{FINETUNE} {typed}"
    assert settings(*advice.split()) != settings(FINETUNE)


def test_baselines_of_a_sweep_are_allowed():
    assert not settings("numMixUp=1", "mix=none", "balance=none", "trainer.precision=32").trains
    assert not settings(FINETUNE, "trainer.max_epochs=0").trains
    assert [one.numMixUp for one in swept(FINETUNE, "mix=dirichlet", "mix.alpha=1", "numMixUp=1,2")] == [1, 2]


def test_the_trainers_arguments_are_those_of_lightning():
    from lightning.pytorch import Trainer

    own = {"logger", "callbacks", "plugins", "default_root_dir", "model_registry", "barebones"}
    own |= {"enable_checkpointing", "enable_model_summary", "num_sanity_val_steps"}
    assert {*PASSED_ON, *Config().trainer.to_plain()} == inspect.signature(Trainer).parameters.keys() - own
    assert settings(FINETUNE, "trainer.gradient_clip_val=0.5").trainer.to_plain()["gradient_clip_val"] == 0.5


@pytest.mark.parametrize("text", ODD_TEXTS)
def test_paths_patterns_and_names_arrive_as_typed_and_survive_storing(text):
    values = {"data.merge": {text: [text, "b"]}, "data.exclude": [text], "data.test": text}
    config = settings(
        f"data.root={text}", f"data.group={text}", *map(override, values, values.values(), strict=True)
    )
    assert config.data == DataOptions(text, text, group=text, merge={text: [text, "b"]}, exclude=[text])
    assert check_config(yaml.safe_load(yaml.safe_dump(config.to_plain()))) == config


def test_lists_of_names_need_no_quotes():
    config = settings(
        "data.exclude=[007, NA,null,true,1e3,1.10,żółw,kid's bike,'a,b']",
        "data.merge={1:[01,02], żółw wodny:NA}",
        "model.backbones=resnet50",
        r"model.weights=[C:\new weights\é.pth]",
    )
    assert config.data.exclude == ["007", "NA", "null", "true", "1e3", "1.10", "żółw", "kid's bike", "a,b"]
    assert config.data.merge == {"1": ["01", "02"], "żółw wodny": ["NA"]}
    assert (config.model.backbones, config.model.weights) == (["resnet50"], [r"C:\new weights\é.pth"])
    assert settings("data.merge.bird=[1.10,crow]").data.merge == {"bird": ["1.10", "crow"]}


def test_a_sweep_splits_only_at_commas_outside_brackets_and_existing_paths(tmp_path):
    (folder := tmp_path / "a, b").mkdir()
    jobs = swept(f"data.root={folder}", r"data.group=\d{1,3}", "data.exclude=[],[007,é]", "data.test=é x,007")
    assert [(job.data.exclude, job.data.test) for job in jobs] == list(
        product([[], ["007", "é"]], ["é x", "007"])
    )
    assert {(job.data.root, job.data.group) for job in jobs} == {(str(folder.resolve()), r"\d{1,3}")}


def test_paths_become_absolute_and_a_linked_file_keeps_its_ending(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    Path("blob").touch()
    try:
        Path("model.safetensors").symlink_to("blob")
    except OSError:
        pytest.skip("this system allows no links")
    config = settings("experiment=quick", "data.root=photos", "model.weights=[model.safetensors]")
    assert config.data.root == str(tmp_path.resolve() / "photos")
    assert config.model.weights == [str(tmp_path.resolve() / "model.safetensors")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_an_own_file_builds_on_a_recipe_and_yields_to_the_command_line(tmp_path, encoding):
    (file := tmp_path / "my recipe, é.yaml").write_text(
        "defaults:\n  - mixup_weather\n  - override /balance: sqrt\nnumMixUp: 3\nseed: 4\n"
        "optim:\n  lr: 1e-2\ndata:\n  exclude: [007, no, żółw]\n  merge:\n    1: [1.10, 2]\n",
        encoding=encoding,
    )
    config = settings(f"experiment={file}", "seed=5")
    assert (config.numMixUp, config.seed, config.balance.name) == (3, 5, "sqrt")
    assert (config.optim.lr, config.optim.batch_size, config.optim.time_decay) == (0.01, 25, 0.01)
    assert (config.data.exclude, config.data.merge) == (["007", "no", "żółw"], {"1": ["1.10", "2"]})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("defaults: [finetune]\noptim:\n  lrr: 1", "Did you mean optim.lr?"),
        ("defaults: [finetune]\nnum_mix_up: 3", "Did you mean numMixUp?"),
        ("defaults: [finetune]\nmix: cutmix", "- override /mix: cutmix"),
        ("defaults: [finetune]\noptim.lr: 0.1", "on a line of its own"),
        ("defaults: [best]\noptim:\n  lr: 0.1", "optim.lr=0.1 has no effect"),
        ("defaults: [best, override /balance: sqrt]", "balance=sqrt has no effect"),
        ("defaults: finetune", "must be a list"),
        ("defaults: [finetun]", "finetun"),
        ("seed: [", "not valid YAML"),
        ("", "holds no settings"),
    ],
)
def test_mistakes_in_an_own_file(tmp_path, content, expected):
    (file := tmp_path / "mine.yaml").write_text(content)
    assert expected in refusal(f"experiment={file}")


def test_config_dir_and_cfg_job(tmp_path, capsys):
    (folder := tmp_path / "my conf, é" / "experiment").mkdir(parents=True)
    start = "# @package _global_\ndefaults: [finetune, _self_]\n"
    (folder / "mine.yaml").write_text(start + "numMixUp: 3")
    shown = printed(capsys, "--config-dir", folder.parent, "experiment=mine", "seed=2")
    assert shown == settings(FINETUNE, "numMixUp=3", "seed=2").to_plain() | {"experiment": "mine"}
    (folder / "octal.yaml").write_text(start + "data:\n  exclude: [007]")
    with pytest.raises(EvenmixError, match="put them in quotes"):
        printed(capsys, "--config-dir", folder.parent, "experiment=octal")


def test_a_config_error_imports_no_torch():
    script = """
import sys
from evenmix.cli import main
for typed in ("trainer.max_epoch=3", "numMixUp=3", "seed=x", "experiment=quick"):
    try:
        main(["train", typed])
    except SystemExit as stop:
        print(stop.code)
print("torch" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1", "1", "1", "1", "False"]


def test_the_manual_has_every_key_with_its_default_and_every_option():
    defaults = dict(flatten(settings().to_plain()))
    rows = dict(re.findall(r"^\| `([\w.]+)` \| ([^|]*) \|", DOCS, re.MULTILINE))
    for key, value in defaults.items():
        assert key in rows or key.startswith("logger.")
        if key != "model.backbones" and key in rows:
            assert yaml.safe_load(rows[key].strip("`")) == value, key
    for group, method in vars(Config()).items():
        for kind in method.choices.values() if isinstance(method, Method) else ():
            assert {f"{group}.{one.name}" for one in fields(kind)} <= rows.keys()
    for group in GROUPS:
        assert not [name for name in options_of(group) if f"`{group}={name}`" not in DOCS]


def test_the_manuals_commands_and_file_compose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.yaml").write_text(
        re.search(r"```yaml\n(defaults.*?)```", DOCS, re.DOTALL)[1], encoding="utf-8"
    )
    commands = re.findall(r"^evenmix train (.*)", DOCS, re.MULTILINE)
    assert commands
    for words in map(shlex.split, commands):
        typed = [word for word in words if "=" in word]
        assert swept(*typed) if "-m" in words else settings(*typed)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("experiment=fast", "no experiment=fast. Choose one of: best, demo"),
        ("model=resnet50", "write model.backbones=resnet50"),
        ("data.root=my photos", "needs quotes"),
        ("output=here", "Did you mean hydra.run.dir?"),
        ("device=cuda", "Did you mean trainer.accelerator?"),
        ("photos/", "write data.root=photos/"),
        ("--data.root photos", "KEY=VALUE, with no dashes"),
        ("resume=absent", "There is no folder absent"),
        ("resume=sweep", f"such as {Path('sweep', '0')}"),
    ],
)
def test_a_newcomers_slip_gets_its_own_advice(typed, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sweep", "0").mkdir(parents=True)
    Path("sweep", "0", "config.yaml").touch()
    with pytest.raises(EvenmixError, match=re.escape(advice)):
        train_command(typed.split())


@pytest.mark.parametrize("kind", ["run", "sweep"])
def test_a_tilde_in_an_output_folder_is_the_home_folder(kind):
    with hydra_session():
        composed = compose(for_hydra([f"hydra.{kind}.dir=~/runs"], sweep=kind == "sweep"))
        assert Path(composed.hydra[kind].dir) == Path.home() / "runs"
