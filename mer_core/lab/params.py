"""The settings of a whole study, from a params file, the command line or a notebook's first cell."""

from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any, Final, Literal

from pydantic import Field, PositiveFloat, PositiveInt, ValidationError, ValidationInfo, field_validator

from mer_core.clips import Box
from mer_core.errors import UserError, unknown
from mer_core.lab.data.demo import Demo
from mer_core.lab.data.reading import Reading
from mer_core.lab.files import parse_yaml, read_yaml, without_nulls
from mer_core.lab.notebooks import all_notebooks, bundled, in_use
from mer_core.lab.run.execution import Execution
from mer_core.methods.base import Method
from mer_core.methods.baselines import AuOnly, BiWoof, FlowSvm, LbpTop, OffApexnet, Ststnet
from mer_core.methods.dual_branch import Directed, DualBranch
from mer_core.methods.flow_best import FlowBest
from mer_core.methods.flow_transfer import FlowTransfer
from mer_core.methods.madfn import Madfn
from mer_core.methods.registry import method_named
from mer_core.settings import Settings

OTHERS = "others"  # in pretrain_on: the other licensed datasets among those given


WHOLE_CLIPS: Final = "whole"  # in brief
_Seconds = PositiveFloat
_FoldCount = Annotated[int, Field(ge=2)]


class Recording(Settings):
    """For the notebook of that name."""

    path: Path | None = None  # the demo's is used if there is no data either
    model: Path | None = None  # by default the dual-branch network is trained on the first dataset
    truth: Path | None = None
    fps: PositiveFloat | None = None
    cropped: bool | None = None  # by default as `reading.cropped`
    box: Box | None = None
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
    """All settings of a study. docs/params.md explains each, and `but` gives a changed copy.

    Attributes
    ----------
    data, seeds, folds, brief
        The datasets' paths, the repeats of each run, groups in place of LOSO, and the clips' lengths.
    dual_branch, directed, madfn, au_only, flow_transfer : Method
        Each method with this study's settings. `method(name)` gives any built-in one.
    baselines
        It has lbp_top, bi_woof, off_apexnet, ststnet, flow_svm and flow_best.
    reading
        How the data is read: protocol, sheets, cropped, fps, boxes, exclude and subjects.
    workers, device, scheduler
        Where folds train. They change no result's key.
    """

    name: str = "custom"
    data: tuple[Path, ...] = ()  # the demo is used if there are none
    seeds: PositiveInt = 1
    folds: _FoldCount | dict[str, _FoldCount] | None = None  # for all datasets or by name; by default LOSO
    brief: tuple[_Seconds | Literal["whole"], ...] = Field(default=(WHOLE_CLIPS,), min_length=1)
    dual_branch: DualBranch = DualBranch()
    directed: Directed = Directed()
    madfn: Madfn = Madfn()
    au_only: AuOnly = AuOnly()
    flow_transfer: FlowTransfer = FlowTransfer()
    baselines: Baselines = Baselines()
    choose: bool = False  # whether a sweep also chooses its setting by inner folds, at five times the cost
    pretrain_on: tuple[str, ...] = ()  # paths or OTHERS; by default each fold's own training subjects
    reading: Reading = Reading()
    demo: Demo = Demo()
    recording: Recording = Recording()
    show_subjects: tuple[str, ...] = ()  # as dataset/subject
    barred_subjects: tuple[str, ...] = ()
    show_names: bool = False  # else notebooks give your own subjects and clips neutral ids
    notebook: dict[str, Any] = Field(default_factory=dict)  # values for the names that notebooks declare

    @field_validator("folds", "brief", mode="wrap")
    @classmethod
    def _in_plain_words(cls, value: Any, validate: Callable, info: ValidationInfo) -> Any:
        """pydantic would explain each of the forms that the value does not have."""
        try:
            return validate(value)
        except ValidationError:
            forms = {
                "folds": "a whole number of at least 2, or one for each dataset, as in {pedfe: 5}",
                "brief": "positive seconds or 'whole', or a list of them",
            }
            raise ValueError(f"give {forms[str(info.field_name)]}, not {value!r}") from None

    def methods(self) -> dict[str, Method]:
        """Return every built-in method by its name, with the settings that these params give it."""
        own = [self.dual_branch, self.directed, self.madfn, self.madfn.without_image]
        own += [self.au_only, self.flow_transfer]
        return {method.name: method for method in own} | self.baselines.by_name()

    def with_absolute_paths(self) -> Params:
        """Return params that mean the same from any folder."""

        def absolute(path: str | Path) -> str:
            return str(Path(path).expanduser().absolute())

        reading, recording = self.reading, self.recording
        files = {name: absolute(path) for name, path in recording if isinstance(path, Path)}
        protocol = reading.protocol
        return self.but(
            data=list(map(absolute, self.data)),
            pretrain_on=[path if path == OTHERS else absolute(path) for path in self.pretrain_on],
            reading=reading.but(
                sheets=list(map(absolute, reading.sheets)),
                protocol=absolute(protocol) if protocol and Path(protocol).is_file() else protocol,
            ),
            recording=recording.but(**files),
        )

    def execution(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Execution.model_fields}

    def method(self, name: str) -> Method:
        return self.methods()[method_named(name).name]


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


def load_params(
    choice: str | Path | None, *overrides: Mapping[str, Any], declared: Collection[str] = ()
) -> Params:
    """Read params, as `Study` takes them.

    Parameters
    ----------
    choice : str, path or None
        The name of shipped params, or a file. None stands for the typed defaults.
    *overrides : dict
        Values that replace those of the file. A later one wins.
    declared : list of str
        Further names that a notebook declares.
    """
    values = _read(str(choice), ()) if choice else {}
    for override in overrides:
        values = merge(values, override)
    if others := values.keys() - Params.model_fields.keys():
        known = {*declared, *(name for notebook in all_notebooks() for name in notebook.parameters)}
        known.discard("params")
        if typos := [unknown("setting", name, {*Params.model_fields, *known}) for name in others - known]:
            raise UserError("; ".join(sorted(typos)))
        own = {name: values.pop(name) for name in others}
        values["notebook"] = {**(values.get("notebook") or {}), **own}
    notebook = values.pop("notebook", None) or {}  # where null is a value like any other
    return Params(**_with_defaults(values, Params().model_dump()), notebook=notebook)


def _with_defaults(values: Mapping[str, Any], defaults: Any) -> dict[str, Any]:
    """Spell out each null, so that it counts as given and goes over a notebook's own cell."""
    if not isinstance(defaults, Mapping) or not defaults:  # a value such as {pedfe: 5}, and no section
        return without_nulls(values)
    filled = {name: defaults.get(name) if value is None else value for name, value in values.items()}
    return {
        name: _with_defaults(value, defaults.get(name)) if isinstance(value, Mapping) else value
        for name, value in filled.items()
    }


def _read(choice: str, parents: tuple[Path, ...]) -> dict[str, Any]:
    known = named_params()
    if not (file := known.get(choice.lower(), Path(choice).expanduser())).is_file():
        raise UserError(f"{choice} does not exist" if file.suffix else unknown("params", choice, known))
    if file in parents:
        raise UserError(f"{file} builds on itself")
    values = read_yaml(file, keep_nulls=True)
    base = _read(str(parent), (*parents, file)) if (parent := values.pop("params", None)) else {}
    return merge(base, values) | {"name": file.stem}


def merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for name, value in override.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(name), Mapping)
        merged[name] = merge(base[name], value) if both_nest else value
    return merged


def split_assignment(assignment: str) -> tuple[str, Any]:
    name, _, text = (part.strip() for part in assignment.partition("="))
    if not name or not text:
        raise UserError(f"a setting needs KEY=VALUE, not '{assignment}'")
    return name.replace("-", "_"), parse_yaml(text, f"the value of {name}")


def parse_assignments(
    assignments: Iterable[str], method: str | None = None, declared: Collection[str] = ()
) -> dict[str, Any]:
    """Turn `--set` texts into nested values.

    A bare name is a parameter that a notebook has `declared`. Else it is meant for `method`, or without one
    for the two papers' methods and ours.
    """
    values: dict[str, Any] = {}
    for name, value in map(split_assignment, assignments):
        values = merge(values, nest(name, value, method, declared))
    return values


def nest(name: str, value: Any, method: str | None, declared: Collection[str]) -> dict[str, Any]:
    """Return one setting as nested values, in each place that its name stands for."""
    values: dict[str, Any] = {}
    for place in _places(name, method, declared):
        nested = value
        for key in reversed(place.split(".")):
            nested = {key: nested}
        values = merge(values, nested)
    return values


def _places(name: str, method: str | None, declared: Collection[str]) -> list[str]:
    method = "madfn" if method == "madfn-units" else method  # it takes MADFN's settings
    whole, is_nested, _ = name.partition(".")
    if is_nested and whole in declared and whole not in Params.model_fields:
        raise UserError(f"{name}: a notebook's own parameter is replaced whole, so give all of {whole}")
    if name in Params.model_fields or name in declared or is_nested:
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
    raise UserError(unknown("setting", name, set(Params.model_fields).union(declared, *sections.values())))
