"""Scores with their uncertainty, their floor, and the reported figures beside them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from mer_core.data.catalogue import CATALOGUE
from mer_core.data.clips import SYNTHETIC
from mer_core.evaluation import statistics
from mer_core.evaluation.metrics import METRICS, classes_of, confusion, score_counts, tally
from mer_core.evaluation.results import ORACLE
from mer_core.reporting.reported import Reported
from mer_core.reporting.tables import Tables

CHOSEN = "chosen by inner folds"
GAP, P_VALUE = "UF1 gap", "p"


def by_source(results: pd.DataFrame) -> pd.DataFrame:
    """A composite's results, followed by the same rows under each dataset that they came from."""
    parts = results[results["reported_as"] == "composite"]
    names = parts["dataset"].str.removesuffix(SYNTHETIC)
    titles = [
        f"{CATALOGUE[name].title} clips of: {whole}"
        for name, whole in zip(names, parts["run_on"], strict=True)
    ]
    return pd.concat([results, parts.assign(reported_as=names, run_on=titles)])


def tallies(results: pd.DataFrame) -> dict[str, np.ndarray]:
    """Of one dataset's results, by variant."""
    classes = classes_of(results)
    return {str(variant): tally(rows, classes) for variant, rows in results.groupby("variant", sort=False)}


def _cells(counts: np.ndarray) -> list[str]:
    means, spreads = 100 * score_counts(counts.sum(axis=0)).mean(axis=0), statistics.seed_spread(counts)
    over_seeds = [""] * len(METRICS) if spreads is None else [f" ±{100 * spread:.1f}" for spread in spreads]
    limits = 100 * statistics.intervals(counts)
    return [
        f"{mean:.1f}{spread} ({low:.0f}–{high:.0f})"
        for mean, spread, (low, high) in zip(means, over_seeds, limits, strict=True)
    ]


def measured_table(results: pd.DataFrame, against: str | None = None) -> tuple[pd.DataFrame, str]:
    """Of one dataset's results: a row per variant, the two floors, and a sentence on what differs."""
    counts = tallies(results)
    rows = {name: _cells(each) for name, each in counts.items()}
    rows["majority class"] = _cells(tally(statistics.majority_results(results)))
    rows["chance"] = [f"{100 * score:.1f}" for score in statistics.chance_scores(results["label"])]
    table = pd.DataFrame.from_dict(rows, orient="index", columns=list(METRICS.values()))
    against = next((name for name in counts if against in (name, name.removesuffix(ORACLE))), None)
    if not against or len(counts) < 2:
        return table, ""
    gaps = {
        name: statistics.paired_test(each, counts[against])
        for name, each in counts.items()
        if name != against
    }
    p_values = dict(zip(gaps, statistics.holm([gap.p for gap in gaps.values()]), strict=True))
    table[GAP] = pd.Series(
        {name: f"{100 * gap.uf1:+.1f} ±{100 * gap.margin:.1f}" for name, gap in gaps.items()}
    )
    table[P_VALUE] = pd.Series({name: "<0.001" if p < 0.001 else f"{p:.3f}" for name, p in p_values.items()})
    return table, _verdict(
        against,
        {name: gaps[name].uf1 for name, p in p_values.items() if p < statistics.LEVEL},
        len(gaps),
        len(counts[against]),
    )


def _verdict(against: str, clear_gaps: dict[str, float], comparisons: int, subjects: int) -> str:
    test = f"UF1 against “{against}”, by a paired permutation test over {subjects} subjects"
    test += f" with Holm's correction for {comparisons} comparisons" * (comparisons > 1)
    if comparisons * 2 / 2**subjects >= statistics.LEVEL:
        return f"{test}: so few subjects cannot show any difference."
    found = [f"“{name}” is {'better' if gap > 0 else 'worse'}" for name, gap in clear_gaps.items()]
    if len(found) < comparisons:
        found.append(f"no {'other ' * bool(found)}row differs detectably, which does not make them equal")
    return f"{test}: {'; '.join(found)}."


def _sweep_note(results: pd.DataFrame) -> str:
    uf1 = {
        name: score_counts(each.sum(axis=0))[:, -1].mean()
        for name, each in tallies(results).items()
        if name != CHOSEN
    }
    best = max(uf1, key=uf1.__getitem__)
    return f"The best fixed row, “{best}”, is picked on the test folds, so its score is optimistic."


def score_table(
    results: pd.DataFrame, reported: Reported | None = None, against: str | None = None, sweep: bool = False
) -> Tables:
    """A table per dataset. One that no paper reports on stands beside all reported datasets.

    Every other row is tested against the row `against`. Oracles stand in a block of their own.
    """
    frames, notes = {}, {}
    for (title, reported_as), rows in results.groupby(["run_on", "reported_as"], sort=False):
        measured = "Measured" + ", synthetic" * bool(rows["dataset"].str.endswith(SYNTHETIC).any())
        oracles, blocks, sentences = rows["variant"].str.endswith(ORACLE), {}, []
        for heading, part in {
            measured: rows[~oracles],
            f"{measured}, annotated units{ORACLE}": rows[oracles],
        }.items():
            if len(part):
                table, verdict = measured_table(part, against)
                blocks[heading] = table.rename(lambda name: name.removesuffix(ORACLE))
                sentences.append(verdict)
        for name, figures in (reported or {}).items():
            if name == reported_as or reported_as not in (reported or {}):
                block = pd.DataFrame.from_dict(
                    figures, orient="index", columns=list(METRICS.values()), dtype=float
                )
                where = CATALOGUE[name].title if name in CATALOGUE else "the composite"
                blocks[f"Reported on {where}"] = block.dropna(axis=1, how="all")
        frames[caption := score_caption(str(title), rows)] = pd.concat(blocks, axis=1)
        notes[caption] = " ".join([*sentences, _sweep_note(rows) if sweep else ""]).strip()
    return Tables(frames, notes=notes)


def headline_table(results: pd.DataFrame, variants: Sequence[str], reported: Reported) -> Tables:
    """A row per dataset: these variants' UF1 over its floor, beside the paper's figure for the first."""
    rows = {}
    for (title, reported_as), part in results.groupby(["run_on", "reported_as"], sort=False):
        counts = {name: each for name, each in tallies(part).items() if name.removesuffix(ORACLE) in variants}
        counts["majority class"] = tally(statistics.majority_results(part))
        measured = "Measured" + ", synthetic" * bool(part["dataset"].str.endswith(SYNTHETIC).any())
        rows[title] = {(measured, name): _cells(each)[-1] for name, each in counts.items()}
        if uf1 := reported.get(str(reported_as), {}).get(variants[0], (None,))[-1]:
            rows[title]["Reported", variants[0]] = f"{uf1:.1f}"
    caption = (
        "UF1 in percent on held-out subjects (95% interval). Reported figures are the paper's, on real data"
    )
    return Tables({caption: pd.DataFrame.from_dict(rows, orient="index")})


def score_caption(title: str, results: pd.DataFrame) -> str:
    clips, seeds = (
        len(results.drop_duplicates(["dataset", "subject", "clip"])),
        results.groupby("variant")["seed"].nunique().max(),
    )
    over_seeds = f", mean ± s.d. over {seeds} seeds" if seeds > 1 else ", one seed"
    return f"{title}: percent of {clips} held-out clips{over_seeds} (95% interval over subjects)"


def tables_by_dataset(results: pd.DataFrame, title: str, against: str) -> Tables:
    """All clips under `title`, then those of each source dataset if there are several."""
    parts = dict(list(results.groupby("dataset"))) if results["dataset"].nunique() > 1 else {}
    frames, notes = {}, {}
    for name, rows in [(title, results), *parts.items()]:
        table, notes[score_caption(name, rows)] = measured_table(rows, against)
        frames[score_caption(name, rows)] = table.fillna("")
    return Tables(frames, notes=notes)


def class_table(results: pd.DataFrame) -> Tables:
    """Of one variant, pooled over seeds."""
    frames = {}
    for title, rows in results.groupby("run_on", sort=False):
        counts = confusion(rows)
        hits, actual, predicted = np.diag(counts), counts.sum(axis=1), counts.sum(axis=0)
        shares = {
            "Recall": hits / actual,
            "Precision": hits / predicted,
            "F1": 2 * hits / (actual + predicted),
        }
        frames[f"{title}: percent, by class"] = pd.DataFrame(
            {"Clips": actual // rows["seed"].nunique()}
            | {name: 100 * share for name, share in shares.items()}
        )
    return Tables(frames)
