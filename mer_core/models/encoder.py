"""MADFN's image path: a timm ViT that is given only the patches that its mask keeps."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mer_core.models.masks import FixedMask, LearnedMask

Fuse = Callable[[int, Tensor, Tensor], Tensor]  # (block number, its input, after attention) to fused tokens


def take(tokens: Tensor, kept: Tensor) -> Tensor:
    """(N, patches, width) and (N, kept) to (N, kept, width)."""
    return tokens.gather(1, kept[..., None].expand(-1, -1, tokens.shape[2]))


class MaskedEncoder(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, vit: Any, mask: str) -> None:
        super().__init__()
        self.vit = vit
        self.side: int = vit.patch_embed.grid_size[0]  # patches across
        self.patch: int = vit.patch_embed.patch_size[0]
        self.width: int = vit.embed_dim
        self.mask = LearnedMask(self.side, self.width) if mask == "learned" else FixedMask(mask, self.side)
        mean, std = (255 * torch.tensor(vit.pretrained_cfg[name])[:, None, None] for name in ("mean", "std"))
        self.register_buffer("centre", mean.repeat(1, *vit.patch_embed.img_size))
        self.register_buffer("spread", std)

    def centre_on(self, images: Tensor) -> None:
        """With no pretrained weights to suit, start from each face's difference from the mean lighting.

        The mean is kept at 4 × 4 cells, because it is saved with the model and must not show a face.
        """
        cells = F.adaptive_avg_pool2d(images.float().mean(0, keepdim=True), 4)
        self.centre.copy_(F.interpolate(cells, images.shape[2:], mode="bilinear")[0])
        self.spread.fill_((images.float() - self.centre).std().clamp(min=1).item())

    def normalise(self, images: Tensor) -> Tensor:
        return (images.float() - self.centre) / self.spread

    def forward(
        self, images: Tensor, fuse: Fuse | None = None, kept: Tensor | None = None, feed_back: bool = False
    ) -> tuple[Tensor, Tensor]:
        """(N, 3, size, size) in 0..255 to tokens, the class token first, and the kept patches' numbers."""
        vit, prefix, gate = self.vit, self.vit.num_prefix_tokens, None
        content = vit.patch_embed(self.normalise(images))  # (N, patches, width)
        if kept is None:
            kept, gate = self.mask(images, content)
        placed = vit._pos_embed(content)
        z = vit.norm_pre(torch.cat([placed[:, :prefix], take(placed[:, prefix:], kept)], dim=1))
        # The gate acts on the attention that a patch receives, which is how far the patch is present.
        bias = F.pad(gate, (prefix, 0))[:, None, None] if gate is not None and self.training else None
        for number, block in enumerate(vit.blocks):
            normed = block.norm1(z)
            attended = z + block.ls1(block.attn(normed, attn_mask=bias))  # eq. 6
            z = fuse(number, z, attended) if fuse else attended
            z = z + block.ls2(block.mlp(block.norm2(z)))  # eq. 17
        if feed_back and isinstance(self.mask, LearnedMask):
            self.mask.feed_back(kept, _class_attention(block.attn, normed, prefix))
        return vit.norm(z), kept


@torch.no_grad()
def _class_attention(attention: Any, tokens: Tensor, prefix: int) -> Tensor:
    """(N, kept): how the class token shares out its attention. Fused attention does not reveal it."""
    q, k, _ = attention.qkv(tokens).unflatten(2, (3, attention.num_heads, -1)).unbind(2)  # (N, t, heads, d)
    logits = torch.einsum("nhd,nthd->nht", attention.q_norm(q[:, 0]), attention.k_norm(k[:, prefix:]))
    return (logits * attention.scale).softmax(2).mean(1)
