"""Counting parameters and multiply-accumulates (MACs), part by part."""

from dataclasses import dataclass
from string import ascii_uppercase

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from mer_core.models.dual_branch import DualBranchNetwork


@dataclass(frozen=True)
class Cost:
    shape: tuple[int, ...]  # of the output, for one clip
    parameters: int
    macs: int  # of convolutions and linear layers


def count_parameters(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def layer_costs(network: DualBranchNetwork, levels: int, size: int) -> dict[str, Cost]:
    """The rows of the paper's Table 5, from one clip's pass through the network."""
    parts = {"STM: convolution": ["mixer.conv"], "STM: batch-norm, ReLU, residual": ["mixer.norm"]}
    parts |= {f"Branch A: stage {at + 1}": [f"branches.0.stages.{at}"] for at in range(3)}
    parts["Branch A: CBAM, pooling"] = ["branches.0.attention", "branches.0.pool"]
    parts["Branch A: linear"] = ["branches.0.project"]
    parts |= {
        f"Branch {ascii_uppercase[at]}, in all": [f"branches.{at}"] for at in range(len(network.branches))
    }
    parts |= {"Classifier": ["classifier"], "Total": [""]}

    modules, shapes = dict(network.named_modules()), {}
    hooks = [
        module.register_forward_hook(
            lambda module, _, output: shapes.update({module: tuple(output.shape[1:])})
        )
        for module in modules.values()
    ]
    with FlopCounterMode(display=False) as counter:
        network.eval()(torch.zeros(1, levels, size, size))
    for hook in hooks:
        hook.remove()
    flops = {
        name.partition(".")[2]: sum(counts.values()) for name, counts in counter.get_flop_counts().items()
    }
    return {
        row: Cost(
            shapes[modules[names[-1]]],
            sum(count_parameters(modules[name]) for name in names),
            sum(flops.get(name, 0) for name in names) // 2,  # torch counts two operations per MAC
        )
        for row, names in parts.items()
        if names[0] in modules
    }
