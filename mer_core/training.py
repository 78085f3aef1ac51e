"""The one training loop, and a trained network as a predictor."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn

from mer_core.errors import UserError
from mer_core.methods.base import TrainingSet, Weights

Schedule = Callable[[float], float]  # from the epochs done so far to a factor on the learning rate
_TRAINED = WeakSet[nn.Module]()  # in this process


def train[Batch](
    network: nn.Module,
    loss: Callable[[Batch], Tensor],
    batches: Iterable[Sequence[Batch]],
    optimiser: torch.optim.Optimizer,
    schedule: Schedule,
    epochs: range,
    mixed_precision: bool = False,
) -> Iterator[int]:
    """Minimise the `loss` of each epoch's batches, and yield its number as it ends."""
    device = next(network.parameters()).device
    in_bfloat16 = mixed_precision and has_bfloat16(str(device))  # which needs no loss scaling
    for epoch, steps in islice(enumerate(batches), epochs.start, epochs.stop):
        network.train()
        for step, batch in enumerate(steps):
            for group in optimiser.param_groups:
                group["lr"] = group.setdefault("peak_lr", group["lr"]) * schedule(epoch + step / len(steps))
            optimiser.zero_grad()
            with torch.autocast("cuda" if in_bfloat16 else "cpu", torch.bfloat16, enabled=in_bfloat16):
                value = loss(batch)
            value.backward()
            optimiser.step()
        yield epoch


def fit_network(
    method: Any, network: nn.Module, training: TrainingSet, device: str
) -> Iterator[NetworkPredictor]:
    """Train a new network as its NetworkMethod says, and yield it after each epoch."""
    inputs, targets = arguments(training.inputs, device), torch.as_tensor(training.targets).to(device)
    class_weights = weigh_classes(training, method.balanced).to(device)
    with torch.no_grad():  # lazy layers take their sizes before the optimiser sees them
        network.eval()(*(each[:1] for each in inputs))
    _require_untrained(network)
    if training.extra_targets is not None:  # the method's loss takes them off the inputs again
        inputs.append(torch.as_tensor(training.extra_targets).to(device))
    sums = torch.zeros(2, device=device)  # of this epoch's losses and right answers

    def loss(batch: Tensor) -> Tensor:
        batch = batch.to(device)
        chosen = [each.index_select(0, batch) for each in inputs]
        value, figures = loss_and_figures(method, network, network, chosen, targets[batch], class_weights)
        sums.add_(figures)
        return value

    batches = shuffled_batches(len(targets), method.batch_size, training.seed)
    if method.is_own and method.batch_size > 1:
        batches = map(_without_a_lone_clip, batches)
    optimiser, epochs = method.make_optimiser(network), range(method.epochs)
    for _ in train(network, loss, batches, optimiser, method.rate_factor, epochs, method.mixed_precision):
        yield method.predictor(network, sums / len(targets))
        sums.zero_()


def _require_untrained(network: nn.Module) -> None:
    """Each fold has its own copy of the user's code, but not of an installed package that keeps a network."""
    learning = [part for part in network.modules() if any(p.requires_grad for p in part.parameters(False))]
    if any(part in _TRAINED for part in learning):
        raise UserError("a part of the network was trained in an earlier fold: make it anew, or deep-copy it")
    _TRAINED.update(learning)


def _without_a_lone_clip(batches: Sequence[Tensor]) -> Sequence[Tensor]:
    """Join a last batch of one clip to the one before, since batch-norm cannot take it alone."""
    return [*batches[:-2], torch.cat(list(batches[-2:]))] if len(batches[-1]) == 1 else batches


def loss_and_figures(
    method: Any, module: nn.Module, run: Callable, inputs: Sequence[Tensor], targets: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a batch's loss and, for the learning curve, its summed loss and number of right answers.

    `run` calls the `module`, in a stack with other weights.
    """
    outputs = []

    def watched(_: nn.Module, given: Any, output: Any) -> None:
        outputs.append(output)

    hook = module.register_forward_hook(watched)
    try:
        loss = method.batch_loss(run, inputs, targets, weights)
    finally:
        hook.remove()
    logits = logits_of(outputs[-1]) if outputs else None
    if isinstance(logits, Tensor) and logits.shape[:-1] == targets.shape:
        right = (logits.argmax(1) == targets).sum()
    else:  # a user's own step may use the network in any way
        right = loss.new_tensor(math.nan)
    return loss, torch.stack([loss.detach().float() * len(targets), right.float()])


def logits_of(output: Any) -> Any:
    """A network that also learns other targets gives the logits first."""
    return output[0] if isinstance(output, tuple) else output


def weigh_classes(training: TrainingSet, balanced: bool) -> Tensor:
    counts = torch.as_tensor(training.targets).bincount(minlength=training.classes)
    return 1 / counts.clamp(min=1) if balanced else torch.ones(training.classes)


def shuffled_batches(samples: int, batch_size: int, seed: int) -> Iterator[Sequence[Tensor]]:
    """Yield each epoch's batches of sample numbers. They have their own stream, so variants share them."""
    shuffler = torch.Generator().manual_seed(seed)
    while True:
        yield torch.randperm(samples, generator=shuffler).split(batch_size)


def mirrored(images: Tensor, channels: Sequence[int]) -> Tensor:
    """Mirror (N, C, H, W) images. `channels` is their new order, in which left has become right."""
    return images[:, list(channels)].flip(3)


def mirror_and_shift(images: Tensor, mirrored_channels: Sequence[int], reach: int) -> Tensor:
    """Mirror half of the images, and shift each by up to `reach` pixels."""
    chosen = torch.rand(len(images), 1, 1, 1).to(images.device) < 0.5
    images = torch.where(chosen, mirrored(images, mirrored_channels), images)
    padded, (height, width) = nn.functional.pad(images, [reach] * 4), images.shape[2:]
    corners = torch.randint(2 * reach + 1, (len(images), 2)).tolist()
    return torch.stack([padded[at, :, y : y + height, x : x + width] for at, (y, x) in enumerate(corners)])


def mixup_loss(
    network: Callable, images: Tensor, targets: Tensor, weights: Tensor, strength: float
) -> Tensor:
    """Blend each image with another, and their losses alike (Zhang et al. 2018)."""
    share = float(torch.distributions.Beta(strength, strength).sample())
    share, partners = max(share, 1 - share), torch.randperm(len(targets)).to(images.device)
    logits, loss = network(share * images + (1 - share) * images[partners]), nn.functional.cross_entropy
    return share * loss(logits, targets, weights) + (1 - share) * loss(logits, targets[partners], weights)


def adamw(rates: Sequence[tuple[nn.Module, float]]) -> torch.optim.AdamW:
    """Give each parameter the rate of the first module that holds it. Only matrices decay."""
    rate_of = {parameter: rate for module, rate in reversed(rates) for parameter in module.parameters()}
    groups = defaultdict(list)
    for parameter, rate in rate_of.items():
        groups[rate, 0.05 if parameter.ndim > 1 else 0.0].append(parameter)
    options = [
        {"params": params, "lr": rate, "weight_decay": decay} for (rate, decay), params in groups.items()
    ]
    return torch.optim.AdamW(options, betas=(0.9, 0.95), fused=True)


def warm_cosine(epochs: int) -> Schedule:
    """Rise over the first tenth of the epochs, and fall along a cosine."""
    return lambda done: min(1, 0.01 + 10 * done / epochs) * (1 + math.cos(math.pi * done / epochs)) / 2


def has_bfloat16(device: str) -> bool:
    """Cards before Ampere, such as the T4, only emulate it, which is slower than float32."""
    return device.startswith("cuda") and torch.cuda.get_device_capability(device)[0] >= 8


@dataclass(frozen=True)
class NetworkPredictor:
    network: nn.Module
    figures: Tensor | None = None  # the mean loss and accuracy on the training clips in the latest epoch
    mirrored_channels: Sequence[int] = ()  # if given, an image's mirror image has an equal say

    def probabilities(self, *inputs: Tensor) -> Tensor:
        answer = logits_of(self.network(*inputs)).softmax(dim=1)
        if not self.mirrored_channels:
            return answer
        return (answer + self.network(mirrored(inputs[0], self.mirrored_channels)).softmax(dim=1)) / 2

    @torch.no_grad()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        self.network.eval()
        device = next(self.network.parameters()).device
        batches = (arguments(inputs[at : at + 32], device) for at in range(0, len(inputs), 32))
        return torch.cat([self.probabilities(*batch) for batch in batches]).cpu().numpy()

    def weights(self) -> Weights:
        return as_weights(self.network.state_dict())

    def load(self, weights: Weights) -> Self:
        self.network.load_state_dict(as_tensors(weights))
        self.network.eval()
        return self


def arguments(inputs: np.ndarray, device: torch.device | str) -> list[Tensor]:
    """Return a network's arguments: one for each field of a record array, or else the array itself."""
    fields = [inputs[name].copy() for name in inputs.dtype.names] if inputs.dtype.names else [inputs]
    return [torch.as_tensor(field).to(device) for field in fields]


def as_weights(tensors: Mapping[str, Tensor]) -> Weights:
    return {name: tensor.detach().cpu().numpy().copy() for name, tensor in tensors.items()}


def as_tensors(weights: Weights, prefix: str = "") -> dict[str, Tensor]:
    wanted = {name: array for name, array in weights.items() if name.startswith(prefix)}
    return {name.removeprefix(prefix): torch.tensor(array) for name, array in wanted.items()}
