"""Running on several devices and machines: a worker process for each device.

Lightning's own launcher would run the whole command again, sweep and all, and only once training starts.
These workers get one run's settings, and share its feature extraction too.
"""

import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback
from contextlib import ExitStack, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evenmix.errors import EvenmixError
from evenmix.terminal import console, error_console, show_log
from evenmix.training.config import Config
from evenmix.training.folder import RunFolder
from evenmix.training.parsing import parse_config

FAILED = 1  # a worker's exit status once it has left its reason


def node_rank(config: Config) -> int:
    if config.trainer.num_nodes == 1:
        return 0
    rank = os.environ.get("NODE_RANK") or os.environ.get("SLURM_NODEID") or ""
    if not (rank.isdigit() and os.environ.get("MASTER_ADDR") and os.environ.get("MASTER_PORT")):
        raise EvenmixError(
            "With trainer.num_nodes, set MASTER_ADDR, MASTER_PORT and NODE_RANK on each machine."
        )
    return int(rank)


def is_writer(config: Config) -> bool:
    """Only the first machine writes the run's folder."""
    return node_rank(config) == 0


def from_each_process(value: object) -> list[object]:
    from torch import distributed

    if not distributed.is_initialized():
        return [value]
    values = [value] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def run_on_devices(config: Config, folder: RunFolder, command: str, started: float) -> None:
    with folder.recording() if is_writer(config) else nullcontext():
        cards = _cards(config)
        if len(cards) * config.trainer.num_nodes == 1:
            from evenmix.training.run import run

            run(config, folder, command, started, cards[0])
        else:
            settings = config.to_plain()
            settings["trainer"]["devices"] = cards if isinstance(config.trainer.devices, list) else len(cards)
            job = {"config": settings, "folder": str(folder.path), "command": command, "started": started}
            _run_workers(job, _environments(config, len(cards)))


def _run_workers(job: dict[str, Any], environments: list[dict[str, str]]) -> None:
    """Tell the first failure alone: the others follow from it."""
    with TemporaryDirectory(prefix="evenmix-") as scratch, ExitStack() as stack:
        reason, workers = Path(scratch, "reason"), []
        stack.callback(error_console.show_cursor)  # a killed worker's progress bar leaves it hidden
        for environment in environments:
            workers.append(stack.enter_context(_start_worker(job | {"reason": str(reason)}, environment)))
            stack.callback(workers[-1].kill)
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.1)
        if any(codes):
            was_killed = set(codes) - {None, 0, FAILED}
            text = reason.read_text("utf-8") if reason.exists() and not was_killed else ""
            raise EvenmixError(
                text or "A worker process was killed, perhaps for lack of memory or disk space."
            )


def _cards(config: Config) -> list[int]:
    """This machine's devices, by number."""
    devices = config.trainer.devices
    if devices in ("auto", -1):
        import torch

        devices = 1 if config.trainer.accelerator == "cpu" else max(1, torch.cuda.device_count())
    cards = list(range(devices)) if isinstance(devices, int) else devices
    if not (isinstance(cards, list) and cards and all(isinstance(card, int) for card in cards)):
        raise EvenmixError(
            f"trainer.devices={devices} is not possible. Give a count, a list of cards or auto."
        )
    return cards


def _environments(config: Config, count: int) -> list[dict[str, str]]:
    nodes, node = config.trainer.num_nodes, node_rank(config)
    shared = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // count)), **os.environ}
    if nodes == 1:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared |= {"NODE_RANK": str(node), "WORLD_SIZE": str(count * nodes)}
    return [shared | {"LOCAL_RANK": str(local), "RANK": str(node * count + local)} for local in range(count)]


def _start_worker(job: dict[str, Any], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    worker = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, env=environment)
    assert worker.stdin is not None
    worker.stdin.write(json.dumps(job).encode() + b"\n")
    worker.stdin.flush()
    return worker


def _work(job: dict[str, Any]) -> None:
    config, folder = parse_config(job["config"]), RunFolder(Path(job["folder"]))
    is_first = os.environ["RANK"] == "0"
    show_log()
    console.quiet = error_console.quiet = not is_first
    with folder.keeping_log() if is_first else nullcontext():
        import torch

        from evenmix.training.run import run

        card = _cards(config)[int(os.environ["LOCAL_RANK"])]
        on_cuda = config.trainer.accelerator != "cpu" and card < torch.cuda.device_count()
        if on_cuda:
            torch.cuda.set_device(card)
        has_nccl = on_cuda and torch.distributed.is_nccl_available()
        torch.distributed.init_process_group("cpu:gloo,cuda:nccl" if has_nccl else "gloo")
        run(config, folder, job["command"], job["started"], card)
        torch.distributed.destroy_process_group()


def _explain(error: Exception) -> str:
    if re.search("Connection (closed|reset) by peer|Broken pipe", str(error)):
        return "Another machine of this run has stopped. Its output says why."
    return str(error) if isinstance(error, EvenmixError) else traceback.format_exc()


def _main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    job = json.loads(sys.stdin.buffer.readline())
    reason = Path(job["reason"])

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes, also after a SIGKILL
        shutil.rmtree(reason.parent, ignore_errors=True)
        os._exit(FAILED)

    threading.Thread(target=end_with_parent, daemon=True).start()
    try:
        _work(job)
    except Exception as error:
        try:
            with reason.open("x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(_explain(error))
        except FileExistsError:
            time.sleep(5)  # the parent acts on the end of the worker that failed first
        finally:
            os._exit(FAILED)  # an orderly exit could wait for the other processes


if __name__ == "__main__":
    _main()
