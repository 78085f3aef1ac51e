"""The results: one long DataFrame, which is taken apart into runs so that no table ever pools two of them."""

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
}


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
    keys = ["data", "protocol", "variant", "oracle", "held_out", "folds", "brief"]
    for _, rows in results.groupby(keys, sort=False):
        facts = rows.iloc[0]
        data = f"{facts.data}, {facts.protocol}" if protocols[facts.data] > 1 else str(facts.data)
        marks = {
            "ours": facts.ours,
            "oracle": facts.oracle,
            "datasets held out": facts.held_out == "dataset",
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
