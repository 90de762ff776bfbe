import datetime
import json
from typing import Annotated

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sandloop
from sandloop.agent.schema import MisfitError, Schema
from tests.programs import call
from tests.scripted import bash, submit

UNITS = {"type": "object", "properties": {"units": {"type": "integer"}}, "required": ["units"]}
TEXTS = st.text('ab`\n "{}\\é', max_size=8)
VALUES = st.recursive(
    st.none() | st.integers() | TEXTS, lambda v: st.lists(v) | st.dictionaries(TEXTS, v), max_leaves=6
)


class Total(pydantic.BaseModel):
    units: int
    day: datetime.date | None = None


def test_a_misfit_goes_back_and_the_result_is_typed(play):
    result, server = play(
        "About seven.", '{"units": "few"}', '```json\n{"units": 7, "day": "2020-01-02"}\n```', schema=Total
    )
    assert result.output == Total(units=7, day=datetime.date(2020, 1, 2))
    assert json.loads((result.folder / "result.json").read_text())["output"] == {"units": 7, "day": "2020-01-02"}
    assert '"required": ["units"]' in server.requests[0]["messages"][0]["content"]
    assert "it is not JSON" in server.told(1) and "units: Input should be a valid integer" in server.told(2)


@pytest.mark.parametrize(
    "steps",
    [
        [call("submit", answer={"units": 7})],
        [bash("""echo '{"units": 7}' >output/answer.txt"""), submit()],
        [bash("echo seven >output/answer.txt"), submit(), '{"units": 7}'],
        [bash("touch output/file"), submit(), '{"units": 7}'],
    ],
)
def test_the_answer_may_come_by_any_way(play, steps):
    assert play(*steps, schema=UNITS)[0].output == {"units": 7}


def test_a_limit_leaves_no_output_and_going_on_keeps_the_schema(play):
    stopped, _ = play("No.", schema=list[int], max_steps=1, mode="plain")
    assert (stopped.stop_reason, stopped.output) == ("max_steps", None)
    assert play('["x"]', "[1]", task=None, continue_=stopped.folder)[0].output == [1]


def test_a_validator_that_trips_is_a_misfit_and_a_schema_can_be_dropped(play):
    first, server = play(
        '"b"', '"a"', schema=Annotated[str, pydantic.AfterValidator(lambda key: {"a": 1}[key])], mode="plain"
    )
    assert (first.output, "KeyError" in server.told()) == (1, True)
    result, server = play("In prose.", continue_=first.folder, schema="")
    assert result.stop_reason == "done" and "no longer" in server.told()


def test_a_schema_given_on_going_on_is_told(play):
    result, server = play("3", continue_=play("Three.", mode="plain")[0].folder, schema=int)
    assert result.output == 3 and '{"type": "integer"}' in server.told()


@settings(derandomize=True, deadline=None)
@given(
    VALUES,
    st.sampled_from(["{}", " {}\n", "```json\n{}\n```", "So:\n```sh\nls\n```\n```\n{}\n```\nDone.", "```json {}```"]),
)
def test_json_is_found_bare_or_in_a_fence(value, form):
    assert Schema.of({}).read(form.format(json.dumps(value, indent=1))) == value


@pytest.mark.parametrize(
    "answer", ["", "NaN", "1e999", 'It is {"units": 7}.', "[" * 10**5, "`" * 10**6, "```\n" * 10**5], ids=range(7)
)
def test_what_is_not_json_is_a_misfit(answer):
    with pytest.raises(MisfitError):
        Schema.of({}).read(answer)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"type": "whole"}', "not a valid JSON Schema"),
        ('{"units": 7}', "none of the keywords"),
        ("[1]", "not a JSON Schema"),
        ('{"$ref": "http://127.0.0.1:1/schema.json"}', "which it does not hold"),
        ("{'type': 'object'}", "line 1.*double quotes"),
    ],
)
def test_a_wrong_schema_is_refused_before_anything_runs(play, tmp_path, text, cause):
    (tmp_path / "schema.json").write_text(text)
    with pytest.raises(sandloop.UsageError, match=cause):
        play(schema="schema.json")


def test_a_type_that_pydantic_cannot_take_is_refused(play):
    with pytest.raises(sandloop.UsageError, match="schema= cannot be"):
        play(schema=MisfitError)
