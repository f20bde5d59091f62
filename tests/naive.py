"""Reference forward passes on clip-anytorch's modules, for testing the optimized encoders."""

import torch
from torch.nn.functional import normalize

from tta_bench.clip_package import clip


def embed_sentences(model, sentences, prompt=None):
    """Embed each sentence padded to 77 tokens. `prompt` replaces the tokens after the start token."""
    tokens = clip.tokenize(sentences).long()
    x = model.token_embedding(tokens)
    if prompt is not None:
        x = torch.cat([x[:, :1], prompt.expand(len(x), -1, -1), x[:, 1 + len(prompt) :]], dim=1)
    x = model.transformer((x + model.positional_embedding).transpose(0, 1)).transpose(0, 1)
    return normalize(model.ln_final(x)[torch.arange(len(x)), tokens.argmax(1)] @ model.text_projection)


def _embed_tokens(visual, pixels, prompt):
    patches = visual.conv1(pixels).flatten(2).transpose(1, 2)
    x = torch.cat([visual.class_embedding.expand(len(pixels), 1, -1), patches], dim=1) + visual.positional_embedding
    return visual.ln_pre(torch.cat([x, prompt.expand(len(pixels), -1, -1)], dim=1)).transpose(0, 1)


def embed_prompted_images(model, pixels, prompt):
    visual = model.visual
    return normalize(visual.ln_post(visual.transformer(_embed_tokens(visual, pixels, prompt))[0]) @ visual.proj)


def embed_read_only_images(model, pixels, prompt):
    """Embed with `prompt`, resetting the patch tokens to those of the unprompted pass before each block."""
    visual = model.visual
    unprompted_tokens, x = _embed_tokens(visual, pixels, prompt[:0]), _embed_tokens(visual, pixels, prompt)
    for block in visual.transformer.resblocks:
        x[1 : len(unprompted_tokens)] = unprompted_tokens[1:]
        unprompted_tokens, x = block(unprompted_tokens), block(x)
    return normalize(visual.ln_post(x[0]) @ visual.proj)
