"""Tables of model size: counted here, beside the reported figures."""

from collections.abc import Callable, Mapping

import pandas as pd
import torch

from mer_core.methods.dual_branch import DualBranch
from mer_core.models.complexity import count_parameters, layer_costs
from mer_core.reporting.tables import Tables


def layer_table(method: DualBranch, reported: Mapping[str, tuple[int, int]] | None = None) -> Tables:
    rows = {}
    for name, cost in layer_costs(method.network(), len(method.alphas), method.size).items():
        rows[name] = {
            ("Counted", "Output"): " × ".join(map(str, cost.shape)),
            ("Counted", "Parameters"): f"{cost.parameters:,}",
            ("Counted", "MACs"): f"{cost.macs:,}",
        }
        if reported:
            rows[name] |= {
                ("Reported", "Parameters"): f"{reported[name][0]:,}",
                ("Reported", "MACs"): f"{reported[name][1]:,}",
            }
    return Tables(
        {
            f"One clip at {method.size} × {method.size} pixels, three classes": pd.DataFrame.from_dict(
                rows, orient="index"
            )
        }
    )


def size_table(builders: Mapping[str, Callable[[], torch.nn.Module]], reported: Mapping[str, str]) -> Tables:
    with torch.device("meta"):  # shapes without memory
        counted = {name: count_parameters(build()) / 1e6 for name, build in builders.items()}
    table = pd.DataFrame(
        {"Counted": counted, "Reported": dict(reported)}, index=list({**reported, **counted})
    )
    return Tables({"Parameters, in millions": table})
