"""evenmix's own servers, on a free port of the loopback address."""

import threading
import time
from contextlib import contextmanager

import requests
import uvicorn

import evenmix
from evenmix.web.serve import prediction_app
from evenmix.web.server import listen

client = requests.Session()
client.trust_env = False  # no proxy


@contextmanager
def serving(app):
    listener, server = listen("127.0.0.1", 0), uvicorn.Server(uvicorn.Config(app, log_level="error"))
    thread = threading.Thread(target=server.run, args=[[listener]])
    address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread.start()
    while not server.started:
        assert thread.is_alive()
        time.sleep(0.01)
    try:
        yield address
    finally:
        server.should_exit = True
        thread.join()


def running(run):
    return serving(prediction_app(evenmix.load(run, "cpu").predictor, run, "127.0.0.1"))


def post(address, content, **options):
    return client.post(f"{address}/predict", files={"file": ("photo.png", content)}, **options)
