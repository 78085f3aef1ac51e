"""Tables of scores and of datasets, with the reported figures beside ours."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import SYNTHETIC
from mer_core.data.dataset import Dataset
from mer_core.evaluation.metrics import METRICS, scores
from mer_core.evaluation.results import ORACLE
from mer_core.reporting.reported import Reported
from mer_core.reporting.templating import render


@dataclass(frozen=True)
class Tables:
    frames: dict[str, pd.DataFrame]  # by caption
    prose: bool = False  # cells hold sentences, and rows have no names

    def _repr_html_(self) -> str:
        tables = {
            caption: frame.to_html(
                index=not self.prose, na_rep="–", float_format="{:.2f}".format, border=0, justify="left"
            )
            for caption, frame in self.frames.items()
        }
        return render("tables.html", tables=tables, prose=self.prose)

    def __repr__(self) -> str:
        return "\n\n".join(f"{caption}\n{frame.to_string()}" for caption, frame in self.frames.items())


def percent_scores(results: pd.DataFrame) -> pd.DataFrame:
    """Of one dataset's results: a row per variant, a column per metric."""
    by_variant = {variant: scores(rows) for variant, rows in results.groupby("variant", sort=False)}
    return 100 * pd.DataFrame.from_dict(by_variant, orient="index").rename(columns=METRICS)


def by_source(results: pd.DataFrame) -> pd.DataFrame:
    """A composite's results, followed by the same rows under each dataset that they came from."""
    parts = results[results["reported_as"] == "composite"]
    names = parts["dataset"].str.removesuffix(SYNTHETIC)
    titles = names.map(lambda name: CATALOGUE[name].title) + " clips of: " + parts["run_on"]
    return pd.concat([results, parts.assign(reported_as=names, run_on=titles)])


def score_table(results: pd.DataFrame, reported: Reported | None = None) -> Tables:
    """A table per dataset. One that no paper reports on stands beside all reported datasets."""
    frames = {}
    for (title, reported_as), rows in results.groupby(["run_on", "reported_as"], sort=False):
        measured = "Measured" + ", synthetic" * bool(rows["dataset"].str.endswith(SYNTHETIC).any())
        table = percent_scores(rows)
        oracles = table.index.str.endswith(ORACLE)
        blocks = {
            measured: table[~oracles],
            f"{measured}, annotated units{ORACLE}": table[oracles].rename(
                lambda name: name.removesuffix(ORACLE)
            ),
        }
        for name, figures in (reported or {}).items():
            if name == reported_as or reported_as not in (reported or {}):
                block = pd.DataFrame.from_dict(
                    figures, orient="index", columns=list(METRICS.values()), dtype=float
                )
                where = CATALOGUE[name].title if name in CATALOGUE else "the composite"
                blocks[f"Reported on {where}"] = block.dropna(axis=1, how="all")
        seeds = rows["seed"].nunique()
        clips = len(rows) // seeds // rows["variant"].nunique()
        caption = f"{title}: percent, pooled over {clips} held-out clips" + f", mean of {seeds} seeds" * (
            seeds > 1
        )
        frames[caption] = pd.concat({name: block for name, block in blocks.items() if len(block)}, axis=1)
    return Tables(frames)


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
