"""TPT and C-TPT against reference implementations on the naive encoders."""

import naive
import pytest
import torch
from helpers import CLASS_NAMES, build, make_batch
from torch.distributions import Categorical
from torch.nn.functional import normalize

from tta_baselines.common.entropy import select_confident_views
from tta_baselines.ctpt import CTPT
from tta_baselines.tpt import TPT

SENTENCES = [f"a photo of a {name}." for name in CLASS_NAMES]


def compute_naive_logits(model, pixels, steps, dispersion):
    views = model.logit_scale.exp() * normalize(model.encode_image(pixels))
    prompt = model.token_embedding(naive.clip.tokenize("a photo of a")[0, 1:5]).requires_grad_()
    optimizer = torch.optim.AdamW([prompt], lr=0.005, weight_decay=0.01)
    selected_indices = Categorical(logits=views @ naive.embed_sentences(model, SENTENCES).T).entropy().argsort()[:6]
    for _ in range(steps):
        text_embeddings = naive.embed_sentences(model, SENTENCES, prompt)
        loss = Categorical((views[selected_indices] @ text_embeddings.T).softmax(1).mean(0)).entropy()
        optimizer.zero_grad()
        (loss - dispersion * torch.cdist(text_embeddings, text_embeddings.mean(0, keepdim=True)).mean()).backward()
        optimizer.step()
    return views[0] @ naive.embed_sentences(model, SENTENCES, prompt.detach()).T


@pytest.mark.parametrize(
    ("cls", "tags", "options", "dispersion"),
    [
        (TPT, [], {}, 0),
        (TPT, [], {"steps": 3}, 0),
        (CTPT, [], {}, 50),
        (CTPT, ["imagenet", "imagenet-shift"], {}, 20),
        (CTPT, [], {"dispersion": 0}, 0),
    ],
)
def test_tuned_logits_match_naive_version(backend, reference_model, cls, tags, options, dispersion):
    method = build(cls, backend, tags, **options)
    batch = make_batch(range(5), method.views)
    expected = [
        compute_naive_logits(reference_model, pixels, options.get("steps", 1), dispersion)
        for pixels in batch.views.pixels
    ]
    logits = method.predict(batch)
    torch.testing.assert_close(logits, torch.stack(expected), atol=2e-3, rtol=0)
    assert (logits - method.model.logits(batch.images, method.task.texts)).abs().max() > 0.1


@pytest.mark.parametrize(
    ("tags", "expected"),
    [([], [True, True]), (["imagenet"], [False, False]), (["imagenet", "imagenet-shift"], [False, True])],
)
def test_augmix_default_depends_on_dataset_tags_and_option_overrides_it(backend, tags, expected):
    assert [build(cls, backend, tags).views.augmix for cls in (TPT, CTPT)] == expected
    assert [build(TPT, backend, tags, augmix=value).views.augmix for value in (True, False)] == [True, False]


@pytest.mark.parametrize(("fraction", "expected"), [(0.1, [3]), (0.7, [3, 2]), (1, [3, 2, 1, 0])])
def test_selected_view_count_is_rounded_down_with_minimum_of_one(fraction, expected):
    logits = torch.tensor([[0.0, 0], [1, 0], [0, 2], [3, 0]])
    assert select_confident_views(logits, fraction).tolist() == expected
