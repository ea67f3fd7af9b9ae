"""Running on several devices and machines: a worker process for each device.

Lightning's own launcher would run the whole command again, sweep and all, and only once training starts.
These workers get one run's settings, and share its feature extraction too.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from pathlib import Path

from evenmix.errors import EvenmixError
from evenmix.terminal import console, error_console, show_log
from evenmix.training.config import Config, parse_config
from evenmix.training.folder import RunFolder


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


def run_on_devices(config: Config, folder: RunFolder, command: str, started: float) -> None:
    cards = _cards(config)
    if len(cards) * config.trainer.num_nodes == 1:
        with folder.recording():
            from evenmix.training.run import run

            run(config, folder, command, started, cards[0])
        return
    settings = config.to_plain()
    job = {"config": settings, "folder": str(folder.path), "command": command, "started": started}
    settings["trainer"]["devices"] = cards if isinstance(config.trainer.devices, list) else len(cards)
    with ExitStack() as stack:
        workers = [stack.enter_context(_start_worker(job, env)) for env in _environments(config, len(cards))]
        for worker in workers:
            stack.callback(worker.kill)
        while None in (codes := [worker.poll() for worker in workers]) and not any(codes):
            time.sleep(0.1)
        if any(codes):
            time.sleep(1)  # lets the first worker record the reason
            reason = folder.path / "error.txt"
            raise EvenmixError(
                reason.read_text("utf-8").strip() if reason.exists() else "A worker process failed."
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


def _start_worker(job: Mapping[str, object], environment: dict[str, str]) -> subprocess.Popen[bytes]:
    worker = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=subprocess.PIPE, env=environment)
    assert worker.stdin is not None
    worker.stdin.write(json.dumps(job).encode() + b"\n")
    worker.stdin.flush()
    return worker


def _work() -> None:
    job = json.loads(sys.stdin.buffer.readline())

    def end_with_parent() -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the pipe closes, also after a SIGKILL
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    config, folder = parse_config(job["config"]), RunFolder(Path(job["folder"]))
    is_first = os.environ["RANK"] == "0"
    show_log()
    console.quiet = error_console.quiet = not is_first
    try:
        with folder.recording() if is_first else nullcontext():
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
    except EvenmixError as error:
        if os.environ["LOCAL_RANK"] == "0" and not is_first:
            print(error, file=sys.stderr)
        sys.exit(1)


if __name__ == "__main__":
    _work()
