"""One task folder: what it holds, whether sandloop can play it, and the sandbox that it asks for."""

import hashlib
import os
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pydantic import ValidationError

from sandloop.agent.prompts import SKILLS
from sandloop.core.errors import UsageError
from sandloop.core.settings import SandboxSettings, Terms
from sandloop.core.text.digests import digest
from sandloop.sandbox.image.config import is_root
from sandloop.sandbox.image.sources import Reference, Source
from sandloop.sandbox.spec import variables_of
from sandloop.tasks.harbor.config import Config, asked_for, filled

CONFIG, INSTRUCTION = "task.toml", "instruction.md"
ENVIRONMENT, TESTS, SOLUTION = "environment", "tests", "solution"
DOCKERFILE, TEST, SOLVE = f"{ENVIRONMENT}/Dockerfile", f"{TESTS}/test.sh", f"{SOLUTION}/solve.sh"
MOST_TEXT_BYTES = 2**22

_PARTS = (CONFIG, INSTRUCTION, ENVIRONMENT, TESTS, SOLUTION)
_CANARY = re.compile(r"(?im)^[ \t]*(?:#|<!--).*canary.*$")


@dataclass(frozen=True, slots=True)
class HarborTask:
    folder: Path
    config: Config
    digest: str  # Of all that bears on a trial.
    withheld: frozenset[str] = frozenset()  # Variables that are meant for some task's tests or solution.

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Raises `UsageError` for one that sandloop cannot play. The message speaks of the task as "it"."""
        folder = folder.resolve()
        for name in (*_PARTS, DOCKERFILE):  # Else a task could have any file of this machine sent to the model.
            if not Path(os.path.realpath(folder / name)).is_relative_to(folder):
                raise UsageError(f"its {name} is a link that leads out of its folder; put a copy there")
        task = cls(folder, _config(folder), "")
        if needs := task.config.unsupported() + ["docker-compose.yaml"] * has_services(folder / ENVIRONMENT):
            raise UsageError(f"it needs {' and '.join(needs)}, which sandloop does not support; run it with Harbor")
        if not task.has(TEST):
            raise UsageError(f"it has no {TEST}; add one that writes /logs/verifier/reward.txt")
        for script in filter(task.has, (TEST, SOLVE)):
            if _head(folder / script).partition(b"\n")[0].endswith(b"\r"):
                raise UsageError(f"its {script} has Windows' line endings, which bash cannot run; save it with LF")
        if name := task.config.environment.docker_image:
            Reference.of(name)
        elif not task.has(DOCKERFILE):
            raise UsageError(f"it has no {DOCKERFILE}; add one, or name a docker_image under [environment]")
        try:
            return replace(task, digest=digest([(name, _content(path)) for name, path in task.files()]))
        except OSError as error:
            raise UsageError(f"{error.filename} cannot be read ({error.strerror}); mend that") from None

    def has(self, name: str) -> bool:
        return (self.folder / name).is_file()

    def files(self) -> Iterator[tuple[str, Path]]:
        """With folders and links, by their names in the task."""
        for part in filter(Path.exists, (self.folder / name for name in _PARTS)):
            real = part.resolve()
            for path in [real, *sorted(real.rglob("*"))]:
                if "__pycache__" not in (name := part.name / path.relative_to(real)).parts:
                    yield str(name), path

    def instruction(self) -> str:
        """Less the canary, which marks a test set and is not for the model."""
        lines = _text(self.folder, INSTRUCTION).strip().splitlines()
        first = next((at for at, line in enumerate(lines) if line.strip() and not _CANARY.match(line)), len(lines))
        if not (text := "\n".join(lines[first:])):
            raise UsageError(f"its {INSTRUCTION} is empty; say there what is to be done")
        skills = self.config.environment.skills_dir
        return f"{text}\n\n{SKILLS.format(folder=skills)}" if skills else text

    def has_a_canary(self) -> bool:
        marked = filter(self.has, (INSTRUCTION, CONFIG, DOCKERFILE, TEST, SOLVE))
        return any(_CANARY.search(_head(self.folder / name).decode(errors="replace")) for name in marked)

    def other_user(self) -> str:
        """One that it names, other than root. Raises `UsageError` for a Dockerfile that sandloop cannot build."""
        from sandloop.sandbox.image.dockerfile import parsing

        users = [self.config.agent.user, self.config.verifier.user]
        if not self.config.environment.docker_image:
            steps = parsing.read(self.folder / DOCKERFILE)[1][-1].steps
            users += [step.value for step in steps if step.name == "USER"][-1:]
        return next((user for user in users if not is_root(user)), "")

    def sandbox(self, given: SandboxSettings) -> SandboxSettings:
        """The user's settings, narrowed to what it asks. Raises `UsageError` if it asks for a variable in vain."""
        config, environment, variables = self.config, self.config.environment, variables_of(given)
        for later in (config.verifier.env, config.solution.env):
            filled(later, variables)
        kept = self.withheld - asked_for(environment.env)
        shown = filled(environment.env, variables) | {name: variables[name] for name in variables.keys() - kept}
        name = environment.docker_image
        terms = Terms(
            tagged(name),
            environment.workdir,
            config.agent.user,
            config.memory,
            config.disk,
            environment.cpus,
            config.agent.hosts(config.hosts),
        )
        env = tuple(f"{name}={value}" for name, value in sorted(shown.items()))
        return replace(given, image=None if name else str(self.folder / DOCKERFILE), env=env, terms=terms)


def meant_for_grading(folder: Path) -> set[str]:
    """The variables that a task's tests or solution ask for, even if it cannot be played."""
    with suppress(UsageError):
        config = _config(folder)
        return asked_for(config.verifier.env) | asked_for(config.solution.env)
    return set()


def has_services(environment: Path) -> bool:
    return (environment / "docker-compose.yaml").exists()


def tagged(image: str) -> str:
    """In a task a bare word is always an image's name, where `--image` might mean a folder."""
    return f"{image}:latest" if image and Source("name", image).is_bare else image


def _config(folder: Path) -> Config:
    try:
        return Config.model_validate(tomllib.loads(_text(folder, CONFIG)))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:3]))
        raise UsageError(f"{key} in its {CONFIG} is wrong ({first['msg']}); mend that") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"its {CONFIG} is not valid TOML ({error}); mend that") from None


def _text(folder: Path, name: str) -> str:
    if not (folder / name).is_file():
        raise UsageError(f"it has no {name}; add one")
    try:
        if (folder / name).stat().st_size > MOST_TEXT_BYTES:
            raise UsageError(f"its {name} is over {MOST_TEXT_BYTES >> 20} MiB; put the data under {ENVIRONMENT}/")
        return (folder / name).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"its {name} cannot be read ({error.strerror}); mend that") from None
    except UnicodeError:
        raise UsageError(f"its {name} is not UTF-8 text; save it so") from None


def _head(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(4096)
    return b""


def _content(path: Path) -> str:
    if path.is_symlink() or not path.is_file():
        return os.readlink(path) if path.is_symlink() else ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
