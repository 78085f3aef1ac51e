"""The results: one long DataFrame, which is taken apart into runs so that no table ever pools two of them."""

from collections.abc import Sequence

import pandas as pd

from mer_core.errors import UserError, unknown
from mer_core.lab.data.dataset import brief_mark
from mer_core.metrics import pooled_scores

HELD_OUT = ("subject", "group", "dataset")
# What is assumed of a table of predictions that does not say.
DEFAULT_FACTS = {
    "dataset": "",
    "subject": "",
    "seed": 0,
    "variant": "predictions",
    "data": "all clips",
    "protocol": "",
    "held_out": "",
    "folds": 0,
    "brief": 0.0,
    "synthetic": False,
    "incomplete": False,
    "oracle": False,
    "ours": False,
    "benchmark": "",
    "as_published": True,
    "our_choices": "",
    "trained_on": "",
    "training_people": 0,
}
# Rows belong to one run if they agree in all of these.
RUN = ["data", "protocol", "variant", "oracle", "held_out", "folds", "brief", "trained_on", "training_people"]


def with_facts(results: pd.DataFrame) -> pd.DataFrame:
    """Return results with every column of facts filled in."""
    if not isinstance(results, pd.DataFrame) or not {"label", "predicted"} <= set(results):
        raise UserError(
            "results must be a DataFrame with the columns label and predicted, as from `evaluate`"
        )
    if results.empty:
        raise UserError("the results hold no rows")
    filled = results.reset_index(drop=True)
    for name, default in DEFAULT_FACTS.items():
        filled[name] = filled[name].fillna(default) if name in filled else default
    filled["held_out"] = filled["held_out"].astype(str).str.lower()
    if strangers := sorted(set(filled["held_out"]) - {"", *HELD_OUT}):
        raise UserError(unknown("held_out", strangers[0], HELD_OUT))
    return filled


def _shares_folds(rows: pd.DataFrame) -> bool:
    """Return whether two subjects have one fold, which no single run of LOSO can give."""
    if "fold" not in rows or rows["held_out"].iloc[0] != "subject":
        return False
    people = rows.dropna(subset="fold").drop_duplicates(["dataset", "subject", "seed", "fold"])
    return bool(people.duplicated(["seed", "fold"]).any())


def split_runs(results: pd.DataFrame) -> dict[str, dict[str, pd.DataFrame]]:
    """Take results apart, first by dataset and then by variant.

    Names say what must be known to read a score: that the data is synthetic, incomplete or cut brief, that a
    variant is an oracle or is ours, and what was held out if it was not one subject at a time.

    Returns
    -------
    dict
        `runs[data][variant]` holds one run's rows.
    """
    results = with_facts(results)
    protocols = results.groupby("data")["protocol"].nunique()
    varies = results.groupby("data")[["folds", "brief"]].nunique() > 1
    runs: dict[str, dict[str, pd.DataFrame]] = {}
    for _, rows in results.groupby(RUN, sort=False):
        facts = rows.iloc[0]
        data = f"{facts.data}, {facts.protocol}" if protocols[facts.data] > 1 else str(facts.data)
        marks = {
            "ours": facts.ours,
            "oracle": facts.oracle,
            "datasets held out": facts.held_out == "dataset" and not facts.trained_on,
            f"trained on {facts.trained_on}": facts.trained_on,
            f"training people: {facts.training_people:g}": facts.training_people,
            "incomplete protocol": facts.incomplete and "incomplete" not in data,
        }
        # What holds for all runs on the data goes in its name, and else in each run's own.
        for column, mark in [("brief", brief_mark(facts.brief)), ("folds", f"{facts.folds:g} folds")]:
            if facts[column] and varies.loc[facts.data, column]:
                marks[mark] = True
            elif facts[column] and mark not in data:
                data += f", {mark}"
        if facts.synthetic and "synthetic" not in data.lower():
            data += " (synthetic)"
        marked = ", ".join(mark for mark, applies in marks.items() if applies)
        name = f"{facts.variant} ({marked})" if marked else str(facts.variant)
        if "clip" in rows and rows.duplicated(["dataset", "subject", "clip", "seed"]).any():
            remedy = "keep one epoch" if "epoch" in rows else "give each variant its own name"
            raise UserError(f"{name} predicts a clip twice in one seed: {remedy}")
        if rows.groupby("seed").size().nunique() > 1:
            raise UserError(f"the seeds of {name} hold different clips: leave the unfinished seed out")
        if name in runs.setdefault(data, {}) or _shares_folds(rows):
            raise UserError(f"{name} on {data} holds separate runs: give each its own `data` or `variant`")
        runs[data][name] = rows
    return runs


def scores(results: pd.DataFrame) -> dict[str, float] | pd.DataFrame:
    """Return accuracy, UAR and UF1 as fractions: pooled within each seed, then averaged over seeds.

    Parameters
    ----------
    results : DataFrame
        From `evaluate`, or any table with the columns `label` and `predicted`.

    Returns
    -------
    dict or DataFrame
        A dict for one variant on one dataset. For several, a row for each, indexed by data and variant.
    """
    found = {
        (data, variant): pooled_scores(rows)
        for data, variants in split_runs(results).items()
        for variant, rows in variants.items()
    }
    if len(found) == 1:
        return found.popitem()[1]
    return pd.DataFrame.from_dict(found, orient="index").rename_axis(["data", "variant"])


def ensemble(
    results: pd.DataFrame, variants: Sequence[str] | None = None, name: str = "ensemble"
) -> pd.DataFrame:
    """Return the results, followed by a variant whose probabilities are the mean of several others'.

    Name the members before you see their scores. Choosing them by those scores lets the test subjects steer.

    Parameters
    ----------
    variants : list of str
        The members. By default, all. A dataset that lacks one of them gets no ensemble.
    name : str
        What the new rows are called.
    """
    results = with_facts(results)
    known = list(results["variant"].unique())
    members = known if variants is None else [variants] if isinstance(variants, str) else list(variants)
    if typos := [unknown("variant", member, known) for member in members if member not in known]:
        raise UserError("; ".join(typos))
    if len(members) < 2 or len(set(members)) < len(members):
        raise UserError("an ensemble needs two or more variants, each named once")
    if name in known:
        raise UserError(f"there is a variant called {name} already: give the ensemble another name")
    split_runs(results)  # which refuses rows that cannot be told apart
    alike = [column for column in RUN if column not in ("variant", "oracle")]
    groups = [rows for _, rows in results[results["variant"].isin(members)].groupby(alike, sort=False)]
    joined = [_mean_of(rows, name) for rows in groups if rows["variant"].nunique() == len(members)]
    if not joined:
        raise UserError(f"{' and '.join(members)} have no data and folds in common")
    return pd.concat([results, *joined], ignore_index=True)


def _mean_of(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    columns = [f"p_{label}" for label in sorted(rows["label"].unique())]
    if len(lacking := rows["variant"][rows.reindex(columns=columns).isna().any(axis=1)]):
        raise UserError(
            f"{lacking.iloc[0]} lacks a probability for each class, in the columns {', '.join(columns)}"
        )
    by_clip = rows.groupby(["dataset", "subject", "clip", "label", "seed"], sort=False)
    if (by_clip.size() != rows["variant"].nunique()).any():
        raise UserError("the members of an ensemble need the same clips and seeds")
    mean = rows.loc[by_clip.head(1).index].copy()
    mean[columns] = by_clip[columns].transform("mean").loc[mean.index]
    return mean.assign(
        variant=name,
        predicted=mean[columns].idxmax(axis=1).str.removeprefix("p_"),
        oracle=rows["oracle"].any(),
        ours=False,
        as_published=rows["as_published"].all(),
        our_choices="; ".join(filter(None, rows["our_choices"].unique())),
        chosen="",
    )


class Notes:
    """What `evaluate` knows besides the predictions. It is `results.attrs["notes"]`."""

    def __init__(self, trained: int) -> None:
        self.trained = trained  # the folds that the store lacked
        self.folds = 0
        self.trained_with: set[str] = set()
        self.curves: list[pd.DataFrame] = []

    def __deepcopy__(self, memo: object) -> Notes:
        return self  # pandas would copy it at every step


def learning_curves(results: pd.DataFrame) -> pd.DataFrame:
    """Return each fold's loss and accuracy on its training clips, epoch by epoch.

    Parameters
    ----------
    results : DataFrame
        As `evaluate` returned it.

    Returns
    -------
    DataFrame
        Its columns are fold, seed, epoch, loss, accuracy, variant, data and synthetic.
    """
    curves = [each for each in results.attrs["notes"].curves if len(each)] if "notes" in results.attrs else []
    if not curves:
        raise UserError("learning curves need the results of a network, just as `evaluate` returned them")
    return pd.concat(curves, ignore_index=True)
