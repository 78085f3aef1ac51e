"""The built-in methods, by name."""

from mer_core.errors import UserError, unknown
from mer_core.methods.base import Method
from mer_core.methods.baselines import AuOnly, BiWoof, FlowSvm, LbpTop, OffApexnet, Ststnet
from mer_core.methods.dual_branch import Directed, DualBranch
from mer_core.methods.flow_best import FlowBest
from mer_core.methods.flow_transfer import FlowTransfer
from mer_core.methods.madfn import Madfn, MadfnUnits

METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (
        DualBranch,
        Directed,
        Madfn,
        MadfnUnits,
        AuOnly,
        LbpTop,
        BiWoof,
        OffApexnet,
        Ststnet,
        FlowSvm,
        FlowBest,
        FlowTransfer,
    )
}


def method_named(name: str) -> type[Method]:
    if name not in METHODS:
        raise UserError(unknown("method", name, METHODS))
    return METHODS[name]
