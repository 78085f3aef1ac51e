"""Taking results apart into runs, so that no table ever pools two of them."""

import pandas as pd

from mer_core.errors import UserError

# What is assumed of a table of predictions that does not say.
_DEFAULTS = {
    "dataset": "",
    "subject": "",
    "seed": 0,
    "variant": "predictions",
    "data": "all clips",
    "protocol": "",
    "held_out": "",
    "synthetic": False,
    "incomplete": False,
    "oracle": False,
    "ours": False,
    "benchmark": "",
    "as_published": True,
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
    for name, default in _DEFAULTS.items():
        filled[name] = filled[name].fillna(default) if name in filled else default
    return filled


def split_runs(results: pd.DataFrame) -> dict[str, dict[str, pd.DataFrame]]:
    """Take results apart, first by dataset and then by variant.

    Names say what must be known to read a score: that the data is synthetic or incomplete, that a variant
    is an oracle or is ours, and what was held out if it was not subjects.

    Parameters
    ----------
    results : DataFrame

    Returns
    -------
    dict
        `runs[data][variant]` holds one run's rows.
    """
    results = with_facts(results)
    protocols = results.groupby("data")["protocol"].nunique()
    runs: dict[str, dict[str, pd.DataFrame]] = {}
    for _, rows in results.groupby(["data", "protocol", "variant", "oracle", "held_out"], sort=False):
        facts = rows.iloc[0]
        data = f"{facts.data}, {facts.protocol}" if protocols[facts.data] > 1 else str(facts.data)
        if facts.synthetic and "synthetic" not in data.lower():
            data += " (synthetic)"
        marks = {
            "ours": facts.ours,
            "oracle": facts.oracle,
            "datasets held out": facts.held_out == "dataset",
            "incomplete protocol": facts.incomplete and "incomplete" not in data,
        }
        marked = ", ".join(mark for mark, applies in marks.items() if applies)
        name = f"{facts.variant} ({marked})" if marked else str(facts.variant)
        if "clip" in rows and rows.duplicated(["dataset", "subject", "clip", "seed"]).any():
            remedy = "keep one epoch" if "epoch" in rows else "give each variant its own name"
            raise UserError(f"{name} predicts a clip twice in one seed: {remedy}")
        runs.setdefault(data, {})[name] = rows
    return runs
