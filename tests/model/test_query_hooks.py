from copy import deepcopy

import pytest
import torch
from torch.nn.functional import conv2d
from torch.utils.checkpoint import checkpoint

from tta_bench.model.backbones.lookup import resolve_backbone
from tta_bench.model.devices import select_device_config
from tta_bench.model.queries import Queries
from tta_bench.model.restriction import QueryLimitExceededError, create_restricted_model
from tta_bench.testing import tiny_weights

IMAGE_COUNT = 5


def create_image_encoder(kind, queries, max_queries=None):
    backend = resolve_backbone(tiny_weights(kind)).create_backend(select_device_config("cpu"))
    return create_restricted_model(backend, "weights", queries, max_queries).clip.visual


def convert_to_tokens(patches):
    return patches.flatten(2).permute(2, 0, 1)


def run_transformer(visual, pixels):
    return visual.transformer(convert_to_tokens(visual.conv1(pixels)))


def run_blocks(visual, pixels):
    tokens = convert_to_tokens(visual.conv1(pixels))
    for block in visual.transformer.resblocks:
        tokens = block(torch.cat([tokens, tokens[:2]]))


def run_blocks_without_hooks(visual, pixels):
    tokens = convert_to_tokens(conv2d(pixels, visual.conv1.weight, stride=visual.conv1.stride))
    for block in visual.transformer.resblocks:
        tokens = block.forward(tokens)


def run_batch_first(visual, pixels):
    for block in visual.transformer.resblocks:
        block.attn.batch_first = True
    visual.transformer(convert_to_tokens(visual.conv1(pixels)).transpose(0, 1))


def run_checkpointed(visual, pixels):
    checkpoint(visual.transformer, convert_to_tokens(visual.conv1(pixels)), use_reentrant=False).sum().backward()


def run_resnet_stages(visual, pixels):
    features = visual.avgpool(visual.conv3(visual.conv2(visual.conv1(pixels))))
    visual.attnpool(visual.layer4(visual.layer3(visual.layer2(visual.layer1(features)))))


WHOLE_ENCODER_CALLS = [
    lambda visual, pixels: visual(pixels),
    lambda visual, pixels: visual(x=pixels),
    lambda visual, pixels: visual.forward(pixels),
    lambda visual, pixels: deepcopy(visual).forward(pixels),
]
VIT_CALLS = [run_transformer, run_blocks, run_blocks_without_hooks, run_batch_first, run_checkpointed]


@pytest.mark.parametrize(
    ("kind", "run_encoder"),
    [("vit", call) for call in WHOLE_ENCODER_CALLS + VIT_CALLS]
    + [("resnet", call) for call in [*WHOLE_ENCODER_CALLS, run_resnet_stages]],
)
def test_each_image_is_counted_once_and_query_limit_is_enforced(kind, run_encoder):
    queries, pixels = Queries(), torch.zeros(IMAGE_COUNT, 3, 32, 32)
    visual = create_image_encoder(kind, queries, max_queries=2 * IMAGE_COUNT)
    with torch.enable_grad():
        for call_count in (1, 2):
            run_encoder(visual, pixels)
            assert queries == Queries(calls=call_count, images=call_count * IMAGE_COUNT)
        with pytest.raises(QueryLimitExceededError):
            run_encoder(visual, pixels)
    assert queries.images == 2 * IMAGE_COUNT


def test_reused_patch_embeddings_are_counted_once_per_transformer_pass():
    visual = create_image_encoder("vit", queries := Queries())
    tokens = convert_to_tokens(visual.conv1(pixels := torch.zeros(IMAGE_COUNT, 3, 32, 32)))
    for _ in range(3):
        visual.transformer(tokens)
    deepcopy(visual)(pixels)
    assert queries.images == 4 * IMAGE_COUNT
