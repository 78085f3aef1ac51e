"""A comparison in a few plain sentences, which also open a report's index."""

from typing import Any

import pandas as pd

from mer_core import statistics
from mer_core.grouping import split_runs
from mer_core.metrics import mean_scores
from mer_core.report import attachments
from mer_core.report.score_tables import gaps_from, tallies
from mer_core.report.templating import render


class Headline:
    """Say for each dataset which method did best, and over which others its lead is detectable.

    When a cell shows it, `mer report` puts the sentences on the index, with a chart of the scores.

    Parameters
    ----------
    results : DataFrame
    always : list of str
        The variants that the chart shows beside the best one. Oracles never compete.
    """

    def __init__(self, results: pd.DataFrame, always: list[str] | None = None) -> None:
        self.summaries = [
            _summary(data, variants, always or [])
            for data, variants in split_runs(results).items()
            if not all(rows["oracle"].any() for rows in variants.values())
        ]

    def __repr__(self) -> str:
        return "\n".join(f"{each['data']}: {each['sentence']}" for each in self.summaries)

    def _repr_html_(self) -> str:
        return render("headline.html", summaries=self.summaries)

    def _repr_mimebundle_(self, **_: object) -> dict:
        return {attachments.NOTES: {"summaries": self.summaries}} if attachments.wanted() else {}


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _lead(gaps: pd.DataFrame, others: list[str]) -> str:
    """Say which of the other methods, best first, the winner detectably beats."""
    tested = [name for name in others if name in gaps.index]
    beaten = [name for name in tested if gaps.loc[name, "p"] < statistics.LEVEL]
    close = [name for name in tested if name not in beaten]
    if not tested:
        return ""
    if not (beaten and close):
        whom = tested[0] if len(tested) == 1 else "each of the others" if beaten else "any of the others"
        return f" Its lead over {whom} is {'' if beaten else 'not '}detectable."
    return f" Its lead is detectable over {_listed(beaten)}, but not over {_listed(close)}."


def _summary(data: str, variants: dict[str, pd.DataFrame], always: list[str]) -> dict[str, Any]:
    counts = {name: each for name, each in tallies(variants).items() if not variants[name]["oracle"].any()}
    uf1 = {name: round(100 * float(mean_scores(each)[-1]), 1) for name, each in counts.items()}
    ranked = sorted(uf1, key=uf1.__getitem__, reverse=True)
    best, tied = ranked[0], [name for name in ranked if uf1[name] == uf1[ranked[0]]]
    if len(ranked) == 1:
        sentence = f"{best} scores UF1 {uf1[best]}."
    elif len(tied) > 1:
        sentence = f"{_listed(tied)} share the best UF1 of {len(ranked)} methods, {uf1[best]}."
    else:
        sentence = f"{best} does best of {len(ranked)} methods, with UF1 {uf1[best]}."
        sentence += _lead(gaps_from(variants, best), ranked[1:])
    shown = [name for name in ranked if name == best or variants[name]["variant"].iloc[0] in always]
    if at_chance := [name for name in ranked if not statistics.is_above_chance(counts[name])]:
        sentence += f" Not detectably above chance: {', '.join(at_chance)}."
    rows = variants[best]
    return {
        "data": f"{data}, {rows['label'].nunique()} classes",
        "size": f"{int(counts[best][:, 0].sum()):,} clips of {len(counts[best])} subjects",
        "sentence": sentence,
        "chance": round(100 * float(statistics.chance_scores(rows["label"])[-1]), 1),
        "scores": [
            [name, uf1[name], *(100 * statistics.intervals(counts[name])[-1]).round(1).tolist()]
            for name in shown
        ],
    }
