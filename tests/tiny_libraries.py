"""Tiny random models in open_clip's and transformers' formats, and their logits as those libraries compute them."""

import json
import string

import torch
from safetensors.torch import save_file
from torch.nn.functional import normalize

TEXT_CONFIG = {"context_length": 24, "width": 16, "heads": 2, "layers": 2}
VISION_CONFIG = {"image_size": 32, "patch_size": 8, "width": 24, "head_width": 8, "layers": 2}
OPEN_CLIP_CONFIGS = {
    "open_clip-gelu": (
        {"vision_cfg": VISION_CONFIG, "text_cfg": TEXT_CONFIG},
        {"mean": [0.1, 0.5, 0.7], "std": [0.2, 0.3, 0.4], "resize_mode": "longest", "fill_color": 40},
    ),
    "open_clip-layer-scale": (
        {"vision_cfg": VISION_CONFIG | {"ls_init_value": 0.5}, "text_cfg": TEXT_CONFIG | {"no_causal_mask": True}},
        {"interpolation": "bilinear"},
    ),
    "open_clip-siglip": (
        {
            "custom_text": True,
            "init_logit_bias": -10,
            "vision_cfg": {"image_size": 32, "timm_model_name": "tiny_siglip", "timm_pool": "map", "timm_proj": "none"},
            "text_cfg": TEXT_CONFIG
            | {"vocab_size": 80, "hf_tokenizer_name": "unused", "tokenizer_kwargs": {"clean": "canonicalize"}}
            | {"no_causal_mask": True, "pool_type": "last", "proj_bias": True, "context_length": 32},
        },
        {"mean": [0.5] * 3, "std": [0.5] * 3, "resize_mode": "squash"},
    ),
}
MODEL_KINDS = [*OPEN_CLIP_CONFIGS, "transformers-clip", "transformers-siglip"]


def perturb_parameters(model):
    """Randomize the biases and scales, whose initial values, 0 and 1, would hide a bug in applying them."""
    for parameter in model.parameters():
        parameter.detach().add_(0.1 * torch.randn_like(parameter))
    model.logit_scale.detach().fill_(3.5)
    return model


def create_gemma_tokenizer():
    import transformers

    tokens = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *string.ascii_letters, *"▁.,", "▁a", "▁c", "▁d", "▁s"]
    merges = [tuple(token) for token in tokens[-4:]]
    vocabulary = {token: index for index, token in enumerate(tokens)}
    return transformers.GemmaTokenizer(
        vocabulary, merges, add_bos_token=False, add_eos_token=True, padding_side="right"
    )


def register_tiny_timm_model():
    import timm

    def tiny_siglip(pretrained=False, **options):
        options = {name: options[name] for name in ("num_classes", "global_pool") if name in options}
        sizes = {"img_size": 32, "patch_size": 8, "embed_dim": 16, "depth": 2, "num_heads": 2}
        model = timm.models.VisionTransformer(class_token=False, **sizes, **options)
        model.default_cfg = model.pretrained_cfg = {}
        return model

    if not timm.is_model("tiny_siglip"):
        timm.models.register_model(tiny_siglip)


def write_model(kind, directory):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        (write_open_clip_model if kind in OPEN_CLIP_CONFIGS else write_transformers_model)(kind, directory)
    return directory


def write_open_clip_model(kind, directory):
    import open_clip

    register_tiny_timm_model()
    model_config, preprocess_config = OPEN_CLIP_CONFIGS[kind]
    config = {"model_cfg": {"embed_dim": 16} | model_config, "preprocess_cfg": preprocess_config}
    (directory / "open_clip_config.json").write_text(json.dumps(config))
    if "hf_tokenizer_name" in model_config["text_cfg"]:
        create_gemma_tokenizer().save_pretrained(directory)
    model = perturb_parameters(open_clip.create_model(f"local-dir:{directory}"))
    save_file(model.state_dict(), directory / "open_clip_model.safetensors")


def write_transformers_model(kind, directory):
    import transformers

    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    sizes |= {"hidden_act": "gelu"} if kind == "transformers-clip" else {}
    text_config = sizes | {"vocab_size": 80, "max_position_embeddings": 32, "bos_token_id": 78, "eos_token_id": 79}
    vision_config = sizes | {"image_size": 32, "patch_size": 8}
    if kind == "transformers-clip":
        characters = [*string.ascii_lowercase, *".,"]
        tokens = [*characters, *(f"{character}</w>" for character in characters), "<|startoftext|>", "<|endoftext|>"]
        tokenizer = transformers.CLIPTokenizer({token: index for index, token in enumerate(tokens)}, [])
        text_config |= {"eos_token_id": 2}
        config = transformers.CLIPConfig(text_config=text_config, vision_config=vision_config, projection_dim=16)
        model = transformers.CLIPModel(config)
        processor = transformers.CLIPImageProcessorPil(
            size={"shortest_edge": 37}, crop_size=32, image_mean=[0.2, 0.4, 0.6]
        )
    else:
        tokenizer = create_gemma_tokenizer()
        model = transformers.SiglipModel(
            transformers.SiglipConfig(text_config=text_config, vision_config=vision_config)
        )
        processor = transformers.SiglipImageProcessorPil(size={"height": 32, "width": 32}, resample=2)
    for component in (perturb_parameters(model), tokenizer, processor):
        component.save_pretrained(directory)


def load_library_model(directory):
    """Return the library's model, its image transform and its tokenizer."""
    import open_clip
    import transformers

    if (directory / "open_clip_config.json").exists():
        model, transform = open_clip.create_model_from_pretrained(f"local-dir:{directory}")
        return model.eval(), transform, open_clip.get_tokenizer(f"local-dir:{directory}")
    processor = transformers.AutoImageProcessor.from_pretrained(directory, backend="pil")
    tokenizer = transformers.AutoTokenizer.from_pretrained(directory)
    return (
        transformers.AutoModel.from_pretrained(directory),
        lambda image: processor(image, return_tensors="pt").pixel_values[0],
        lambda texts: (
            tokenizer(
                [text.lower() for text in texts], padding="max_length", max_length=32, return_tensors="pt"
            ).input_ids
        ),
    )


@torch.no_grad()
def compute_library_logits(directory, images, sentences):
    model, transform, tokenize = load_library_model(directory)
    pixels, tokens = torch.stack(list(map(transform, images))), tokenize(sentences)
    if not hasattr(model, "encode_text"):
        return model(input_ids=tokens, pixel_values=pixels).logits_per_image
    similarities = normalize(model.encode_image(pixels)) @ normalize(model.encode_text(tokens)).T
    return model.logit_scale.exp() * similarities + (model.logit_bias or 0)
