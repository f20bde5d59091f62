"""The named backbones: OpenAI's CLIP models and their Hugging Face repositories."""

DEFAULT_BACKBONE = "ViT-B/16"
WEIGHTS_FILENAME = "open_clip_model.safetensors"
REPOSITORIES = {
    "ViT-B/16": "timm/vit_base_patch16_clip_224.openai",
    "ViT-B/32": "timm/vit_base_patch32_clip_224.openai",
    "ViT-L/14": "timm/vit_large_patch14_clip_224.openai",
    "RN50": "timm/resnet50_clip.openai",
}
HUB_PREFIX = "hf-hub:"
OPENAI_ARCHITECTURE = "openai"
# The `compute_signature` of each model that has OpenAI's architecture. The tiny models are those of tta_bench.testing.
OPENAI_SIGNATURES = {
    "ViT-B/16": (
        "1c7426e8c0e8629adf93eed348a19d6c6b9e40a7c194a29f19c701acbd55c4aa"
        "be68681ec07bd97c214c22191f0158163c65c6d0e1a53b9d19cc9e6ece65e786"
    ),
    "ViT-B/32": (
        "e8e39660d296ac1de5e393673b2f416dfc54c6af0eac99cce57c496ff69f3967"
        "7ab8f56ae975941ce79108da0d130534edfee33c134f42cee9744ee5eea04287"
    ),
    "ViT-L/14": (
        "f2df3adbd43e1a22cc02ef541c5d863ae7edbb186ca202f07f34270e1de110aa"
        "13632b24d09803b026845e138aec9aa0e7df9b89b608e2055f5db44e91287314"
    ),
    "RN50": (
        "b9a382b6a224a3798096dfda3bc73213e216e5860babd6f6a49b550f5b871ffd"
        "a2cdcbf7d15815233e81f334b29161180b2cda69384094e515a5bcb6ad36a452"
    ),
    "tiny vit": (
        "ea9c4acf33ab27aadb30bcfabb044d24f0ce020021135d9f11351fc89274c1ac"
        "b47896f5323e1466cfda22a03b442d039887341dcf0663fe78a862c3964453db"
    ),
    "tiny resnet": (
        "ccaf178adab06df2f81e114ccc3016766fc56ef07979668cfa3d41daebd379f0"
        "e7f18cfff01f06307fc7ff8039fc1f000cfe0e1c01f000c7c39fc600783e0fff"
    ),
}


def is_downloaded_on_demand(backbone: object) -> bool:
    return isinstance(backbone, str) and (backbone in REPOSITORIES or backbone.startswith(HUB_PREFIX))
