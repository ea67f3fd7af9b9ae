"""Running on one device, or on several devices and machines with a worker process for each.

Lightning's own launcher would run the whole command again, sweep and all, and only once training starts.
These workers, which torch's elastic launcher starts and stops, get one run's settings and share all its work.
"""

import json
import logging
import os
import re
import shutil
import signal
import socket
import sys
import threading
import traceback
from contextlib import nullcontext, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from filelock import FileLock
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
from torch.distributed.launcher import LaunchConfig, elastic_launch

from evenmix.config.checking import check_config
from evenmix.config.schema import Config
from evenmix.console import console, error_console, show_log
from evenmix.errors import EvenmixError
from evenmix.process import signals_kept, tune_process
from evenmix.run_folder import keeping_log
from evenmix.training.run import run

# The parent and its workers share a scratch folder with these.
JOB, REASON, ALIVE = "job.json", "reason.txt", "alive.lock"


def run_on_devices(config: Config, folder: Path, command: str, started: float) -> None:
    cards, nodes = _cards(config), config.trainer.num_nodes
    if len(cards) * nodes == 1:
        return run(config, folder, command, started, cards[0])
    settings = config.to_plain()
    settings["trainer"]["devices"] = cards if isinstance(config.trainer.devices, list) else len(cards)
    with TemporaryDirectory(prefix="evenmix-") as scratch, FileLock(Path(scratch, ALIVE)), signals_kept():
        Path(scratch, JOB).write_text(json.dumps([settings, str(folder), command, started]))
        launch = LaunchConfig(
            min_nodes=nodes,
            max_nodes=nodes,
            nproc_per_node=len(cards),
            run_id="evenmix",
            rdzv_backend="static",
            rdzv_endpoint=_first_machine(nodes),
            rdzv_configs={"rank": config.trainer.node_rank},
            max_restarts=0,
            logs_specs=DefaultLogsSpecs(scratch),
        )
        logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
        try:
            elastic_launch(launch, sys.executable)("-P", "-m", __name__, scratch)
        except SignalException:
            raise KeyboardInterrupt from None
        except ChildFailedError as error:  # the first failure is told alone: the others follow from it
            was_killed = error.get_first_failure()[1].exitcode < 0 or not Path(scratch, REASON).exists()
            killed = "A worker process was killed, perhaps for lack of memory or disk space."
            raise EvenmixError(killed if was_killed else Path(scratch, REASON).read_text("utf-8")) from None
        finally:
            error_console.show_cursor()  # a killed worker's progress bar leaves it hidden


def _cards(config: Config) -> list[int]:
    """This machine's devices, by number."""
    devices = config.trainer.devices
    if devices in ("auto", -1):
        devices = 1 if config.trainer.accelerator == "cpu" else max(1, torch.cuda.device_count())
    cards = list(range(devices)) if isinstance(devices, int) else devices
    if not (isinstance(cards, list) and cards and all(isinstance(card, int) for card in cards)):
        raise EvenmixError(
            f"trainer.devices={devices} is not possible. Give a count, a list of cards or auto."
        )
    return cards


def _first_machine(nodes: int) -> str:
    if nodes > 1:
        return f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


def _work(scratch: Path) -> None:
    settings, folder, command, started = json.loads((scratch / JOB).read_bytes())
    config, is_first = check_config(settings), os.environ["RANK"] == "0"
    cards = _cards(config)
    card = cards[int(os.environ["LOCAL_RANK"])]
    tune_process()
    show_log()
    console.quiet = error_console.quiet = not is_first
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(max(1, (os.process_cpu_count() or 1) // len(cards)))
    if on_cuda := config.trainer.accelerator != "cpu" and card < torch.cuda.device_count():
        torch.cuda.set_device(card)
    has_nccl = on_cuda and torch.distributed.is_nccl_available()
    torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
    with keeping_log(Path(folder)) if is_first else nullcontext():
        run(config, Path(folder), command, started, card)
    torch.distributed.destroy_process_group()


def _end_with_parent(scratch: Path) -> None:
    """The system frees the parent's lock when it ends, also by SIGKILL."""
    FileLock(scratch / ALIVE).acquire()
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


def _explain(error: Exception) -> str:
    if re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
        return "Another machine of this run has stopped. Its output says why."
    return str(error) if isinstance(error, EvenmixError) else traceback.format_exc()


def _main(scratch: Path) -> None:
    threading.Thread(target=_end_with_parent, args=[scratch], daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # end at once and in silence: the parent speaks
    try:
        _work(scratch)
    except Exception as error:
        with (
            suppress(FileExistsError),
            (scratch / REASON).open("x", encoding="utf-8", errors="replace") as file,
        ):
            file.write(_explain(error))
        os._exit(1)  # an orderly exit could wait for the other processes


if __name__ == "__main__":
    _main(Path(sys.argv[1]))
