"""Which quarter of the patches the encoder gets to see."""

import math
import zlib

import torch
from torch import Tensor, nn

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
