"""MADFN: a masked vision transformer on the apex frame, fused with action units.

Its pre-training rebuilds every frame from a quarter of its patches, and then the onset from the apex.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from mer_core.errors import UserError, unknown
from mer_core.methods.base import Method, Predictor, Pretraining, Snapshot, Stage, TrainingSet, Weights
from mer_core.methods.inputs import ApexAndFrames, ApexAndUnits, HeadSettings, Units, UnitSettings

if TYPE_CHECKING:
    from torch import Tensor, optim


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
    import timm
    import torch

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


def downloaded(weights: str) -> Path | None:
    import huggingface_hub

    file = huggingface_hub.try_to_load_from_cache(f"timm/{weights}", "model.safetensors")
    return Path(file) if isinstance(file, str) else None


@cache
def download(weights: str) -> Path:
    import huggingface_hub

    if file := downloaded(weights):
        return file
    try:
        return Path(huggingface_hub.hf_hub_download(f"timm/{weights}", "model.safetensors"))
    except Exception as error:  # its HTTP library has errors of its own, and has changed between versions
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UserError(
            f"cannot download timm/{weights} from Hugging Face ({cause}). "
            "Try again when connected, or use --set imagenet=false"
        ) from None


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

    def without_downloads(self) -> Self:
        return self.but(imagenet=False)

    def encoder(self, load_imagenet: bool = False) -> Any:
        import timm

        from mer_core.models.masked_vit import MaskedEncoder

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
            source = {"file": str(download(vit.weights)), "custom_load": False}
            options |= {"pretrained": True, "pretrained_cfg_overlay": source}
        model = timm.create_model(vit.weights or "vit_tiny_patch16_224", **options)
        return MaskedEncoder(model, self.mask)


class ReconstructionSettings(HeadSettings, ImagePath):
    frames_per_clip: PositiveInt | None = None  # in the first stage; all of them by default
    frame_epochs: NonNegativeInt = 5
    onset_epochs: NonNegativeInt = 50
    pretraining_rate: PositiveFloat = 1e-4
    pretraining_batch_size: PositiveInt = 32


class Reconstruction(ReconstructionSettings, Pretraining):
    name: ClassVar[str] = "reconstruction"

    @property
    def inputs(self) -> ApexAndFrames:
        return ApexAndFrames(size=self.size, count=self.frames_per_clip, head=self.head)

    @property
    def rounds(self) -> int:
        return self.frame_epochs + self.onset_epochs

    @property
    def _decoder(self) -> tuple[int, int]:
        """Width and depth: light beside a large encoder."""
        return min(256, self.vit.width), min(4, self.vit.depth)

    @property
    def weight_bytes(self) -> int:
        return 4 * self.vit.parameters

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        width, depth = self._decoder
        images = self.frame_epochs * sum(len(clip) - 1 for clip in inputs) + self.onset_epochs * len(inputs)
        return images * (self.encoder_flops + 6 * 12 * depth * width**2 * self.patches)

    def network(self, load_imagenet: bool = False) -> Any:
        from mer_core.models.masked_vit import MaskedAutoencoder

        return MaskedAutoencoder(self.encoder(load_imagenet), *self._decoder)

    def restore(self, weights: Weights) -> Any:
        from mer_core.training import NetworkPredictor

        return NetworkPredictor(self.network()).load(weights).network

    def fit(
        self, inputs: Sequence[np.ndarray], seed: int, device: str, checkpoint: Weights | None = None
    ) -> Iterator[Snapshot]:
        from mer_core.methods.pretraining import pretrain

        return pretrain(self, inputs, seed, device, checkpoint)


class MadfnUnits(UnitSettings, Method):
    """MADFN without the image: its own path for action units, its loss and its training.

    What the transformer adds is the gap between MADFN and this. Get it as `madfn.without_image`.
    """

    name: ClassVar[str] = "madfn-units"
    left_open: ClassVar[frozenset[str]] = frozenset(
        {"units", "sides", "head", "focal_gamma", "epochs", "batch_size", "head_rate"}
    )

    focal_gamma: NonNegativeFloat = 2
    # The paper gives none of these.
    balanced: bool = False
    epochs: PositiveInt = 30
    batch_size: PositiveInt = 16
    head_rate: PositiveFloat = 3e-3  # of the heads, the unit embedding and the mask's scorer

    @property
    def inputs(self) -> Any:
        return self.shared_with(Units)

    @property
    def unit_count(self) -> int:
        return self.shared_with(Units).length

    def network(self, classes: int = 3) -> Any:
        from mer_core.models.madfn import unit_network

        return unit_network(self.unit_count, classes)

    def make_optimiser(self, network: Any) -> optim.Optimizer:
        from mer_core.training import adamw

        return adamw([(network, self.head_rate)])

    def rate_factor(self, epochs_done: float) -> float:
        from mer_core.training import warm_cosine

        return warm_cosine(self.epochs)(epochs_done)

    def batch_loss(
        self, network: Callable, inputs: Sequence[Tensor], targets: Tensor, class_weights: Tensor
    ) -> Tensor:
        from mer_core.models.madfn import focal_loss

        weights = class_weights if self.balanced else None
        return focal_loss(network(*inputs), targets, self.focal_gamma, weights)

    def starting_network(self, training: TrainingSet) -> Any:
        return self.network(training.classes)

    def predictor(self, network: Any, figures: Tensor | None = None) -> Any:
        from mer_core.training import NetworkPredictor

        return NetworkPredictor(network, figures)

    def fit(self, training: TrainingSet, device: str) -> Iterator[Predictor]:
        import torch

        from mer_core.training import fit_network

        torch.manual_seed(training.seed)
        return fit_network(self, self.starting_network(training).to(device), training, device)

    def restore(self, weights: Weights, classes: int) -> Predictor:
        return self.predictor(self.network(classes)).load(weights)

    @property
    def rounds(self) -> int:
        return self.epochs

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return 1e6 * self.epochs * len(inputs)


class Madfn(ReconstructionSettings, MadfnUnits):
    """A masked vision transformer on the apex frame, fused with action units.

    The architecture's defaults are the paper's. The training settings are ours, because the paper gives
    none. docs/params.md lists them all.

    Parameters
    ----------
    backbone : str
        "L/16", another size, or the name of a timm ViT.
    mask : "learned", "block", "grid", "random" or "none"
    fusion : "audf-e", "audf", "concatenate", "sum", "multiply" or "none"
    units : "estimated" or "annotated"
        Annotated units make it an oracle.
    frame_epochs, onset_epochs, epochs : int
        Of the two stages of pre-training, and of fitting.
    balanced : bool
        Whether each class weighs the same in the loss.
    """

    name: ClassVar[str] = "madfn"
    varied_in_paper: ClassVar[frozenset[str]] = frozenset({"backbone", "mask", "fusion"})
    left_open: ClassVar[frozenset[str]] = MadfnUnits.left_open | {
        *("imagenet", "literal", "encoder_rate", "gate_rate", "blend_rate"),
        *("frames_per_clip", "frame_epochs", "onset_epochs", "pretraining_rate", "pretraining_batch_size"),
    }

    fusion: Literal["none", "concatenate", "sum", "multiply", "audf", "audf-e"] = "audf-e"
    renorm: bool = True  # eq. 16, in AUDF and AUDF-E alike
    literal: bool = False  # eq. 16 as printed, and gates that do not start at zero
    encoder_rate: PositiveFloat = 5e-5
    # The gates and eq. 16's blend start at zero. Adam moves them by about their rate at each step.
    gate_rate: PositiveFloat = 1e-3
    blend_rate: PositiveFloat = 1e-2

    @property
    def inputs(self) -> ApexAndUnits:
        units = None if self.fusion == "none" else self.shared_with(Units)
        return ApexAndUnits(size=self.size, units=units, head=self.head)

    @property
    def reconstruction(self) -> Reconstruction:
        return self.shared_with(Reconstruction)

    @property
    def pretraining(self) -> Reconstruction | None:
        """With no mask there is nothing to fill in."""
        return self.reconstruction if self.reconstruction.rounds and self.mask != "none" else None

    @property
    def as_published(self) -> bool:
        """The paper gives no epochs, but it does have both stages of pre-training."""
        return super().as_published and (self.mask == "none" or bool(self.frame_epochs and self.onset_epochs))

    @property
    def without_image(self) -> MadfnUnits:
        return self.shared_with(MadfnUnits)

    def network(self, classes: int = 3, load_imagenet: bool = False) -> Any:
        from mer_core.models.madfn import MadfnNetwork

        encoder, units = self.encoder(load_imagenet), self.unit_count
        return MadfnNetwork(encoder, classes, units, self.fusion, self.literal, self.renorm)

    def starting_network(self, training: TrainingSet) -> Any:
        import torch

        from mer_core.training import as_tensors

        network = self.network(training.classes, load_imagenet=not training.pretrained)
        if training.pretrained:
            network.encoder.load_state_dict(as_tensors(training.pretrained, "encoder."))
        elif self.from_scratch:
            network.encoder.centre_on(torch.as_tensor(training.inputs["image"].copy()))
        return network

    def make_optimiser(self, network: Any) -> optim.Optimizer:
        import torch

        from mer_core.training import adamw

        blends = [each for name, each in network.fusers.named_parameters() if name.endswith("blend")]
        return adamw(
            [
                (network.encoder.vit, self.encoder_rate),
                (torch.nn.ParameterList(blends), self.blend_rate),
                (network.fusers, self.gate_rate),
                (network, self.head_rate),
            ]
        )

    @property
    def weight_bytes(self) -> int:
        return int(4.4 * self.vit.parameters)

    def flops(self, inputs: Sequence[np.ndarray]) -> float:
        return self.epochs * len(inputs) * self.encoder_flops
