"""Running a server in a thread of the test process."""

import threading
from contextlib import contextmanager

from tta_bench.service.limits import Limits
from tta_bench.service.server.api import create_listener
from tta_bench.service.server.http_server import Server


@contextmanager
def run_server(backend, access="embeddings", token=None, **limits):
    with create_listener("127.0.0.1", 0, token) as listener:
        server = Server(backend, listener, access, Limits(**limits), token)
        (thread := threading.Thread(target=server.run)).start()
        try:
            yield server
        finally:
            server.stop()
            thread.join()
