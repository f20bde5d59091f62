"""Worker processes that write their output to shared buffers, which are reused to avoid page faults."""

import gc
import mmap
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import UsageError

type WriteFunction[Task, Header] = Callable[[Task, NDArray[np.uint8]], tuple[Header, int]]
"""Writes a task's output to a buffer. Returns a picklable header, and the number of bytes written."""

SPARE_BUFFER_COUNT = 2

_run_task: Callable[[Any, int], tuple[Any, int]]
"""In a worker process, the function that runs a task on the buffer with a given index."""


def copy_bytes(buffer: NDArray[np.uint8], pin_memory: bool) -> Tensor:
    tensor = torch.empty(len(buffer), dtype=torch.uint8, device="cpu", pin_memory=pin_memory)
    np.copyto(tensor.numpy(), buffer)  # Unlike torch, NumPy starts no threads that would compete with the workers.
    return tensor


@contextmanager
def start_workers[Task, Header](
    write: WriteFunction[Task, Header], worker_count: int, buffer_bytes: int, pin_memory: bool
) -> Iterator[Callable[[Task], Future[tuple[Header, Tensor]]]]:
    """Fork the workers, and yield a function that submits a task. Its future holds the header and the written bytes."""
    # Anonymous mappings are not limited by the size of /dev/shm, and only their written pages use memory.
    buffers = [np.frombuffer(mmap.mmap(-1, buffer_bytes), np.uint8) for _ in range(worker_count + SPARE_BUFFER_COUNT)]
    free_indices: SimpleQueue[int] = SimpleQueue()
    for index in range(len(buffers)):
        free_indices.put(index)
    initializer_arguments = os.getpid(), lambda task, index: write(task, buffers[index])
    processes = ProcessPoolExecutor(
        worker_count, multiprocessing.get_context("fork"), _initialize_worker, initializer_arguments
    )
    threads = ThreadPoolExecutor(len(buffers))

    def load_output(task: Task) -> tuple[Header, Tensor]:
        index = free_indices.get()
        try:
            header, byte_count = processes.submit(_call_task, task, index).result()
            return header, copy_bytes(buffers[index][:byte_count], pin_memory)
        except BrokenProcessPool as error:
            raise UsageError("An image worker was killed, perhaps for lack of memory. Lower --workers.") from error
        finally:
            free_indices.put(index)

    try:
        processes.submit(int)  # The first task forks all workers. Fork before `threads` starts any thread.
        yield lambda task: threads.submit(load_output, task)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        processes.shutdown(cancel_futures=True)
        threads.shutdown()


def _call_task(task: object, buffer_index: int) -> tuple[Any, int]:
    return _run_task(task, buffer_index)


def _initialize_worker(parent_pid: int, run_task: Callable[[Any, int], tuple[Any, int]]) -> None:
    global _run_task
    _run_task = run_task
    gc.freeze()  # Collecting an inherited CUDA tensor would abort the process.
    torch.set_num_threads(1)
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_DFL)

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=exit_with_parent, daemon=True).start()
