"""A ViT whose linear layers multiply 8-bit integers on a CPU. All other operations stay in fp32."""

import logging
import math
from functools import cache, reduce

import torch
import torch.nn.functional as F
from torch import Tensor

from ..backbones.towers import Block, VisionTower
from ..devices import DeviceConfig
from ..onednn import disable_onednn_dispatch
from .image_encoders import ViTEncoder
from .layers import ScratchBuffer, TransformerBlock

log = logging.getLogger(__name__)

MAX_QUANTIZED_WEIGHT = 127
# oneDNN selects the weights' memory layout for this number of input rows.
TYPICAL_ROW_COUNT = 1600
# The Hadamard rotation mixes groups of at most this many channels.
MAX_ROTATION_SIZE = 16
# This fraction of the mean is added to each channel's magnitude, for channels that are inactive during calibration.
SMOOTHING_FLOOR = 0.3


@cache
def has_int8_instructions() -> bool:
    """Return whether oneDNN uses VNNI or AMX. Without them, its sums of 8-bit products saturate at 16 bits."""
    if not any(map(torch.cpu.get_capabilities().get, ["avx512_vnni", "avx_vnni", "amx_int8"])):
        return False
    # ONEDNN_MAX_CPU_ISA can disable the instructions that the processor reports.
    matrix = OneDNNMatrix(torch.full((64, 64), 127.0), torch.ones(64))
    return bool((matrix(torch.full((64, 64), 255, dtype=torch.uint8)) == 64 * 127 * 255).all())


class OneDNNMatrix:
    """Multiplies uint8 rows by `integers.T * scales`, and returns fp32."""

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), [TYPICAL_ROW_COUNT, integers.shape[1]])
        self._weight = packed, scales, torch.zeros(len(scales), dtype=torch.long)

    def __call__(self, rows: Tensor) -> Tensor:
        # The input and the output have scale 1 and zero point 0. There is no bias and no fused activation.
        return torch.ops.onednn.qlinear_pointwise(
            rows, 1.0, 0, *self._weight, None, 1.0, 0, torch.float32, "none", [], ""
        )


class EmulatedMatrix:
    """Computes the product of `OneDNNMatrix` with fp32 instructions."""

    def __init__(self, integers: Tensor, scales: Tensor) -> None:
        self._integers, self._scales = integers.to(torch.int8), scales

    def __call__(self, rows: Tensor) -> Tensor:
        return F.linear(rows.float(), self._integers.float()).mul_(self._scales)


class Int8Linear:
    """Computes `output_scale * (input_scale * x @ weight.T + bias)` for `x` of shape [images, tokens, width].

    The first call calibrates the layer. Each token has its own quantization scale, so images do not affect each other.
    Three steps reduce the quantization error:

    - The first token and the image's mean token are multiplied in fp32, because attention does not average out their
      errors. Only the other tokens' differences from the mean are quantized.
    - Each channel's magnitude is divided equally between the input and the weight, as in SmoothQuant.
    - A Hadamard rotation of the input and the weight distributes each outlier over a group of channels.
    """

    def __init__(
        self, weight: Tensor, bias: Tensor, buffer: ScratchBuffer, input_scale: float = 1, output_scale: float = 1
    ) -> None:
        self._weight, self._bias, self._scale = weight, output_scale * bias, input_scale * output_scale
        self._buffer = buffer
        self._matrix: OneDNNMatrix | EmulatedMatrix | None = None
        self._rotation = create_hadamard_matrix(math.gcd(weight.shape[1], MAX_ROTATION_SIZE))

    def __call__(self, x: Tensor) -> Tensor:
        mean = x[:, 1:].mean(1, keepdim=True)
        if self._matrix is None:
            self._matrix = self._quantize_weight(x[:, 1:] - mean)
        fp32_rows = torch.cat([x[:, :1], mean], 1).flatten(0, 1)
        fp32_output = torch.addmm(self._bias, fp32_rows, self._weight.T, alpha=self._scale).unflatten(0, (-1, 2))
        integers, scales, minimums = self._quantize_input(x, mean)
        output = self._matrix(integers).unflatten(0, x.shape[:2]).mul_(scales)
        # One product adds the outputs for each token's minimum and for each image's mean.
        offsets = torch.stack([self._weight_sums.expand(len(x), -1), fp32_output[:, 1]], 1)
        output.baddbmm_(F.pad(minimums, (0, 1), value=1), offsets)
        output[:, 0] = fp32_output[:, 0]
        return output

    def _quantize_weight(self, centered_inputs: Tensor) -> OneDNNMatrix | EmulatedMatrix:
        input_norms, weight_norms = (
            tensor.square().mean(0).sqrt() + 1e-8 for tensor in (centered_inputs.flatten(0, 1), self._weight)
        )
        self._smoothing = (weight_norms / (input_norms + SMOOTHING_FLOOR * input_norms.mean())).sqrt()
        smoothed = (self._weight / self._smoothing).reshape(-1, len(self._rotation))
        weight = (smoothed @ self._rotation).view(self._weight.shape)
        scales = weight.abs().amax(1).clamp(min=1e-20) / MAX_QUANTIZED_WEIGHT
        integers, scales = weight.div_(scales[:, None]).round_(), self._scale * scales
        self._weight_sums = integers.sum(1) * scales
        matrix_type = OneDNNMatrix if has_int8_instructions() else EmulatedMatrix
        return matrix_type(integers, scales)

    def _quantize_input(self, x: Tensor, mean: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return one uint8 row per token, and the rows' scales and minimums, each of shape [images, tokens, 1]."""
        buffer = self._buffer.get_output(x, 2 * x.shape[1] * x.shape[2])
        assert buffer is not None
        smoothed, rotated = buffer.view(2, -1, len(self._rotation))
        torch.addcmul(-mean * self._smoothing, x, self._smoothing, out=smoothed.view(x.shape))
        torch.mm(smoothed, self._rotation, out=rotated)
        # This operator quantizes each row in one pass, and appends its fp32 scale and minimum as 8 bytes.
        packed = torch.ops.quantized.embedding_bag_byte_prepack(rotated.view(-1, x.shape[2]))
        scales, minimums = packed[:, -8:].contiguous().view(torch.float32).unflatten(0, x.shape[:2]).chunk(2, -1)
        return packed[:, :-8], scales, minimums


class Int8Block(TransformerBlock):
    """Uses int8 for inputs of shape [images, tokens, width], and fp32 for single tokens and read-only prompts."""

    def __init__(self, block: Block, device_config: DeviceConfig, scratch_buffer: ScratchBuffer) -> None:
        super().__init__(block, device_config, scratch_buffer)
        self._qkv = Int8Linear(self.qkv_weight, self.qkv_bias, scratch_buffer)
        self._out = Int8Linear(self.out_weight.T, self.out_bias, scratch_buffer)
        self._up = Int8Linear(self.up_weight.T, self.up_bias, scratch_buffer, output_scale=self._activation_scale)
        self._down = Int8Linear(self.down_weight.T, self.down_bias, scratch_buffer, 1 / self._activation_scale)

    def project_qkv(self, x: Tensor, allocate: bool = False) -> Tensor:
        return self._qkv(self.attention_norm(x)) if _is_quantized(x) else super().project_qkv(x, allocate)

    def compute_output(self, x: Tensor, attention_output: Tensor) -> Tensor:
        if not _is_quantized(x):
            return super().compute_output(x, attention_output)
        x = self._out(attention_output).add_(x)
        return self._down(self._activate(self._up(self.mlp_norm(x)))).add_(x)


@torch.no_grad()
@disable_onednn_dispatch()
def create_int8_encoder(tower: VisionTower, resolution: int, device_config: DeviceConfig) -> ViTEncoder:
    if not has_int8_instructions():
        log.warning("This CPU has neither VNNI nor AMX, so int8 is emulated, and is slower than --precision fp32.")
    encoder = ViTEncoder(tower, device_config, Int8Block)
    # With a KV cache, the pass also calibrates the last block's keys and values.
    encoder.encode(create_calibration_pixels(resolution), kv_cache=[])
    return encoder


def create_calibration_pixels(resolution: int) -> Tensor:
    """Return two images of seeded noise with equal variance in each octave, like the spectrum of a photo."""
    generator = torch.Generator().manual_seed(0)
    octaves = [torch.randn(2, 3, 2**level, 2**level, generator=generator) for level in range(1, 8)]
    return 0.4 * torch.stack([F.interpolate(octave, resolution, mode="bicubic") for octave in octaves]).sum(0)


def create_hadamard_matrix(size: int) -> Tensor:
    """Return an orthogonal matrix whose entries have equal magnitude. `size` must be a power of two."""
    factors = [torch.tensor([[1.0, 1.0], [1.0, -1.0]])] * (size.bit_length() - 1)
    return reduce(torch.kron, factors, torch.ones(1, 1)) / math.sqrt(size)


def _is_quantized(x: Tensor) -> bool:
    return x.ndim == 3 and x.shape[1] > 1
