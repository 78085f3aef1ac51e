"""The masked autoencoder that pre-trains MADFN's image path."""

import torch
from timm.layers import build_sincos2d_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.models.encoder import MaskedEncoder


class MaskedAutoencoder(nn.Module):
    def __init__(self, encoder: MaskedEncoder, width: int, depth: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.narrow = nn.Linear(encoder.width, width)
        self.places = nn.Parameter(build_sincos2d_pos_embed([encoder.side] * 2, width, temperature=20))
        self.blocks = nn.Sequential(*(Block(width, width // 16, qkv_bias=True) for _ in range(depth)))
        self.paint = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * encoder.patch**2))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """(N, 3, size, size) in 0..255 to whole images in the encoder's scale, and the patches seen."""
        tokens, kept = self.encoder(images)
        tokens = self.narrow(tokens)
        seen = tokens[:, -kept.shape[1] :]
        canvas = seen.new_zeros(len(seen), *self.places.shape).scatter(
            1, kept[..., None].expand_as(seen), seen
        )
        decoded = self.blocks(torch.cat([tokens[:, :1], canvas + self.places], dim=1))[:, 1:]
        patches = self.paint(decoded).mT.unflatten(2, (self.encoder.side,) * 2)  # (N, 3·patch², side, side)
        return F.pixel_shuffle(patches, self.encoder.patch), kept

    def loss(self, images: Tensor, targets: Tensor) -> Tensor:
        """Mean squared error over the whole image (eq. 4 and 5)."""
        return F.mse_loss(self(images)[0].float(), self.encoder.normalise(targets))

    @torch.no_grad()
    def reconstruct(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """As `forward`, in 0..255."""
        painted, kept = self.eval()(images)
        return (painted * self.encoder.spread + self.encoder.centre).clamp(0, 255), kept
