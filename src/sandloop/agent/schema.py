"""A typed result: the form that the answer must have, and a toolbox that holds the model to it."""

import json
import math
import os
import re
from collections.abc import AsyncGenerator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn

from pydantic import PydanticUserError, TypeAdapter, ValidationError

from sandloop.agent.tools.arguments import MOST_PROBLEMS, placed, problems_in
from sandloop.core.errors import UsageError
from sandloop.core.events import Notice
from sandloop.core.messages import Call, ToolResult
from sandloop.core.toolbox import Handover, Tool, Toolbox, ToolEvent
from sandloop.store.userfiles import read_json

_FENCE = re.compile(r"^[ \t]*+```", re.MULTILINE)
_ONE_LINE = re.compile(r"`{1,3}+(?i:json)?+(.*[^`])`{1,3}", re.DOTALL)


class MisfitError(Exception):
    """The answer is not what the schema asks for. The message goes back to the model."""


@dataclass(frozen=True, slots=True)
class Schema:
    json_schema: dict[str, Any]
    convert: Callable[[str], Any]  # From JSON text to the result. Raises `MisfitError`.

    @classmethod
    def of(cls, given: Any) -> "Schema":
        """From a type that pydantic takes, a JSON Schema, or a file that holds one."""
        if isinstance(given, str | os.PathLike):
            return _from_json_schema(read_json(Path(given).expanduser(), "the schema"), str(given))
        return _from_json_schema(given, "schema=") if isinstance(given, Mapping) else _from_type(given)

    def read(self, answer: str) -> Any:
        """The value of an answer in JSON, bare or in a code fence. Of several fences, the last with JSON counts."""
        problem = None
        for text in _candidates(answer.strip()):
            try:
                json.loads(text, parse_constant=_refuse, parse_float=_finite)
            except (ValueError, RecursionError) as error:
                problem = error
            else:
                return self.convert(text)
        raise MisfitError(f"it is not JSON ({problem})" if answer.strip() else "there is none")

    def read_if_fit(self, answer: str) -> Any:
        with suppress(MisfitError):
            return self.read(answer)


def _candidates(answer: str) -> Iterator[str]:
    yield answer
    if whole := _ONE_LINE.fullmatch(answer):
        yield whole[1]
    yield from (block.partition("\n")[2] for block in reversed(_FENCE.split(answer)[1::2]))


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no number of JSON's")


def _finite(number: str) -> float:
    return float(number) if math.isfinite(float(number)) else _refuse(number[:40])


def _from_type(kind: Any) -> Schema:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(kind)
        described = adapter.json_schema()
    except (PydanticUserError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0].partition(". Set ")[0]
        raise UsageError(f"schema= cannot be {kind!r} ({cause}); give a pydantic model or a JSON Schema") from None

    def convert(text: str) -> Any:
        try:
            return adapter.validate_json(text)
        except ValidationError as error:
            raise MisfitError(problems_in(error)) from None
        except Exception as error:  # A validator of the user's that was not ready for this value.
            raise MisfitError(f"checking it raised {type(error).__name__}: {error}"[:500]) from error

    return Schema(described, convert)


def _from_json_schema(given: Any, source: str) -> Schema:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    example = '{"type": "object", "properties": {"total": {"type": "number"}}, "required": ["total"]}'
    try:
        schema = json.loads(json.dumps(dict(given) if isinstance(given, Mapping) else given))
        kind = jsonschema.validators.validator_for(schema) if isinstance(schema, dict) else None
        if not kind or (schema and kind.VALIDATORS.keys().isdisjoint(schema)):  # Such as a sample of the answer.
            raise ValueError("it has none of the keywords")
        kind.check_schema(schema)
        resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))  # It fetches nothing.
        for reference in _references(schema):
            resolver.lookup(reference)
    except jsonschema.SchemaError as error:
        raise UsageError(
            f"{source} is not a valid JSON Schema ({placed(error.path, error.message)}); mend it"
        ) from None
    except Unresolvable as error:
        raise UsageError(f"{source} refers to {error.ref}, which it does not hold; put that under $defs") from None
    except (TypeError, ValueError, AttributeError, RecursionError) as error:
        raise UsageError(f"{source} is not a JSON Schema ({error}); write it as in {example}") from None
    validator = kind(schema, registry=Registry(), format_checker=kind.FORMAT_CHECKER)

    def convert(text: str) -> Any:
        value = json.loads(text)
        try:
            errors = list(islice(validator.iter_errors(value), MOST_PROBLEMS))
        except RecursionError:
            raise MisfitError("it is nested too deeply") from None
        except OverflowError:
            raise MisfitError("it holds a number that is too large") from None
        if errors:
            raise MisfitError("; ".join(placed(error.absolute_path, error.message) for error in errors))
        return value

    return Schema(schema, convert)


def _references(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (value[key] for key in ("$ref", "$dynamicRef") if isinstance(value.get(key), str))
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _references(item)


class Typed:
    """A toolbox that accepts only an answer which fits."""

    def __init__(self, toolbox: Toolbox, schema: Schema) -> None:
        self._toolbox, self._schema = toolbox, schema

    @property
    def tools(self) -> Sequence[Tool]:
        return self._toolbox.tools

    async def begin(self) -> None:
        await self._toolbox.begin()

    def use(self, call: Call) -> AsyncGenerator[ToolEvent | ToolResult, None]:
        return self._toolbox.use(call)

    async def finish(self, said: str, *, final: bool) -> AsyncGenerator[ToolEvent | Handover, None]:
        async with aclosing(self._toolbox.finish(said, final=final)) as events:
            async for event in events:
                if not isinstance(event, Handover) or not (misfit := self._misfit(event.answer or said)):
                    yield event
                elif event.answer and not self._misfit(said):  # It has mended in its reply what it had put in the file.
                    yield replace(event, answer=said)
                else:
                    yield Notice("the answer does not fit the schema", "warning")
                    told = f"You have not finished: your answer does not fit the JSON Schema: {misfit}. Answer again."
                    yield replace(event, objection="\n\n".join(filter(None, [event.objection, told])))

    def _misfit(self, answer: str) -> str | None:
        try:
            self._schema.read(answer)
        except MisfitError as error:
            return str(error)
        return None
