import io

import pandas as pd
import pytest
import trees
from sklearn.metrics import f1_score


@pytest.fixture(scope="module")
def run(mer, demo, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "ours"
    mer("evaluate", demo / "casme2", demo / "smic", "--method", "flow-svm", "--seeds", 2, "--out", folder)
    return folder


@pytest.fixture
def theirs(run):
    """The same clips as another tool writes them, with every third answer changed."""
    rows = pd.read_csv(run / "predictions.csv").query("seed == 0")
    numbers = {"negative": 0, "positive": 1, "surprise": 2}
    predicted = (rows["predicted"].map(numbers) + (rows.index % 3 == 0)) % 3
    return pd.DataFrame(
        {
            "Subject": "sub0" + rows["subject"].astype(str),
            "Clip": rows["clip"].str.upper(),
            "GT": rows["label"].map(numbers),
            "Pred": predicted,
        }
    )[::-1]


def test_runs_other_tools_and_reported_rows_in_one_table(mer, run, theirs, tmp_path):
    theirs.to_csv(tmp_path / "=other.csv", sep=";", index=False)
    reported = trees.write_sheet(
        tmp_path / "paper.csv",
        [["Method", "Dataset", "UF1"], ["Old", "", 0.7353], ["Old", "CASME II", 0.8382]],
    )
    text = mer("compare", run, tmp_path / "=other.csv", "--reported", reported, "--csv").stdout
    whole, casme2, smic = (
        rows.set_index("method")
        for _, rows in pd.read_csv(io.StringIO(text), dtype=str).groupby("table", sort=False)
    )
    assert all("(synthetic)" in part["table"].iloc[0] for part in (whole, casme2, smic))
    assert whole.loc["'=other", "UF1"].startswith(
        f"{100 * f1_score(theirs['GT'], theirs['Pred'], average='macro'):.1f} ("
    )
    assert float(whole.loc["'=other", "p"].lstrip("<")) < 0.05
    assert [part["UF1"].get("Old (reported)") for part in (whole, casme2, smic)] == ["73.5", "83.8", None]


def test_latex_keeps_names_as_text(mer, run, theirs, tmp_path):
    theirs.to_csv(tmp_path / "a_b&c%$x^$.csv", index=False)
    assert (
        r"a\_b\&c\%\$x\textasciicircum{}\$ & "
        in mer("compare", run, tmp_path / "a_b&c%$x^$.csv", "--latex").stdout
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "they hold 83 and 84, and share 83"),
        (lambda rows: pd.concat([rows, rows[:1]]), "twice in one seed"),
        (lambda rows: rows.assign(GT=rows["Pred"]), "different true labels"),
        (lambda rows: rows.assign(Pred="happy"), "spell the classes alike"),
        (lambda rows: rows.assign(seed=[1] + [0] * 83), "seed 1 has 1 clips"),
        (lambda rows: rows.drop(columns="Pred"), "no column 'predicted'"),
    ],
)
def test_predictions_that_cannot_be_paired_are_refused(mer, run, theirs, tmp_path, change, message):
    change(theirs).to_csv(tmp_path / "other.csv", index=False)
    assert message in mer("compare", run, tmp_path / "other.csv", status=2).stderr
