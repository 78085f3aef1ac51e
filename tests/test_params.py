import pytest
import yaml

from mer_core import DualBranch, UserError, load_params
from mer_core.lab.notebook_params import notebook_params
from mer_core.lab.notebooks import bundled
from mer_core.lab.params import parse_assignments


def test_paper_params_are_the_published_settings():
    paper = load_params("paper").dual_branch
    assert (paper.size, paper.epochs, paper.learning_rate, paper.halve_after, paper.band) == (
        112,
        110,
        1e-3,
        50,
        (1, 15),
    )
    assert paper.alphas == (1, 5, 9, 13, 17, 21, 25, 29) and paper.branch_names == ["α 1 to 13", "α 17 to 29"]
    assert not (paper.align or paper.balanced or paper.augment or load_params("paper").madfn.balanced)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("epohcs=3", "did you mean 'epochs'"),
        ("dual_branch.cbma=no", "dual_branch: unknown setting 'cbma': did you mean 'cbam'"),
        ("dualbranch.cbam=no", "did you mean 'dual_branch'"),
        ("seed=3", "did you mean 'seeds'"),
        ("epochs=0", "epochs: input should be greater than 0"),
        ("epochs=many", "not 'many'"),
        ("learning_rate=nan", "finite"),
        ("alphas=[1,5,9]", "3 levels cannot be shared evenly"),
        ("band=[15,1]", "lower frequency"),
        ("alphas=[1,", "not valid YAML"),
        ("backbone=L16", "did you mean 'L/16'"),
        ("madfn.size=100", "multiple of 8"),
        ("epochs", "needs KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_refused_with_its_cause(assignment, message):
    with pytest.raises(UserError, match=message):
        load_params("demo", parse_assignments([assignment]))


def test_a_bare_setting_goes_to_the_named_method_or_to_all():
    assert set(parse_assignments(["epochs=3"])) == {"dual_branch", "directed", "madfn"}
    assert parse_assignments(["epochs=3"], "madfn") == {"madfn": {"epochs": "3"}}
    with pytest.raises(UserError, match="unknown setting 'cbam'"):
        parse_assignments(["cbam=no"], "madfn")


def test_but_validates_and_leaves_the_original():
    paper = DualBranch()
    assert paper.but(stm=False).changes() == {"stm": (False, True)} and paper.stm
    with pytest.raises(UserError, match="did you mean 'stm'"):
        paper.but(smt=False)


def test_a_file_builds_on_another_and_keeps_yaml_from_guessing(tmp_path):
    file = tmp_path / "mine.yaml"
    file.write_text(
        "params: quick\nshow_subjects: 011\nreading:\ndual_branch:\n  learning_rate: 2e-3\n",
        encoding="utf-8-sig",
    )
    params = load_params(file, parse_assignments(["epochs=7"]))
    assert (params.name, params.show_subjects) == ("mine", ("011",))
    assert params.dual_branch == load_params("quick").dual_branch.but(learning_rate=0.002, epochs=7)
    file.write_text("seeds: 1\nseeds: 2\n")
    with pytest.raises(UserError, match="'seeds' is given twice"):
        load_params(file)


def passed_by_papermill(values):
    return {
        **values,
        "In": [
            "params = None\nalpha_steps = [3, 4]",
            "# Parameters\n" + "".join(f"{key} = {value!r}\n" for key, value in values.items()),
        ],
    }


@pytest.mark.parametrize("name", ["demo", "smoke", "quick", "overnight", "paper"])
def test_papermill_and_mer_read_a_params_file_alike(name):
    values = yaml.safe_load((bundled("params") / f"{name}.yaml").read_text())
    assert notebook_params(passed_by_papermill(values)) == load_params(name)


def test_a_notebook_as_opened_runs_the_demo_and_takes_edits():
    cell = "# Parameters\nparams = None\n"
    assert notebook_params({"In": [cell], "seeds": 3}) == load_params("demo")
    assert notebook_params({"In": [cell + "seeds = 2"]}) == load_params("demo").but(seeds=2)
    assert notebook_params({"In": [cell + "if True:\n    data = 'here'"]}).name == "quick"
    with pytest.raises(UserError, match="did you mean 'seeds'"):
        notebook_params({"In": [cell + "seed = 2"]})


def test_null_takes_a_setting_back_to_its_default(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("params: study\nmadfn:\n  frames_per_clip: null\nfolds: ~\n")
    for params in (
        load_params(file),
        load_params("study", parse_assignments(["madfn.frames_per_clip=null", "folds=null"])),
    ):
        assert params.madfn == load_params("study").madfn.but(frames_per_clip=None) and params.folds is None


def test_a_name_that_papermill_only_warns_of_is_refused():
    with pytest.raises(UserError, match="did you mean 'seeds'"):
        notebook_params(passed_by_papermill({"seesd": 3}))


def test_seeds_alone_leave_a_demo_run_a_demo_run():
    assert notebook_params(passed_by_papermill({"seeds": 2})) == load_params("demo").but(seeds=2)


def test_a_notebooks_own_parameter_takes_the_kind_of_its_default(tmp_path):
    (file := tmp_path / "mine.yaml").write_text("params: smoke\nalpha_steps: [1, 2.5]\n")
    for passed in ({"alpha_steps": "[1, 2.5]"}, {"params": str(file)}):
        notebook_params(names := passed_by_papermill(passed))
        assert names["alpha_steps"] == [1, 2.5]


def test_one_cropped_dataset_needs_no_brackets_and_other_encodings_are_named(tmp_path):
    assert load_params("quick", parse_assignments(["cropped=samm"])).reading.cropped == ("samm",)
    (file := tmp_path / "mine.yaml").write_text("name: 实验", encoding="gbk")
    with pytest.raises(UserError, match="not UTF-8"):
        load_params(file)
