"""Running uvicorn in a background thread, and the model in the calling thread."""

import socket
import threading

import uvicorn

from ...model.backends.torch_backend import TorchBackend
from ..limits import Limits
from ..protocol import ServedAccess
from .app import create_app
from .handlers import RequestHandlers
from .jobs import JobManager

# This exceeds the client's keep-alive timeout, so that the server never closes a connection that the client is about to
# reuse.
KEEP_ALIVE_SECONDS = 75


class Server:
    def __init__(
        self, backend: TorchBackend, listener: socket.socket, access: ServedAccess, limits: Limits, token: str | None
    ) -> None:
        address, port = listener.getsockname()[:2]
        host_name = f"[{address}]" if listener.family == socket.AF_INET6 else address
        self.url = f"http://{host_name}:{port}"
        self.handlers = RequestHandlers(backend, access, limits)
        self._jobs, self._listener = JobManager(limits), listener
        config = uvicorn.Config(
            create_app(self.handlers, self._jobs, token, ["localhost", "127.0.0.1", "[::1]", host_name]),
            log_level="warning",
            log_config=None,
            access_log=False,  # A URL may contain a secret.
            server_header=False,
            proxy_headers=False,
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
        self._http = uvicorn.Server(config)

    def run(self) -> None:
        """Process model calls in this thread until it is interrupted or `stop` is called."""
        http_thread = threading.Thread(target=self._http.run, args=([self._listener],), daemon=True)
        http_thread.start()
        try:
            while http_thread.is_alive():
                self.handlers.model_thread.process_next_request(timeout_seconds=0.2)
                self.handlers.uploads.delete_expired()
                self._jobs.finished_jobs.delete_expired()
        finally:
            self.handlers.model_thread.close()
            self.stop()
            http_thread.join()

    def stop(self) -> None:
        self._http.should_exit = True
