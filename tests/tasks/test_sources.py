import bz2
import gzip
import itertools
import json
import lzma

import datasets
import pandas
import pytest

import sandloop
from sandloop.core.errors import UsageError
from sandloop.evals.plan import plan_from
from sandloop.tasks.sources.tables import zstd
from tests.tasks.test_suite import hub

__all__ = ["hub"]

ROWS = [{"question": "Six times seven?", "answer": "42"}, {"question": "Two less three?", "answer": "-1"}]
TEXTS = {
    ".jsonl": "\n".join(map(json.dumps, ROWS)),
    ".json": json.dumps(ROWS),
    ".csv": pandas.DataFrame(ROWS).to_csv(index=False),
}


def suite_of(data, **options):
    return plan_from(data, modes="untouched", **options).tasks.suite


@pytest.mark.parametrize("packer", [gzip, bz2, lzma, zstd], ids=lambda module: module.__name__)
def test_a_compressed_file_gives_the_same_rows_and_a_cut_one_is_named(tmp_path, packer):
    suffix = {gzip: ".GZ", bz2: ".bz2", lzma: ".xz", zstd: ".zst"}[packer]
    for kind, text in TEXTS.items():
        (path := tmp_path / f"rows{kind}{suffix}").write_bytes(packer.compress(text.encode("utf-8-sig")))
        assert suite_of(path).rows.digest == suite_of(ROWS).rows.digest
    for damaged in (path.read_bytes()[:-9], text.encode()):
        path.write_bytes(damaged)
        with pytest.raises(UsageError, match=f"not a whole {suffix} file"):
            suite_of(path)


def test_any_iterable_gives_the_same_rows():
    table, tasks = datasets.Dataset.from_list(ROWS), (sandloop.Task(*row.values()) for row in ROWS)
    kinds = [table, table.with_format("numpy"), table.to_iterable_dataset(), pandas.DataFrame(ROWS), tasks]
    assert {suite_of(rows).rows.digest for rows in kinds} == {suite_of(ROWS).rows.digest}


def test_a_tasks_context_may_be_one_text():
    assert suite_of([sandloop.Task("Who?", "Ada", context="Ada did.")]).rows[0].context == ("Ada did.",)


def test_a_json_answer_yields_to_a_box_and_keeps_its_latex():
    suite = suite_of([{"question": "Half?", "answer": "0.5"}])
    answers = [r'{"answer": "\frac{1}{2}"}', '\\boxed{0.5}\n```json\n{"answer": 7}\n```', '{"answer": 7, "half": 0.5}']
    assert [suite.scorer.score(answer, suite.rows[0]) for answer in answers] == [1, 1, 0]


def test_only_the_limit_is_drawn_from_a_generator():
    assert len(suite_of(({"question": f"{n}?", "answer": n} for n in itertools.count()), limit=3).rows) == 3


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"test": ROWS}, r"one split, as in data\['test'\]"),
        (["Why?"], "row 1 is a str"),
        (7, "not int"),
        ([], "has no rows"),
        ([{**ROWS[0], "check": lambda: 1}], "row 1 has a column that cannot be kept"),
    ],
)
def test_what_is_not_rows_is_refused(data, message):
    with pytest.raises(UsageError, match=message):
        suite_of(data)


def test_column_gives_a_role_to_any_column_and_keeps_the_one_that_had_its_name(tmp_path):
    (tmp_path / "a.csv").write_text("My results\nProblem Text;Answer;Gold\nSix times seven?;a draft;42\n")
    row = suite_of(tmp_path / "a.csv", column=["Question=problem text", "answer = Gold"]).rows[0]
    assert (row.question, row.ground_truth) == ("Six times seven?", "42")
    assert "a draft" in row.extra.values()
    nested = [{"question": "Who?", "answers": {"text": ["Ada", "Lovelace"]}, "endings": ["x", "y"]}]
    assert suite_of(nested, column={"target": "answers.text"}).rows[0].ground_truth == ["Ada", "Lovelace"]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("Problem", "ROLE=NAME"),
        ("title=question", "the roles are"),
        (["answer=a", "target=b"], "twice"),
        ("id=key", "no column 'key'"),
    ],
)
def test_a_wrong_column_is_refused(column, message):
    with pytest.raises(UsageError, match=message):
        suite_of(ROWS, column=column)


def test_a_picture_arrives_as_its_bytes_under_a_name_that_gives_nothing_away():
    table = datasets.Dataset.from_list([{**ROWS[0], "image": {"bytes": b"\x89PNG\xff", "path": "forty-two.png"}}])
    suite = suite_of(table.cast_column("image", datasets.Image()), column={"input_files": "image"})
    assert suite.rows[0].input_files == {"image.png": b"\x89PNG\xff"}


def test_hf_names_a_data_set_its_config_and_its_split(hub):
    hub(
        "main",
        [{"question": "How many?", "answer": "2 * 3 = <<2*3=6>>6 a day.\n#### 1,806"}],
        "school/sums",
        "validation",
    )
    for name in ("hf:school/sums", "hf:school/sums:main", "HF:school/sums:main@validation"):
        suite = suite_of(name)
        assert (suite.name.endswith("@validation"), suite.scorer.score(r"\boxed{1806}", suite.rows[0])) == (True, 1)
    wrong = {
        "hf:school/sums@test": "validation",
        "hf:school/sums:other": "main",
        "hf:sums": "OWNER/NAME",
        "school/x": "hf:school/x",
    }
    for name, message in wrong.items():
        with pytest.raises(UsageError, match=message):
            suite_of(name)
    with pytest.raises(UsageError, match="would show the ground truths"):
        suite_of("hf:school/sums", inputs=["school"])


def test_options_that_are_numbers_take_an_index_as_the_other_rows_do():
    rows = [{"question": f"Which {n}?", "choices": ["red", "green", "blue", "grey"], "answer": n % 4} for n in range(5)]
    suite = suite_of([{"question": "Which is four?", "choices": ["1", "4", "2", "6"], "answer": 1}, *rows])
    answers = {
        "Answer: B": 1,
        "Answer: 4": 1,
        '{"answer": "B"}': 1,
        '```json\n{"why": "A is 1", "answer":"B"}\n```': 1,
        "Answer: A": 0,
        "Answer: 1": 0,
    }
    assert {answer: suite.scorer.score(answer, suite.rows[0]) for answer in answers} == answers
