"""Building class texts from a CoOp checkpoint or a tuned prompt."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..errors import UsageError, format_truncated_list
from .checkpoints import Checkpoint
from .class_texts import ClassTexts
from .name_matching import match_names
from .text_sources import Sentence, TokenizedTexts, TokenSource
from .tokenizer import ACTIVE_TOKENIZER

# These buffers are ignored, because they depend on the class names and are rebuilt for each dataset.
TOKEN_BUFFERS = {"token_prefix", "token_suffix", "tokenized_prompts"}
COCOOP_TENSORS = {f"meta_net.linear{layer}.{kind}" for layer in (1, 2) for kind in ("weight", "bias")}
# KgCoOp stores these tensors but does not use them in its forward pass.
KGCOOP_UNUSED_TENSORS = {"bias_vectors", "meta_net.linear1.weight", "meta_net.linear1.bias"}


def load_learned_texts(checkpoint: Checkpoint, class_names: Sequence[str], width: int) -> ClassTexts:
    """Return the texts of a CoOp checkpoint, or of a tuned prompt, which must have been tuned for `class_names`."""
    if checkpoint.tuning is None:
        return read_context_texts(checkpoint, class_names, width)
    sentences_by_class = checkpoint.tuning.sentences
    tuned_names = match_names(class_names, sentences_by_class)
    if missing_names := [name for name in class_names if name not in tuned_names]:
        raise UsageError(
            f"{checkpoint.path} was not tuned for {format_truncated_list(missing_names)}. "
            f"Its classes are {format_truncated_list(list(sentences_by_class))}."
        )
    prompt = checkpoint.tensors.get("prompt", torch.empty(0))
    tokenizer = ACTIVE_TOKENIZER.get()

    def is_valid_sentence(sentence: Sentence) -> bool:
        return (
            0 < len(sentence) <= tokenizer.context_length
            and all(-len(prompt) <= token < tokenizer.vocabulary_size for token in sentence)
            and set(tokenizer.end_tokens) <= set(sentence)
        )

    has_valid_sentences = all(group and all(map(is_valid_sentence, group)) for group in sentences_by_class.values())
    if prompt.shape[1:] != (width,) or not has_valid_sentences:
        raise UsageError(f"{checkpoint.path} is damaged: its prompt and its sentences do not match. Save it again.")
    sentences = tuple(sentences_by_class[tuned_names[name]] for name in class_names)
    return ClassTexts(TokenSource(TokenizedTexts(sentences, len(prompt)), tokenizer), learned=prompt)


def read_context_texts(checkpoint: Checkpoint, class_names: Sequence[str], width: int) -> ClassTexts:
    """Return the texts of a CoOp checkpoint, with each class name at the checkpoint's class position."""
    context = _validate_context(checkpoint, class_names, width, conditional=False)
    return ClassTexts.from_context(context, class_names, checkpoint.class_position.value)


def read_context(checkpoint: Checkpoint, class_names: Sequence[str], width: int, conditional: bool = False) -> Tensor:
    """Return the vectors that precede the class name in a CoOp checkpoint (CoCoOp if `conditional` is true)."""
    context = _validate_context(checkpoint, class_names, width, conditional)
    if (position := checkpoint.class_position.value) != "end":
        raise UsageError(
            f"{checkpoint.path} has class_position={position}, and read_context supports only end. "
            "Call tta_bench.read_context_texts instead."
        )
    return context


def _validate_context(checkpoint: Checkpoint, class_names: Sequence[str], width: int, conditional: bool) -> Tensor:
    path, tensors = checkpoint.path, checkpoint.prompt_tensors
    context = tensors.get("ctx")
    if checkpoint.tuning:
        raise UsageError(f"{path} is a tuned prompt. Run it as -m zeroshot --prompts {path}.")
    if context is None or context.ndim not in (2, 3) or context.shape[-1] != width or not context.numel():
        actual_shape = "none" if context is None else list(context.shape)
        raise UsageError(
            f"{path} must contain CoOp's `ctx`, of shape [length, {width}] for this backbone. It has {actual_shape}."
        )
    is_cocoop = any(name.startswith("meta_net.linear2.") for name in tensors)
    supported_names = {"ctx", *TOKEN_BUFFERS, *(COCOOP_TENSORS if is_cocoop else KGCOOP_UNUSED_TENSORS)}
    if unsupported_names := sorted(tensors.keys() - supported_names):
        raise UsageError(
            f"{path} has tensors that CoOp and CoCoOp do not use: "
            f"{format_truncated_list(unsupported_names, max_item_count=3)}. Its `ctx` was "
            "trained together with them, as in MaPLe or PromptSRC, so it needs a method that applies them."
        )
    if is_cocoop != conditional:
        kind = "CoOp" if conditional else "CoCoOp"
        raise UsageError(f"{path} is a {kind} checkpoint. Run it as -m {kind.lower()}:checkpoint={path}.")
    if context.ndim == 3:
        trained_names = checkpoint.record.class_names if checkpoint.record else tuple(class_names)
        matches = match_names(class_names, trained_names)
        if len(context) != len(class_names) or trained_names != tuple(map(matches.get, class_names)):
            raise UsageError(
                f"{path} has a context for each of its own {len(context)} classes, and this dataset has other "
                "classes. Use a checkpoint with one shared context."
            )
    return context
