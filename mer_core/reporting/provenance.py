"""How a page was made, and the command that makes it again. It names no local path."""

import json
import re
import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import loky

from mer_core.bundled import in_use
from mer_core.evaluation.execution import Execution, hardware
from mer_core.evaluation.jobs import versions
from mer_core.params import OTHERS, Params, load_params, named_params
from mer_core.reporting.notebooks import Notebook
from mer_core.study import Study


def provenance(notebook: Notebook, study: Study) -> dict[str, Any]:
    by_name = notebook.file.parent == in_use("notebooks")
    return {
        "command": shlex.join(
            ["mer", "report", notebook.name if by_name else notebook.file.name, *options(study.params)]
        ),
        "versions": versions(),
        "hardware": f"{hardware()}, {loky.cpu_count()} cores",
        "made": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
    }


def options(params: Params) -> list[str]:
    """Those of `mer` that give these params, with a word in capitals in place of each path."""
    name = params.name if params.name in named_params() else "paper"
    changes = dict(_changes(_without_paths(load_params(name)), _without_paths(params)))
    if None in changes.values():  # --set cannot take a setting back to none
        name, changes = "paper", dict(_changes(_without_paths(Params()), _without_paths(params)))
    settings = [f"{place}={_as_yaml(value)}" for place, value in changes.items()]
    data = [word for number in range(1, len(params.data) + 1) for word in ("--data", f"DATA_{number}")]
    return ["--params", name, *(word for setting in settings for word in ("--set", setting)), *data]


def _as_yaml(value: Any) -> str:
    is_word = isinstance(value, str) and re.fullmatch(r"\w[-\w./]*", value)
    return value if is_word else json.dumps(value, ensure_ascii=False)


def _without_paths(params: Params) -> dict[str, Any]:
    values = params.model_dump(mode="json", exclude={*Execution.model_fields, "name", "data", "dry_run"})
    reading, recording = values["reading"], values["recording"]
    values["pretrain_on"] = [each if each == OTHERS else "OTHER_DATA" for each in params.pretrain_on]
    reading["sheets"] = [sheet.name for sheet in params.reading.sheets]
    reading["protocol"] = reading["protocol"] and Path(reading["protocol"]).name
    recording |= {key: recording[key] and f"RECORDING_{key.upper()}" for key in ("path", "model", "truth")}
    return values


def _changes(before: dict[str, Any], after: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in after.items():
        if isinstance(value, dict) and value.keys() == before[name].keys() and name != "boxes":
            yield from _changes(before[name], value, f"{prefix}{name}.")
        elif value != before[name]:
            yield prefix + name, value
