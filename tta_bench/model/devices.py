"""Selecting the device, the precision and the number of tokens per forward pass."""

import platform
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch

from ..errors import UsageError, format_unknown_name
from .onednn import OneDNNDispatchMode, get_processor_name, is_onednn_faster

# The floating-point type of each precision. int8 quantizes only the matrix products inside the image encoder.
DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "int8": torch.float32}


@dataclass(frozen=True)
class DeviceConfig:
    device: torch.device
    precision: str

    @property
    def dtype(self) -> torch.dtype:
        return DTYPES[self.precision]

    @property
    def tokens_per_pass(self) -> int:
        """The target number of tokens in one forward pass.

        The number is large enough for full matrix multiplication throughput, and on a CPU small enough for the
        activations to fit in the CPU cache.

        On a GPU, the number depends on total memory and not on free memory, because it affects rounding and must be
        reproducible.
        """
        if self.device.type == "cuda":
            return min(26_000, torch.cuda.get_device_properties(self.device).total_memory // 400_000)
        return 1700 if self.device.type == "cpu" else 8000

    def get_available_bytes(self) -> int:
        """Return the memory budget for retaining intermediate tensors. Tensors beyond the budget are recomputed."""
        if self.device.type != "cuda":
            return 2**31
        unused_bytes = torch.cuda.memory_reserved(self.device) - torch.cuda.memory_allocated(self.device)
        free_bytes, _ = torch.cuda.mem_get_info(self.device)
        return (free_bytes + unused_bytes) // 3

    @property
    def uses_onednn(self) -> bool:
        return self.device.type == "cpu" and is_onednn_faster()

    def create_autograd_context(self) -> AbstractContextManager[object]:
        """Return a context manager that dispatches matrix products to oneDNN on CPUs where oneDNN is faster.

        Use it only around code that computes gradients through CLIP, because the dispatch slows small operations.
        """
        return OneDNNDispatchMode() if self.uses_onednn else nullcontext()  # type: ignore[no-untyped-call]

    def describe_numerics(self) -> list[object]:
        """Return every setting that affects floating-point rounding."""
        if self.device.type == "cpu":
            details = [torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()]
            details += ["oneDNN"] if self.uses_onednn else []
        else:
            details = [torch.backends.cudnn.allow_tf32, torch.backends.cudnn.benchmark]
        return [
            self.describe_device(),
            self.precision,
            torch.__version__,
            torch.get_float32_matmul_precision(),
            *details,
        ]

    def describe_device(self) -> str:
        if self.device.type == "cuda":
            return str(torch.cuda.get_device_name(self.device))
        return f"{platform.machine()} {self.device.type}"

    def describe_processor(self) -> str:
        """Return the CPU's model name and instruction set.

        The instruction set is included because virtual machines report one model name for several CPU generations.
        """
        return f"{get_processor_name() or platform.machine()} ({torch.backends.cpu.get_cpu_capability()})"


def select_device_config(device: str = "auto", precision: str = "auto") -> DeviceConfig:
    available_devices = ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    available_devices = available_devices if torch.cuda.is_available() else []
    available_devices += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if device not in ("auto", *available_devices):
        raise UsageError(f"The device {device!r} is not available here. Choices: auto, {', '.join(available_devices)}.")
    if precision not in ("auto", *DTYPES):
        raise UsageError(format_unknown_name("precision", precision, ["auto", *DTYPES]))
    torch_device = torch.device(available_devices[0] if device == "auto" else device)
    if precision == "auto":
        precision = "fp16" if torch_device.type == "cuda" else "fp32"
    if precision == "int8" and torch_device.type != "cpu":
        raise UsageError(f"--precision int8 runs only on a CPU, and the device is {torch_device}. Add --device cpu.")
    return DeviceConfig(torch_device, precision)
