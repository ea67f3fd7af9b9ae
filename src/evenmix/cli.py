"""The `evenmix` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import argparse
import io
import os
import re
import signal
import sys
from collections.abc import Callable, Sequence

import evenmix
from evenmix.data.options import DataOptions
from evenmix.errors import EvenmixError, require_extra
from evenmix.files import user_path
from evenmix.process import tune_process

NEXT_STEPS = """\
to begin:
  evenmix train experiment=demo      try it on a built-in sample
  evenmix train data.root=photos/    train on your pictures, a folder per class
  evenmix label photos/              label pictures that have no labels yet
  evenmix predict RUN new_photos/    use the run folder that training names

`evenmix COMMAND --help` explains each command."""
DATA_HELP = "pictures: a folder, a label table, an archive or its URL"


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    tune_process()
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows a pipe is not UTF-8 by default
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if arguments[:1] == ["train"]:  # Hydra's grammar is not argparse's
            _train(arguments[1:])
        else:
            options = _parse(arguments or ["--help"])
            _show_log()
            options.command(options)
        sys.stdout.flush()
    except EvenmixError as error:
        print(error, file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt as interrupt:
        print(*interrupt.args or ["Stopped."], file=sys.stderr)
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`; Python flushes once more on its way out
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def _parse(arguments: list[str]) -> argparse.Namespace:
    """Commands that read data take `data.KEY=VALUE` beside their flags, so that any advice can be followed."""
    if arguments[0] not in ("audit", "evaluate", "label"):
        return _parser().parse_args(arguments)
    arguments = [place for one in arguments for place in _places(one)]
    sections = "data|model" if arguments[0] == "label" else "data"
    settings = [one for one in arguments if re.match(rf"({sections})\.[\w.]+=", one)]
    others = [one for one in arguments if one not in settings]
    return _parser().parse_args(others, argparse.Namespace(settings=settings))


def _places(word: str) -> list[str]:
    """`data.root=[a,b]` is `a b`."""
    if not re.fullmatch(r"data\.root=\[.*\]", word) or user_path(word.partition("=")[2]).exists():
        return [word.removeprefix("data.root=")]
    from evenmix.config.quoting import read_names

    return read_names(word.partition("=")[2])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="evenmix",
        description="Train an image classifier from a small, imbalanced set of photos.",
        epilog=NEXT_STEPS,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"evenmix {evenmix.__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train a classifier, or a sweep of them")

    def command(name: str, run: Callable[[argparse.Namespace], None], text: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=f"{text[0].upper()}{text[1:]}.")
        added.set_defaults(command=run)
        if run in (_predict, _evaluate, _export, _decide, _serve):
            forms = (
                "a run folder, its model folder, or an ONNX file"
                if run in (_predict, _evaluate)
                else "a run folder, or its model folder"
            )
            added.add_argument("run", type=user_path, metavar="RUN", help=forms)
        return added

    audit = command("audit", _audit, "find duplicates, look-alikes, unreadable files and small classes")
    audit.add_argument("data", nargs="+", metavar="DATA", help=f"{DATA_HELP}; with or without labels")
    audit.add_argument(
        "--output",
        type=user_path,
        metavar="FILE.json",
        help="and FILE.html; default: under outputs/",
    )

    predict = command("predict", _predict, "label new pictures")
    predict.add_argument("pictures", nargs="+", metavar="PICTURES", help="files, folders, archives or URLs")
    predict.add_argument(
        "--output", type=user_path, metavar="FILE.csv", help="default: the terminal, or a pipe"
    )
    predict.add_argument("--top-k", type=int, metavar="K", help="give the K likeliest classes, in order")
    predict.add_argument(
        "--threshold", type=float, default=0.0, metavar="P", help='say "unsure" below this confidence, 0 to 1'
    )
    predict.add_argument(
        "--copy-to", type=user_path, metavar="DIR", help="copy the pictures to a folder per class"
    )

    predict.add_argument(
        "--always-answer", action="store_true", help='give the likeliest class, never "unfamiliar"'
    )

    evaluate = command("evaluate", _evaluate, "score a model on new labelled pictures, with a report")
    evaluate.add_argument("data", nargs="+", metavar="DATA", help=f"labelled {DATA_HELP}")
    evaluate.add_argument(
        "--output", type=user_path, metavar="DIR", help="default: a new folder under outputs/"
    )
    evaluate.add_argument(
        "--part",
        choices=("train", "val", "test", "all"),
        help="default: the test part if DATA has one, else all",
    )

    label = command("label", _label, "label photos on a local page, the most useful ones first")
    label.add_argument("data", nargs="+", metavar="DATA", help=f"{DATA_HELP}; with or without labels")
    label.add_argument("--classes", default="", metavar="A,B,C", help="default: those of the labels so far")
    label.add_argument(
        "--labels", default="labels.csv", metavar="FILE.csv", help="the table; default: labels.csv"
    )
    label.add_argument("--next", type=int, metavar="N", help="no page: list the N pictures to label next")
    label.add_argument(
        "--output", type=user_path, metavar="FILE.csv", help="for --next; default: the terminal, or a pipe"
    )

    for reader in (audit, evaluate):
        reader.add_argument(
            "--labels", metavar="FILE", help="a table that adds to and overrides DATA's labels"
        )
    for reader in (audit, evaluate, label):
        data = reader.add_argument_group("reading DATA (or give the data.KEY=VALUE settings of training)")
        data.add_argument("--layout", default="auto", help="auto, folders, top, leaf, names, table or none")
        data.add_argument("--pattern", metavar="REGEX", help="its first group is the label in a file name")
        data.add_argument(
            "--group", metavar="REGEX", help="on the path, or a table's column: related pictures; or none"
        )
        data.add_argument(
            "--group-similar",
            choices=("true", "false"),
            default="true",
            help="group look-alikes; default: true",
        )
        data.add_argument("--pictures", metavar="DIR", help="a table's pictures, if they are not beside it")
        data.add_argument(
            "--column",
            action="append",
            default=[],
            type=_pair,
            metavar="ROLE=HEADING",
            help="as label=species",
        )
        data.add_argument(
            "--exclude", action="extend", nargs="+", default=[], metavar="CLASS", help="classes to leave out"
        )
    serve = command("serve", _serve, "try a model on a local page, or through POST /predict")
    for server in (serve, label):
        server.add_argument(
            "--port", type=int, default=8000, metavar="N", help="default: 8000; 0 takes any free one"
        )
        server.add_argument(
            "--host", default="127.0.0.1", help="default: this machine alone; 0.0.0.0 is the whole network"
        )
    for runner in (predict, evaluate, serve, label):
        runner.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or mps")
    for runner in (predict, evaluate, serve):
        runner.add_argument(
            "--precision", default="32", help="32 (the default), bf16, 16, or auto for the fastest one here"
        )

    compare = command("compare", _compare, "tell whether the settings of several runs really differ")
    compare.add_argument(
        "runs", nargs="+", type=user_path, metavar="RUN_OR_SWEEP", help="folders, searched for runs"
    )
    compare.add_argument(
        "--output", type=user_path, metavar="DIR", help="default: the sweep, or under outputs/"
    )
    compare.add_argument("--baseline", metavar="KEY=VALUE", help="as numMixUp=1; default: the first setting")
    compare.add_argument(
        "--part", choices=("test", "val"), default="test", help="default: test; choose a setting on val"
    )

    export = command("export", _export, "write a model as one ONNX file")
    export.add_argument("--output", type=user_path, metavar="FILE.onnx", help="default: model.onnx in RUN")

    export.add_argument(
        "--int8", action="store_true", help="a quarter of the size, with its own score measured"
    )
    export.add_argument(
        "--answer", action="store_true", help='with the decision: "unfamiliar" and the operating point'
    )

    decide = command("decide", _decide, "choose what a saved model must catch, without training again")
    decide.add_argument("--normal", metavar="CLASS", help="the class that needs no action")
    target = decide.add_mutually_exclusive_group()
    target.add_argument(
        "--recall", metavar="R", help="the share to catch, as 0.95; without a normal class, {rust:0.95}"
    )
    target.add_argument("--cost", metavar="C", help="of a miss in false alarms, as 10; or {rust:10}")

    cache = command("cache", _cache, "show where the cache is and how large")
    cache.add_argument("--clear", action="store_true", help="delete all that no running command uses")
    return parser


def _pair(text: str) -> tuple[str, str]:
    role, _, heading = text.partition("=")
    return role, heading


def _data_options(options: argparse.Namespace) -> DataOptions:
    shared = {
        key: getattr(options, key) for key in ("layout", "pattern", "group", "pictures", "exclude", "labels")
    }
    similar = options.group_similar == "true"
    root = options.data if options.data[1:] else options.data[0]
    flagged = DataOptions(root=root, columns=dict(options.column), group_similar=similar, **shared)
    if not options.settings:
        return flagged
    from evenmix.config.compose import with_settings

    return with_settings(flagged, options.settings)


def _show_log() -> None:
    from evenmix.console import show_log

    show_log()


def _train(arguments: list[str]) -> None:
    from evenmix.training.launch import train_command

    _show_log()
    train_command(arguments)


def _audit(options: argparse.Namespace) -> None:
    from evenmix.results.audit import audit_command

    audit_command(_data_options(options), options.output)


def _predict(options: argparse.Namespace) -> None:
    from evenmix.inference.predict import predict_command

    wishes = {
        key: getattr(options, key) for key in ("output", "top_k", "threshold", "copy_to", "always_answer")
    }
    predict_command(
        lambda: evenmix.load(options.run, options.device, options.precision).predictor,
        options.pictures,
        **wishes,
    )


def _evaluate(options: argparse.Namespace) -> None:
    run = evenmix.load(options.run, options.device, options.precision)
    run.evaluate(_data_options(options), options.output, options.part)


def _compare(options: argparse.Namespace) -> None:
    from evenmix.results.compare import compare_runs

    compare_runs(options.runs, options.output, options.baseline, options.part)


def _export(options: argparse.Namespace) -> None:
    evenmix.load(options.run, "cpu").export(options.output, options.int8, options.answer)


def _decide(options: argparse.Namespace) -> None:
    from evenmix.config.quoting import read_names
    from evenmix.inference.decide import decide
    from evenmix.model.options import as_target

    decide(
        options.run,
        options.normal,
        *(as_target(one and read_names(one)) for one in (options.recall, options.cost)),
    )


def _serve(options: argparse.Namespace) -> None:
    require_extra("serve", "starlette", "uvicorn", "python_multipart")
    from evenmix.web.serve import serve

    serve(options.run, options.host, options.port, options.device, options.precision)


def _label(options: argparse.Namespace) -> None:
    from evenmix.labelling.request import Request, default_model

    if options.output and options.next is None:
        raise EvenmixError("--output is for --next. To name the table of labels, write --labels.")
    model = default_model()
    if options.settings:
        from evenmix.config.compose import with_settings

        model = with_settings(model, options.settings)
    request = Request.of(_data_options(options), options.classes, model, options.device)
    if options.next is not None:
        from evenmix.labelling.listing import list_next

        list_next(request, options.next, options.output)
    else:
        require_extra("serve", "starlette", "uvicorn")
        from evenmix.web.label import label

        label(request, options.host, options.port)


def _cache(options: argparse.Namespace) -> None:
    from evenmix.data import cache

    if options.clear:
        cache.clear()
    print(
        f"{cache.cache_folder()} holds {cache.size() / 1e6:,.0f} MB. Set EVENMIX_CACHE to use another folder."
    )
