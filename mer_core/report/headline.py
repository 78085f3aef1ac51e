"""A comparison in a few plain sentences, which also open a report's index."""

from typing import Any

import pandas as pd

from mer_core import statistics
from mer_core.grouping import split_runs
from mer_core.metrics import mean_scores
from mer_core.report import attachments
from mer_core.report.score_tables import can_be_paired, tallies
from mer_core.report.templating import render


class Headline:
    """Say for each dataset which method did best, and whether its lead is detectable.

    When a cell shows it, `mer report` puts the sentences on the index, with a chart of the scores.

    Parameters
    ----------
    results : DataFrame
    always : list of str
        The variants that the chart shows beside the best one. Oracles never compete.
    """

    def __init__(self, results: pd.DataFrame, always: list[str] | None = None) -> None:
        self.summaries = []
        for data, variants in split_runs(results).items():
            if fair := {name: rows for name, rows in variants.items() if not rows["oracle"].any()}:
                self.summaries.append(_summary(data, fair, always or []))

    def __repr__(self) -> str:
        return "\n".join(f"{each['data']}: {each['sentence']}" for each in self.summaries)

    def _repr_html_(self) -> str:
        return render("headline.html", summaries=self.summaries)

    def _repr_mimebundle_(self, **_: object) -> dict:
        return {attachments.NOTES: {"summaries": self.summaries}} if attachments.wanted() else {}


def _summary(data: str, variants: dict[str, pd.DataFrame], always: list[str]) -> dict[str, Any]:
    counts = tallies(variants)
    uf1 = {name: round(100 * float(mean_scores(each)[-1]), 1) for name, each in counts.items()}
    ranked = sorted(uf1, key=uf1.__getitem__, reverse=True)
    best, tied = ranked[0], [name for name in ranked if uf1[name] == uf1[ranked[0]]]
    if len(ranked) == 1:
        sentence = f"{best} scores UF1 {uf1[best]}."
    elif len(tied) > 1:
        sentence = (
            f"{', '.join(tied[:-1])} and {tied[-1]} share the best UF1 of {len(ranked)} methods, {uf1[best]}."
        )
    else:
        second, pairs = ranked[1], len(ranked) * (len(ranked) - 1) / 2  # any pair might have come out on top
        paired = can_be_paired(variants[best], variants[second])
        is_clear = (
            paired and pairs * statistics.paired_test(counts[best], counts[second]).p < statistics.LEVEL
        )
        sentence = f"{best} does best of {len(ranked)} methods, with UF1 {uf1[best]}. "
        sentence += f"Its lead over {second}, at {uf1[second]}, is {'' if is_clear else 'not '}detectable."

    shown = [name for name in ranked if name == best or variants[name]["variant"].iloc[0] in always]
    if at_chance := [name for name in shown if not statistics.is_above_chance(counts[name])]:
        sentence += f" Not detectably above chance: {', '.join(at_chance)}."
    rows = variants[best]
    return {
        "data": f"{data}, {rows['label'].nunique()} classes",
        "size": f"{int(counts[best][:, 0].sum())} clips of {len(counts[best])} subjects",
        "sentence": sentence,
        "chance": round(100 * float(statistics.chance_scores(rows["label"])[-1]), 1),
        "scores": [
            [name, uf1[name], *(100 * statistics.intervals(counts[name])[-1]).round(1).tolist()]
            for name in shown
        ],
    }
