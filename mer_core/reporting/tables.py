"""Tables as a notebook shows them, and those that describe datasets."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field

import numpy as np
import pandas as pd

from mer_core.data.dataset import Dataset
from mer_core.reporting import attachments
from mer_core.reporting.formats import csv_text, latex_table
from mer_core.reporting.templating import render


@dataclass(frozen=True)
class Tables:
    frames: dict[str, pd.DataFrame]  # by caption
    prose: bool = False  # cells hold sentences, and rows have no names
    notes: dict[str, str] = field(default_factory=dict)  # by caption

    def _repr_html_(self) -> str:
        tables = {
            caption: frame.to_html(
                index=not self.prose, na_rep="–", float_format="{:.2f}".format, border=0, justify="left"
            )
            for caption, frame in self.frames.items()
        }
        tables = {
            caption: re.sub(r" (\(\d+–\d+\))</td>", r" <small>\1</small></td>", html)
            for caption, html in tables.items()
        }
        return render("tables.html", tables=tables, prose=self.prose, notes=self.notes)

    def _repr_mimebundle_(self, **_: object) -> dict:
        return (
            {attachments.FILES: {"files": list(map(self._files, self.frames))}}
            if attachments.wanted()
            else {}
        )

    def _files(self, caption: str) -> dict[str, str]:
        """Every row of the CSV carries the caption, which says whose scores they are."""
        frame = self.frames[caption]
        cells = frame.map(lambda cell: f"{cell:.2f}" if isinstance(cell, float) else cell, na_action="ignore")
        flat = cells.set_axis(
            [": ".join(each) if isinstance(each, tuple) else each for each in frame], axis=1
        )
        if not self.prose:
            flat = flat.reset_index(names=["group", "row"][-frame.index.nlevels :])
        latex = latex_table(
            cells.astype(object).fillna("–"), caption, self.notes.get(caption, ""), not self.prose
        )
        return {"csv": csv_text(flat.assign(table=caption)), "tex": latex}

    def __repr__(self) -> str:
        return "\n\n".join(
            f"{caption}\n{frame.to_string()}\n{self.notes.get(caption, '')}".rstrip()
            for caption, frame in self.frames.items()
        )


def dataset_table(datasets: Iterable[Dataset], reported: Mapping[str, Mapping[str, int]]) -> Tables:
    frames = {}
    for dataset in datasets:
        found: dict[str, object] = {"subjects": len(dataset.subjects)}
        if lengths := [len(clip.footage) for clip in dataset if clip.footage]:
            rates = sorted({round(clip.fps, 2) for clip in dataset})
            found["frames a second"] = " to ".join(f"{fps:g}" for fps in sorted({rates[0], rates[-1]}))
            found["mean frames a clip"] = round(np.mean(lengths))
        found |= {"clips": len(dataset)} | {
            f"{label} clips": count for label, count in dataset.classes.items()
        }
        columns: dict[str, Mapping[str, object]] = {
            "Found, synthetic" if dataset.synthetic else "Found": found
        }
        if (source := dataset.sources[0]).name in reported and source.standard and source.protocol == "megc":
            columns[f"Reported on {source.title}"] = reported[source.name]
        elif published := source.published:
            counts = {f"{label} clips": count for label, count in published.classes.items()}
            columns[f"Reported on {source.title}"] = {
                "subjects": published.subjects,
                "clips": published.clips,
                **counts,
            }
        frames[dataset.title] = pd.DataFrame(
            {name: pd.Series(column, dtype=str) for name, column in columns.items()}, index=list(found)
        )
    return Tables(frames)


def findings_table(datasets: Iterable[Dataset]) -> Tables:
    titles = {
        "clip": "Where",
        "problem": "What was found",
        "action": "What was done",
        "remedy": "To change that",
    }
    frames = {}
    for dataset in datasets:
        table = pd.DataFrame(map(asdict, dataset.findings), columns=list(titles)).rename(columns=titles)
        frames[dataset.title + ": nothing to report" * table.empty] = table
    return Tables(frames, prose=True)


def prediction_table(results: pd.DataFrame, rows: int) -> Tables:
    """The first rows of each dataset's results."""
    shown = results.drop(columns=["dataset", "variant", "reported_as"]).groupby("run_on", sort=False)
    return Tables(
        {str(title): part.drop(columns="run_on").dropna(axis=1).head(rows) for title, part in shown},
        prose=True,
    )
