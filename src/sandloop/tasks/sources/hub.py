"""Data sets on the Hugging Face Hub: any by its name there, and the paper's by short ones."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sandloop.core.errors import UsageError
from sandloop.tasks.sources.tables import Record

BENCH = "daixuancheng/llm-in-sandbox-bench"
TRAINING = "daixuancheng/llm-in-sandbox-rl"


@dataclass(frozen=True, slots=True)
class Benchmark:
    """Where a benchmark's rows are, and how they are put and scored."""

    scorer: str
    repeats: int = 1
    dataset: str = BENCH
    split: str = "test"


_SIX = {
    "math": Benchmark("math", repeats=16),
    "physics": Benchmark("judge"),
    "chem": Benchmark("choice"),
    "biomed": Benchmark("choice"),
    "long_context": Benchmark("judge", repeats=4),
    "instruct_follow": Benchmark("ifbench"),
}
BENCHMARKS = {
    **_SIX,
    **{f"{name}_mini": replace(full, scorer="paper", repeats=1, dataset=TRAINING) for name, full in _SIX.items()},
    "instruct_pretrain": Benchmark("paper", dataset=TRAINING, split="train"),
}
JUDGE_VERDICTS = 4  # Averaged, as in the paper.

_NAME = re.compile(r"(?i:hf):(?://datasets/)?(?P<dataset>[\w.-]+/[\w.-]+)(?::(?P<config>[^@]+))?(?:@(?P<split>.+))?")
_SPELLED_OUT = {
    "mathematics": "math",
    "chemistry": "chem",
    "biomedicine": "biomed",
    "instruction_following": "instruct_follow",
}


def listed() -> str:
    return f"{', '.join(_SIX)} (each also with _mini) and instruct_pretrain"


def benchmark_name(name: str) -> str | None:
    """The benchmark that a name means, in any letter case and with hyphens or spaces for underscores."""
    name = name.strip().lower().replace("-", "_").replace(" ", "_")
    name = _SPELLED_OUT.get(name, name)
    return name if name in BENCHMARKS else None


def hub_records(dataset: str, config: str | None, split: str) -> Iterator[Record]:
    """The rows of a data set on the Hugging Face Hub, or in a local folder of that name."""
    for number, fields in enumerate(_load(dataset, config, split), 1):
        yield Record(f"{dataset}{f' ({config})' * bool(config)}, row {number}", fields)


def is_on_the_hub(data: str) -> bool:
    return data.strip().lower().startswith("hf:")


def dataset_of(data: str) -> str:
    return re.split("[:@]", data.strip()[3:].removeprefix("//datasets/"))[0]


def hub_table(data: str, splits: Sequence[str]) -> tuple[str, Any]:
    """The full name and the rows of `hf:OWNER/NAME[:CONFIG][@SPLIT]`. The default is the first of `splits` it has."""
    if not (found := _NAME.fullmatch(data.strip())):
        raise UsageError(f"{data!r} is not hf:OWNER/NAME[:CONFIG][@SPLIT]; write it as in hf:openai/gsm8k:main@test")
    dataset, config, split = found.groups()
    name = f"hf:{dataset}{f':{config}' * bool(config)}"
    if not split:
        has = _asked("get_dataset_split_names", dataset, config)
        if not (split := has[0] if len(has) == 1 else next((each for each in splits if each in has), None)):
            raise UsageError(f"{name} has the splits {', '.join(has[:20])}; name one, as in {name}@{has[0]}")
    return f"{name}@{split}", _load(dataset, config, split)


def _load(dataset: str, config: str | None, split: str) -> Any:
    return _asked("load_dataset", dataset, config, split=split)


def _asked(function: str, dataset: str, config: str | None, **more: str) -> Any:
    import datasets

    try:
        return getattr(datasets, function)(dataset, config, **more)
    except Exception as error:  # The library has no base class for its failures.
        lines = str(error).splitlines() or [type(error).__name__]
        cause, cure = lines[0], f"Check the name and the network, or put a copy of it in the folder ./{dataset}"
        if isinstance(error, ValueError) and re.search(r"(?i)config|split", cause):
            cause, cure = " ".join(lines[:2])[:1000], f"Name it as in hf:{dataset}:CONFIG@SPLIT"
        name = f"{dataset} ({config})" if config else dataset
        raise UsageError(f"cannot load {name} from Hugging Face: {cause.rstrip('.')}. {cure}") from None
