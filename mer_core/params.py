"""The settings of a whole study, from a params file, the command line or a notebook's first cell."""

import ast
from collections.abc import Iterable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from mer_core.bundled import bundled, in_use
from mer_core.data.demo.writer import Demo
from mer_core.data.reading import Reading
from mer_core.errors import UserError, unknown
from mer_core.evaluation.execution import Execution
from mer_core.methods import Method, method_named
from mer_core.methods.au_only import AuOnly
from mer_core.methods.baselines import BiWoof, FlowSvm, LbpTop, OffApexnet, Ststnet
from mer_core.methods.dual_branch import DualBranch
from mer_core.methods.flow_best import FlowBest
from mer_core.methods.madfn import Madfn
from mer_core.settings import Settings, parse_yaml, read_yaml

_CELL_MARK = "# Parameters"  # papermill's cell starts with exactly this line, and ours with these words


OTHERS = "others"  # in pretrain_on: the other licensed datasets among those given


class Keep(Settings):
    """Which weights stay in the store. One fold's ViT-L is 1.3 GB."""

    variants: tuple[str, ...] = ("dual-branch", "madfn")  # the params' own methods, or rows of a table
    folds: tuple[str, ...] = ()  # by held-out dataset/subject; by default five a dataset, or all if small
    pretraining: bool = False  # else a pre-trained parent goes once its folds have finished


class Recording(Settings):
    """For the notebook of that name."""

    path: Path | None = None  # the demo's is used if there is no data either
    model: Path | None = None  # by default the dual-branch network is trained on the first dataset
    truth: Path | None = None
    fps: PositiveFloat | None = None
    show_face: bool = False


class Baselines(Settings):
    lbp_top: LbpTop = LbpTop()
    bi_woof: BiWoof = BiWoof()
    off_apexnet: OffApexnet = OffApexnet()
    ststnet: Ststnet = Ststnet()
    flow_svm: FlowSvm = FlowSvm()
    flow_best: FlowBest = FlowBest()

    def by_name(self) -> dict[str, Method]:
        return {method.name: method for _, method in self}


class Params(Execution):
    name: str = "custom"
    data: tuple[Path, ...] = ()  # the demo is used if there are none
    seeds: PositiveInt = 1
    dual_branch: DualBranch = DualBranch()
    madfn: Madfn = Madfn()
    au_only: AuOnly = AuOnly()
    baselines: Baselines = Baselines()
    choose: bool = False  # whether a sweep also chooses its setting by inner folds, at five times the cost
    pretrain_on: tuple[str, ...] = ()  # paths or OTHERS; by default each fold's own training subjects
    keep: Keep = Keep()
    dry_run: bool = False
    reading: Reading = Reading()
    demo: Demo = Demo()
    recording: Recording = Recording()
    show_subjects: tuple[str, ...] = ()  # as dataset/subject
    barred_subjects: tuple[str, ...] = ()

    def method(self, name: str) -> Method:
        """A method with the settings that these params give it."""
        kind = method_named(name)
        return next(value for _, value in [*self, *self.baselines] if type(value) is kind)


_SECTIONS = {
    name: field.default for name, field in Params.model_fields.items() if isinstance(field.default, Settings)
}


def default_choice(data: object) -> str:
    return "quick" if data else "demo"


def named_params() -> dict[str, Path]:
    return {
        file.stem.lower(): file
        for folder in (bundled("params"), in_use("params"))
        for file in folder.glob("*.yaml")
    }


def load_params(choice: str | Path, *overrides: Mapping[str, Any]) -> Params:
    """Shipped params by name, or a file, with each override merged over it in turn."""
    values = _read(str(choice), ())
    for override in overrides:
        values = _merge(values, override)
    return Params(**values)


def _read(choice: str, parents: tuple[Path, ...]) -> dict[str, Any]:
    known = named_params()
    if not (file := known.get(choice.lower(), Path(choice).expanduser())).is_file():
        raise UserError(f"{choice} does not exist" if file.suffix else unknown("params", choice, known))
    if file in parents:
        raise UserError(f"{file} builds on itself")
    values = read_yaml(file)
    base = _read(str(values.pop("params")), (*parents, file)) if "params" in values else {}
    return _merge(base, values) | {"name": file.stem}


def _merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in override.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = _merge(base[name], value) if both_nest else value
    return merged


def split_assignment(assignment: str) -> tuple[str, Any]:
    name, _, text = (part.strip() for part in assignment.partition("="))
    if not name or not text:
        raise UserError(f"a setting needs KEY=VALUE, not '{assignment}'")
    return name.replace("-", "_"), parse_yaml(text, f"the value of {name}")


def parse_assignments(assignments: Iterable[str], method: str | None = None) -> dict[str, Any]:
    """`--set` texts as nested values. A bare epochs=5 is meant for `method`, or else for both papers'."""
    values: dict[str, Any] = {}
    for name, value in map(split_assignment, assignments):
        for place in _places(name, method):
            values = _merge(
                values, reduce(lambda inner, key: {key: inner}, reversed(place.split(".")), value)
            )
    return values


def _places(name: str, method: str | None) -> list[str]:
    if name in Params.model_fields or "." in name:
        return [name]
    # The demo's settings are always named in full: on its own, `seed` is far likelier to mean `seeds`.
    sections = {
        section: dict(default)
        for section, default in _SECTIONS.items()
        if section == "reading" or (isinstance(default, Method) and method in (None, default.name))
    }
    sections |= {
        f"baselines.{field}": dict(default) for field, default in Baselines() if default.name == method
    }
    if places := [f"{section}.{name}" for section, settings in sections.items() if name in settings]:
        return places
    raise UserError(unknown("setting", name, set(Params.model_fields).union(*sections.values())))


def notebook_params(namespace: Mapping[str, Any]) -> Params:
    """From a notebook's variables. What papermill passes in is read exactly as a params file is.

    papermill only warns of an unknown name, so names are taken from the parameter cell's own source.
    """
    cell = next((cell for cell in reversed(namespace.get("In", [])) if cell.startswith(_CELL_MARK)), "")
    assigned = [
        node.id
        for node in ast.walk(ast.parse(cell))
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    ]
    names = ["params", *Params.model_fields, *assigned]
    values = {name: namespace[name] for name in names if namespace.get(name) is not None}
    if "params" in values:
        return load_params(values.pop("params"), values)
    if cell.partition("\n")[0] == _CELL_MARK:
        return Params(**values)
    return load_params(default_choice(values.get("data")), values)
