"""The vision transformers that MADFN can be built on, and the settings of its image path."""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from mer_core import deferred
from mer_core.errors import UserError, unknown
from mer_core.methods.base import Stage


@dataclass(frozen=True)
class Backbone:
    patch: int
    depth: int
    width: int
    heads: int
    weights: str = ""  # timm's name for the model with its ImageNet weights

    @property
    def parameters(self) -> int:
        """Those of the blocks, which are nearly all."""
        return 12 * self.depth * self.width**2


BACKBONES = {
    # Small enough for a laptop. They have no ImageNet weights.
    "nano": Backbone(4, 1, 32, 2),
    "micro": Backbone(4, 2, 48, 3),
    "mini": Backbone(4, 3, 64, 4),
    "Ti/16": Backbone(16, 12, 192, 3, "vit_tiny_patch16_224.augreg_in21k_ft_in1k"),
    "S/16": Backbone(16, 12, 384, 6, "vit_small_patch16_224.augreg_in21k_ft_in1k"),
    "B/16": Backbone(16, 12, 768, 12, "vit_base_patch16_224.augreg_in21k_ft_in1k"),
    "L/16": Backbone(16, 24, 1024, 16, "vit_large_patch16_224.augreg_in21k_ft_in1k"),
    "H/14": Backbone(14, 32, 1280, 16, "vit_huge_patch14_224.orig_in21k"),
}
_LADDERS = (("B/16", "L/16", "H/14"), ("Ti/16", "S/16", "B/16"), ("nano", "micro", "mini"))


@cache
def find_backbone(name: str) -> Backbone:
    if name in BACKBONES:
        return BACKBONES[name]
    timm, torch = deferred.timm, deferred.torch

    if name not in (known := timm.list_pretrained(["vit_*", "deit*"])):
        raise UserError(unknown("backbone", name, [*BACKBONES, *known]))
    with torch.device("meta"):
        vit: Any = timm.create_model(name)
    if (
        type(vit).__name__ != "VisionTransformer"
        or vit.cls_token is None
        or "Hybrid" in type(vit.patch_embed).__name__
    ):
        raise UserError(f"{name} is not a plain ViT with a class token")
    return Backbone(
        vit.patch_embed.patch_size[0], len(vit.blocks), vit.embed_dim, vit.blocks[0].attn.num_heads, name
    )


def _downloaded(weights: str) -> Path | None:
    file = deferred.huggingface_hub.try_to_load_from_cache(f"timm/{weights}", "model.safetensors")
    return Path(file) if isinstance(file, str) else None


@cache
def _download(weights: str) -> Path:
    if file := _downloaded(weights):
        return file
    try:
        return Path(deferred.huggingface_hub.hf_hub_download(f"timm/{weights}", "model.safetensors"))
    except Exception as error:  # its HTTP library has errors of its own, and has changed between versions
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"cannot download timm/{weights} from Hugging Face ({cause}). "
            "Try again when connected, or use --set imagenet=false"
        ) from None


@cache
def _digest(weights: str) -> str:
    with _download(weights).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


class ImagePath(Stage):
    """What pre-training and fitting have in common."""

    mixed_precision: ClassVar[bool] = True

    backbone: str = "L/16"
    imagenet: bool = True  # start from the backbone's pretrained weights, if it has any
    size: int = Field(default=224, ge=16, le=1024)
    mask: Literal["none", "block", "grid", "random", "learned"] = "learned"

    @model_validator(mode="after")
    def _patches_fit(self) -> Self:
        if self.size % (2 * self.vit.patch):
            raise ValueError(
                f"size must be a multiple of {2 * self.vit.patch} for the backbone {self.backbone}"
            )
        return self

    @property
    def vit(self) -> Backbone:
        return find_backbone(self.backbone)

    @property
    def from_scratch(self) -> bool:
        return not (self.imagenet and self.vit.weights)

    @property
    def patches(self) -> int:
        return (self.size // self.vit.patch) ** 2

    @property
    def encoder_flops(self) -> float:
        """Forward and backward, for one image."""
        return 6 * self.vit.parameters * (1 + self.patches / (1 if self.mask == "none" else 4))

    @property
    def uses_device(self) -> bool:
        return True

    @property
    def comparable_backbones(self) -> tuple[str, ...]:
        """Three sizes to compare, with this one among them."""
        return next((sizes for sizes in _LADDERS if self.backbone in sizes), (self.backbone,))

    def outside_key(self, may_download: bool = True) -> str:
        if self.from_scratch:
            return ""
        if not (may_download or _downloaded(self.vit.weights)):
            return f"{self.vit.weights}, not yet downloaded"
        return _digest(self.vit.weights)

    def without_downloads(self) -> Self:
        return self.but(imagenet=False)

    def encoder(self, load_imagenet: bool = False) -> Any:
        vit, options = self.vit, dict[str, Any](num_classes=0, global_pool="token", img_size=self.size)
        if not vit.weights:
            options |= {
                "patch_size": vit.patch,
                "depth": vit.depth,
                "embed_dim": vit.width,
                "num_heads": vit.heads,
            }
        elif load_imagenet and self.imagenet:
            # Older versions of timm take any file of these models for Google's .npz, unless told not to.
            source = {"file": str(_download(vit.weights)), "custom_load": False}
            options |= {"pretrained": True, "pretrained_cfg_overlay": source}
        model = deferred.timm.create_model(vit.weights or "vit_tiny_patch16_224", **options)
        return deferred.encoder.MaskedEncoder(model, self.mask)
