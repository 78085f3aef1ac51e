"""MADFN: the masked encoder, fused with action units."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.models.masked_vit import MaskedEncoder

UNIT_WIDTH = 64  # of the action-unit embedding, z_e


class DynamicFusion(nn.Module):
    """AUDF (eq. 12, 13) or, enhanced, AUDF-E (eq. 14, 15), after one block's attention. Both end in eq. 16.

    Unless literal, it starts as the identity. Eq. 16's extra LayerNorm would wreck pretrained features.
    """

    def __init__(self, width: int, enhanced: bool, literal: bool, renorm: bool = True) -> None:
        super().__init__()
        self.enhanced = enhanced
        self.norm = nn.LayerNorm(width)
        self.gate = nn.Linear(UNIT_WIDTH + width if enhanced else UNIT_WIDTH, width)
        self.renorm = nn.LayerNorm(width) if renorm else None
        if renorm:
            self.blend = 1.0 if literal else nn.Parameter(torch.zeros(()))
        if not literal:
            nn.init.zeros_(self.gate.weight)
            nn.init.zeros_(self.gate.bias)

    def forward(self, before: Tensor, attended: Tensor, units: Tensor) -> Tensor:
        """`before` and `attended` are (N, tokens, width), around the attention. `units` is z_e."""
        if self.enhanced:
            units = torch.cat([attended.mean(1), units], dim=1)  # eq. 14, 15
        fused = attended + self.gate(units)[:, None] * self.norm(attended)  # eq. 12, 13
        if self.renorm:
            fused = fused + self.blend * (self.renorm(before + fused) - fused)  # eq. 16
        return fused


def _mlp(width: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, UNIT_WIDTH), nn.GELU(), nn.Linear(UNIT_WIDTH, classes))


def unit_network(units: int, classes: int) -> nn.Module:
    """Return the half of eq. 18 that sees no image."""
    return nn.Sequential(nn.Linear(units, UNIT_WIDTH), _mlp(UNIT_WIDTH, classes))


class MadfnNetwork(nn.Module):
    """Images (N, 3, size, size) in 0..255 and units (N, units) to logits (N, classes)."""

    def __init__(
        self,
        encoder: MaskedEncoder,
        classes: int,
        units: int,
        fusion: str,
        literal: bool = False,
        renorm: bool = True,
    ) -> None:
        super().__init__()
        self.encoder, self.fusion, width = encoder, fusion, encoder.width
        dynamic = fusion in ("audf", "audf-e")
        if fusion != "none":
            self.embed = nn.Linear(units, width if fusion in ("sum", "multiply") else UNIT_WIDTH)
        self.fusers = nn.ModuleList(
            DynamicFusion(width, fusion == "audf-e", literal, renorm) for _ in encoder.vit.blocks if dynamic
        )
        self.head = _mlp(width + UNIT_WIDTH if fusion == "concatenate" else width, classes)
        if dynamic:
            self.unit_head = _mlp(UNIT_WIDTH, classes)

    def forward(self, images: Tensor, units: Tensor, kept: Tensor | None = None) -> Tensor:
        def fuse(number: int, before: Tensor, attended: Tensor) -> Tensor:
            return self.fusers[number](before, attended, embedded)

        embedded = units if self.fusion == "none" else self.embed(units)
        image = self.encoder(images, fuse if self.fusers else None, kept, feed_back=self.training)[0][:, 0]
        match self.fusion:
            case "none":
                return self.head(image)
            case "concatenate":
                return self.head(torch.cat([image, embedded], dim=1))
            case "sum":
                return self.head(image + embedded)
            case "multiply":
                return self.head(image * embedded)
        return self.head(image) + self.unit_head(embedded)  # eq. 18


def focal_loss(logits: Tensor, targets: Tensor, gamma: float, class_weights: Tensor | None = None) -> Tensor:
    """Cross-entropy that counts a clip less the surer the network already is of it."""
    surprise = F.cross_entropy(logits.float(), targets, reduction="none")
    losses = (-torch.expm1(-surprise)).clamp(min=1e-12) ** gamma * surprise
    if class_weights is None:
        return losses.mean()
    return (losses * class_weights[targets]).sum() / class_weights[targets].sum()
