"""Class positions, checkpoints of methods derived from CoOp, and damaged checkpoints."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import CLASS_NAMES, make_batch, randn
from torch.nn.functional import normalize

import tta_bench
from tta_bench import Checkpoint, UsageError, Views, as_module
from tta_bench.clip_package import clip
from tta_bench.hashing import content_digest
from tta_bench.prompts.checkpoints import CorruptCheckpointError

CONTEXT = 0.02 * randn(5, 128)
PIXELS = make_batch([0, 1], Views()).images.pixels
KGCOOP_TENSORS = {
    "bias_vectors": randn(1, 128),
    "meta_net.linear1.weight": randn(8, 8),
    "meta_net.linear1.bias": randn(8),
}


def save_checkpoint(directory, state=None):
    path = directory / "prompt_learner" / "model.pth.tar-5"
    path.parent.mkdir(parents=True)
    torch.save({"state_dict": state or {"ctx": CONTEXT}}, path)
    return path


@torch.no_grad()
def compute_expected_logits(model, context, name_index):
    embeddings = []
    for name, vectors in zip(CLASS_NAMES, context.expand(3, -1, -1), strict=True):
        tokens = clip.tokenize(f"{'X ' * name_index}{name}{' X' * (len(vectors) - name_index)}.").long()
        hidden_states = model.token_embedding(tokens)
        hidden_states[tokens == clip.tokenize("X")[0, 1]] = vectors
        hidden_states = model.transformer((hidden_states + model.positional_embedding).transpose(0, 1)).transpose(0, 1)
        embeddings.append(normalize(model.ln_final(hidden_states)[:, tokens.argmax()] @ model.text_projection))
    return model.logit_scale.exp() * normalize(model.encode_image(PIXELS)) @ torch.cat(embeddings).T


@pytest.mark.parametrize("context", [CONTEXT, 0.02 * randn(3, 5, 128)], ids=["shared", "class-specific"])
@pytest.mark.parametrize(("position", "name_index"), [("end", 5), ("middle", 2), ("front", 0)])
def test_logits_match_reference_at_each_position(reference_model, tmp_path, context, position, name_index):
    path_with_position = save_checkpoint(tmp_path / f"nctx5_ctp{position}" / "seed1", {"ctx": context})
    moved_path = shutil.copy(path_with_position, tmp_path / "moved.pth")
    expected = compute_expected_logits(reference_model, context, name_index)
    for method, settings in [
        ({"name": "coop", "checkpoint": path_with_position}, {}),
        ({"name": "coop", "checkpoint": moved_path, "class_position": position}, {}),
        ({"name": "coop", "checkpoint": moved_path}, {"class_position": position}),
        ("zeroshot", {"prompts": path_with_position}),
        ("zeroshot", {"prompts": moved_path, "class_position": position}),
    ]:
        logits = as_module(method, reference_model, CLASS_NAMES, **settings)(PIXELS)
        torch.testing.assert_close(logits, expected, atol=1e-4, rtol=0)


def test_position_is_inferred_through_relative_paths_and_links(tmp_path, monkeypatch):
    path = save_checkpoint(tmp_path / "nctx5_ctpmiddle")
    (tmp_path / "link.pth").symlink_to(path)
    (tmp_path / "ctpfront.pth").symlink_to(save_checkpoint(tmp_path / "blobs"))
    monkeypatch.chdir(path.parent)
    paths = [Path(path.name), tmp_path / "link.pth", tmp_path / "ctpfront.pth"]
    assert [Checkpoint(path).class_position.value for path in paths] == ["middle", "middle", "front"]


def test_position_is_read_from_the_log_and_a_conflict_is_rejected(tmp_path):
    plain_path, conflicting_path = save_checkpoint(tmp_path / "seed1"), save_checkpoint(tmp_path / "ctpend")
    for path in (plain_path, conflicting_path):
        (path.parents[1] / "log.txt").write_text("TRAINER:\n  COOP:\n    CLASS_TOKEN_POSITION: front\n")
    assert Checkpoint(plain_path).class_position.value == "front"
    with pytest.raises(UsageError, match="end from its path, front from"):
        _ = Checkpoint(conflicting_path).class_position
    assert Checkpoint(conflicting_path, "middle").class_position.value == "middle"


@pytest.mark.parametrize("method", ["coop:checkpoint=", "zeroshot:prompts="])
def test_class_position_is_in_result_prompts_and_identity(run, tmp_path, method):
    middle_path, end_path = save_checkpoint(tmp_path / "ctpmiddle"), save_checkpoint(tmp_path / "moved")
    middle_result, end_result = run([f"{method}{middle_path}", f"{method}{end_path}"])
    assert middle_result.identity != end_result.identity
    assert middle_result.ece != end_result.ece
    assert ["class_position=middle" in result.prompts for result in (middle_result, end_result)] == [True, False]
    assert run(f"{method}{end_path}", class_position="middle")[0].identity == middle_result.identity
    assert Checkpoint(end_path).digest == content_digest(end_path)


def test_class_position_option_is_part_of_the_method_label(tmp_path):
    method = f"coop:checkpoint={save_checkpoint(tmp_path)}"
    plan = tta_bench.dry_run([method, f"{method},class_position=front"])
    assert [run.method for run in plan.runs] == [method, f"{method},class_position=front"]


def test_read_context_rejects_class_position_other_than_end(tmp_path):
    with pytest.raises(UsageError, match="read_context_texts"):
        tta_bench.read_context(Checkpoint(save_checkpoint(tmp_path / "ctpfront")), CLASS_NAMES, 128)


@pytest.mark.parametrize(
    ("directory", "state"),
    [
        ("ctpmiddle", {"ctx": CONTEXT, **KGCOOP_TENSORS}),
        ("parallel", {"module.prompt_learner.ctx": CONTEXT, "module.prompt_learner.token_suffix": randn(3, 9, 128)}),
    ],
)
def test_coop_reads_kgcoop_and_data_parallel_checkpoints(reference_model, tmp_path, directory, state):
    module = as_module(f"coop:checkpoint={save_checkpoint(tmp_path / directory, state)}", reference_model, CLASS_NAMES)
    torch.testing.assert_close(module(PIXELS), compute_expected_logits(reference_model, CONTEXT, 5), atol=1e-4, rtol=0)


@pytest.mark.parametrize("method", ["coop:checkpoint=", "cocoop:checkpoint=", "zeroshot:prompts="])
@pytest.mark.parametrize("tensor_name", ["prompt_learner.compound_prompts_text.0", "image_encoder.VPT"])
def test_checkpoint_with_deep_or_visual_prompt_tensors_is_rejected(reference_model, tmp_path, method, tensor_name):
    path = save_checkpoint(tmp_path, {"prompt_learner.ctx": CONTEXT, tensor_name: randn(2, 128)})
    with pytest.raises(UsageError, match=f"do not use: {tensor_name.removeprefix('prompt_learner.')}"):
        as_module(f"{method}{path}", reference_model, CLASS_NAMES)


@pytest.mark.parametrize("file_format", ["torch", "safetensors"])
def test_zeroed_tensor_data_raises_corrupt_checkpoint_error(get_tiny_checkpoint, tmp_path, file_format):
    intact_path = (
        get_tiny_checkpoint("coop")
        if file_format == "safetensors"
        else save_checkpoint(tmp_path, {"ctx": randn(16, 128)})
    )
    content = intact_path.read_bytes()
    offset = content.index(Checkpoint(intact_path).tensors["ctx"].numpy().tobytes())
    (path := tmp_path / intact_path.name).write_bytes(content[:offset] + bytes(1024) + content[offset + 1024 :])
    with pytest.raises(CorruptCheckpointError, match="damaged"):
        _ = Checkpoint(path).tensors


def test_top_level_state_dict_saved_without_crc_is_loaded(tmp_path):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"ctx": CONTEXT}, tmp_path / "a.pth")
    finally:
        torch.serialization.set_crc32_options(True)
    assert Checkpoint(tmp_path / "a.pth").tensors["ctx"].equal(CONTEXT)
