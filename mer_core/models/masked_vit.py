"""MADFN's image path: masks, a timm ViT that sees only the kept patches, and a decoder for pre-training."""

import math
import zlib
from collections.abc import Callable
from typing import Any

import torch
from timm.layers import build_sincos2d_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

KEPT_SHARE = 0.25
_SCORE_SCALE = 10  # lets the scores outgrow the noise within a few hundred Adam steps
_FEEDBACK_RATE = 0.05


class FixedMask(nn.Module):
    """none, grid, random or block. In evaluation a clip's own pixels seed its mask."""

    def __init__(self, strategy: str, side: int) -> None:
        super().__init__()
        self.strategy, self.side = strategy, side

    def forward(self, images: Tensor, tokens: Tensor) -> tuple[Tensor, None]:
        """(N, kept) patch numbers, and no gate."""
        if self.training:
            generators = [torch.default_generator] * len(images)
        else:
            pixels = images.to("cpu", torch.uint8).contiguous().numpy()
            generators = [torch.Generator().manual_seed(zlib.crc32(image)) for image in pixels]
        return torch.stack([self._draw(generator) for generator in generators]).to(tokens.device), None

    def _draw(self, generator: torch.Generator) -> Tensor:
        grid = torch.arange(self.side**2).view(self.side, self.side)
        kept = math.ceil(KEPT_SHARE * self.side**2)
        if self.strategy == "none":
            return grid.flatten()
        if self.strategy == "grid":
            return grid[::2, ::2].flatten()
        if self.strategy == "random":
            return torch.randperm(self.side**2, generator=generator)[:kept]
        # Blocks half the image wide are removed around three places, until a quarter is left.
        places = torch.stack([grid.flatten() // self.side, grid.flatten() % self.side], dim=1)
        centres = torch.rand(3, 1, 2, generator=generator) * (self.side - 1)
        return (places - centres).abs().amax(2).amin(0).topk(kept).indices


class LearnedMask(nn.Module):
    """Keeps the top-scoring patches (eq. 1 to 3): a linear score of each patch's content and place."""

    attention: Tensor

    def __init__(self, side: int, width: int) -> None:
        super().__init__()
        self.content = nn.Parameter(torch.zeros(width))
        self.place = nn.Parameter(torch.zeros(side**2))
        self.register_buffer("attention", torch.ones(side**2))  # the class token's; 1 is a fair share

    def forward(self, images: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
        """(N, kept) patch numbers, and a gate that is 0 in value but carries gradients to the scores."""
        content = (tokens.detach() @ self.content).float() / len(self.content) ** 0.5
        scores = content + _SCORE_SCALE * self.place + self.attention.log()
        # Gumbel noise samples patches in proportion to exp(score), so a dropped one can return.
        noise = -torch.empty_like(scores).exponential_().log() if self.training else 0
        kept = (scores + noise).topk(math.ceil(KEPT_SHARE * scores.shape[1])).indices
        chosen = scores.gather(1, kept)
        chosen = chosen - chosen.mean(1, keepdim=True)  # kept patches compete with each other
        return kept, chosen - chosen.detach()

    @torch.no_grad()
    def feed_back(self, kept: Tensor, attention: Tensor) -> None:
        """Move each kept patch's record towards the share of attention, (N, kept), that it just got."""
        shares = (attention * kept.shape[1]).flatten().float().clamp(min=1e-3)
        latest = self.attention.scatter_reduce(0, kept.flatten(), shares, "mean", include_self=False)
        self.attention.lerp_(latest, _FEEDBACK_RATE)


def kept_pixels(kept: Tensor, side: int, size: int) -> Tensor:
    """Return (N, size, size) images that are 1 inside a kept patch.

    Parameters
    ----------
    kept : tensor of shape (N, kept)
        Patch numbers, as a mask gives them.
    side, size : int
        The patches and the pixels across an image.
    """
    grid = torch.zeros(len(kept), side * side).scatter(1, kept, 1).view(-1, 1, side, side)
    return nn.functional.interpolate(grid, size, mode="nearest-exact")[:, 0]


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
