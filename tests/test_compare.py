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
    """The same clips as another tool writes them, with every other answer changed."""
    rows = pd.read_csv(run / "predictions.csv").query("seed == 0")
    numbers = {"negative": 0, "positive": 1, "surprise": 2}
    predicted = (rows["predicted"].map(numbers) + (rows.index % 2 == 0)) % 3
    return pd.DataFrame(
        {
            "Subject": "sub0" + rows["subject"].astype(str),
            "Clip": rows["clip"].str.upper(),
            "GT": rows["label"].map(numbers),
            "Pred": predicted,
        }
    )[::-1]


@pytest.fixture
def reported(tmp_path):
    rows = [
        ["Method", "Dataset", "UF1", "Cite"],
        ["Old", "", 0.7353, "old19"],
        ["Old", "CASME II", 0.8382, ""],
    ]
    return trees.write_sheet(tmp_path / "paper.csv", rows)


def test_runs_and_other_tools_in_one_table_of_plain_numbers(mer, run, theirs, reported, tmp_path):
    theirs.to_csv(tmp_path / "=other.csv", sep=";", index=False)
    text = mer("compare", run, tmp_path / "=other.csv", "--reported", reported, "--csv").stdout
    *measured, apart = (
        rows.set_index("row") for _, rows in pd.read_csv(io.StringIO(text)).groupby("table", sort=False)
    )
    assert ["Synthetic demo" in part["table"].iloc[0] for part in measured] == [True] * 3
    other = measured[0].loc["'=other"]
    assert other["uf1"] == pytest.approx(
        100 * f1_score(theirs["GT"], theirs["Pred"], average="macro"), abs=1e-3
    )
    assert other["p"] < 0.05
    assert list(apart.index) == ["Old"] and "Old" not in measured[0].index  # the run is synthetic


def test_the_papers_table_has_measured_and_reported_rows_in_the_same_columns(mer, run, reported, tmp_path):
    rows = pd.read_csv(run / "predictions.csv").query("seed == 0").assign(synthetic=False, variant="mine")
    rows.to_csv(tmp_path / "mine.csv", index=False)
    command = ("compare", tmp_path / "mine.csv", "--reported", reported, "--paper-table", "--label", "tab:x")
    table = pd.read_csv(io.StringIO(mer(*command, "--csv").stdout), index_col="row")
    assert list(table)[:6] == [
        f"{part}: {metric}" for part in ("Full", "SMIC", "CASME II") for metric in ("UF1", "UAR")
    ]
    smic = rows.query("dataset == 'smic'")
    expected = 100 * f1_score(smic["label"], smic["predicted"], average="macro")
    assert table.loc["mine", "SMIC: UF1"] == pytest.approx(expected, abs=1e-3)
    assert table.loc["Old (reported)", ["Full: UF1", "CASME II: UF1"]].tolist() == [73.53, 83.82]
    latex = mer(*command, "--latex").stdout
    assert (
        r"Old (reported)~\cite{old19}" in latex and r"\label{tab:x}" in latex and latex.count("textbf") == 6
    )


def test_what_was_held_out_and_an_incomplete_protocol_follow_a_run_into_the_table(mer, demo, run, tmp_path):
    data = (demo / "casme2", demo / "smic", "--method", "flow-svm")
    mer("evaluate", *data, "--hold-out", "dataset", "--out", tmp_path / "cross")
    text = mer("compare", run, tmp_path / "cross").stdout
    assert "“cross (datasets held out)” is not tested against “ours”" in text
    assert "cannot be compared" in mer("compare", run, tmp_path / "cross", "--paper-table").stdout
    mer("evaluate", *data, "--exclude", "casme2/01/EP01_01", "--out", tmp_path / "less")
    for options in ([], ["--latex"], ["--csv"], ["--paper-table"]):
        assert "incomplete protocol" in mer("compare", tmp_path / "less", *options).stdout


def test_latex_keeps_names_as_text(mer, run, theirs, tmp_path):
    theirs.to_csv(tmp_path / "a_b&c%$x^$.csv", index=False)
    assert (
        r"a\_b\&c\%\$x\textasciicircum{}\$ & "
        in mer("compare", run, tmp_path / "a_b&c%$x^$.csv", "--latex").stdout
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[1:], "Only ours has smic/06/s6_sur_06."),
        (lambda rows: pd.concat([rows, rows[:1]]), "twice in one seed"),
        (lambda rows: rows.assign(GT=rows["Pred"]), "different true labels"),
        (lambda rows: rows.assign(held_out="people"), "line 2: unknown held_out 'people'"),
        (lambda rows: rows.assign(oracle="perhaps"), "'perhaps' under oracle is neither yes nor no"),
        (lambda rows: rows.assign(Seeds=1), "did you mean 'seed'"),
        (lambda rows: rows.assign(Pred="happy"), "unknown class 'happy'"),
        (lambda rows: rows.assign(seed=[1] + [0] * 83), "seed 0 has 83 clips, and lacks sub06/S6_SUR_06"),
        (lambda rows: rows.drop(columns="Pred"), "no column 'predicted'"),
    ],
)
def test_predictions_that_cannot_be_paired_are_refused(mer, run, theirs, tmp_path, change, message):
    change(theirs).to_csv(tmp_path / "other.csv", index=False)
    assert message in mer("compare", run, tmp_path / "other.csv", status=2).stderr
