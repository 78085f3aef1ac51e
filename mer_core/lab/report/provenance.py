"""How a page was made, and the command that makes it again. It names no local path."""

import json
import re
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import loky

from mer_core.lab.data.catalogue import dataset_name
from mer_core.lab.notebooks import Notebook, in_use
from mer_core.lab.params import OTHERS, Params, load_params, named_params
from mer_core.lab.run.execution import Execution, hardware
from mer_core.lab.run.tasks import versions


def provenance(notebook: Notebook, params: Params) -> dict[str, Any]:
    name = notebook.name if notebook.file.parent == in_use("notebooks") else notebook.file.name
    own = {key: value for key, value in params.notebook.items() if key in notebook.parameters}
    command = shlex.join(["mer", "report", name, *mer_options(params.but(notebook=own))])
    return {
        "command": command,
        "has_placeholders": bool(re.search("DATA|RECORDING_|NAME", command)),
        "versions": versions(),
        "hardware": f"{hardware()}, {loky.cpu_count()} cores",
        "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }


def overrides(params: Params) -> tuple[str, list[str]]:
    """Return the name of known params, and each setting in which these differ. It names no path or person."""
    name = params.name if params.name in named_params() else "paper"
    changes = dict(_changes(_without_paths(load_params(name)), _without_paths(params))) | params.notebook
    return name, [f"{place}={_as_yaml(value)}" for place, value in changes.items()]


def mer_options(params: Params) -> list[str]:
    """Return the options of `mer` that give these params. Words in capitals replace paths and names."""
    name, settings = overrides(params)
    data = [word for number in range(1, len(params.data) + 1) for word in ("--data", f"DATA_{number}")]
    return ["--params", name, *(word for setting in settings for word in ("--set", setting)), *data]


def _as_yaml(value: Any) -> str:
    is_word = isinstance(value, str) and re.fullmatch(r"\w[-\w./]*", value)
    return value if is_word else json.dumps(value, ensure_ascii=False, default=str)


def _without_paths(params: Params) -> dict[str, Any]:
    values = params.model_dump(mode="json", exclude={*Execution.model_fields, "name", "data", "notebook"})
    reading, recording = values["reading"], values["recording"]
    values["pretrain_on"] = [each if each == OTHERS else "OTHER_DATA" for each in params.pretrain_on]
    reading["sheets"] = [sheet.name for sheet in params.reading.sheets]
    reading["protocol"] = reading["protocol"] and Path(reading["protocol"]).name
    recording |= {key: recording[key] and f"RECORDING_{key.upper()}" for key in ("path", "model", "truth")}

    def neutral(name: str) -> str:
        is_public = dataset_name(name.partition("/")[0]) and re.match(r"[^/]*/\D{0,5}\d+(/|$)", name)
        return name if params.show_names or is_public else "NAME"

    for setting in ("show_subjects", "barred_subjects"):
        values[setting] = list(map(neutral, values[setting]))
    reading["exclude"] = list(map(neutral, reading["exclude"]))
    reading["boxes"] = {neutral(clip): box for clip, box in reading["boxes"].items()}
    return values


def _changes(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in after.items():
        if (
            isinstance(value, dict)
            and isinstance(before[name], dict)
            and value.keys() == before[name].keys()
            and name != "boxes"
        ):
            yield from _changes(before[name], value, f"{prefix}{name}.")
        elif value != before[name]:
            yield prefix + name, value
