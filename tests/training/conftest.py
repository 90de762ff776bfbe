import itertools
import json
from contextlib import ExitStack, closing

import pytest

from tests.scripted import bash

pytest.importorskip("trl")

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from sandloop.agent import prompts
from sandloop.agent.tools.arguments import tools_of
from sandloop.core.messages import User
from sandloop.evals.api import evaluate
from sandloop.models.textcalls.turns import as_text
from sandloop.training.plan import plan_from
from sandloop.training.runner import open_rollouts
from sandloop.training.trainer import SandboxTrainer
from sandloop.training.warm import warm_start
from sandloop.training.weights import load_trainable
from tests.training.door import COMMAND, NOTE, PROMPT, QUESTION, write_config

TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


@pytest.fixture(scope="session", autouse=True)
def one_thread():
    """Tiny networks only wait for a second one."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Two rows whose answer is red, and a prompt that keeps the files' text to itself."""
    folder = tmp_path_factory.mktemp("door")
    row = {"question": QUESTION, "answer": "red", "input_files": {"note.txt": NOTE}}
    (folder / "rows.jsonl").write_text(f"{json.dumps(row)}\n" * 2)
    (folder / "prompt.yaml").write_text(PROMPT)
    return folder


@pytest.fixture(scope="session")
def newborn(home):
    """A tiny chat model with random weights."""
    shown = [turn.text for turn in as_text([prompts.SANDBOX.system("", ""), User(QUESTION)], tools_of())]
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer, backend.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    alphabet, specials = pre_tokenizers.ByteLevel.alphabet(), ["<|im_start|>", "<|im_end|>"]
    words = [*shown, COMMAND, NOTE, "red", "blue", "user", "assistant"]
    backend.train_from_iterator(words, trainers.BpeTrainer(initial_alphabet=alphabet, special_tokens=specials))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<|im_end|>", chat_template=TEMPLATE)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    config = LlamaConfig(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id, **sizes)
    LlamaForCausalLM(config).save_pretrained(home / "newborn")
    tokenizer.save_pretrained(home / "newborn")
    return home / "newborn"


@pytest.fixture(scope="session")
def lessons(home):
    """An evaluation of a teacher that reads the note, then says red, blue, red, blue, and last the worthless green."""
    from tests.scripted import Scripted

    steps = itertools.chain(*((bash(COMMAND), colour) for colour in ("red", "blue", "red", "blue", "green")))
    with Scripted(*steps) as teacher:
        options = {"modes": "sandbox", "limit": 1, "repeats": 5, "jobs": 1, "network": "off", **teacher.options}
        options |= {"scorer": lambda answer, truth: float(answer != "green"), "prompt": home / "prompt.yaml"}
        return evaluate(home / "rows.jsonl", out=home / "lessons", **options).folder


@pytest.fixture(scope="session")
def pupil(home, newborn, lessons):
    """The tiny model after a warm start: it reads the note, and then guesses between red and blue."""
    warm = {"epochs": 90, "learning_rate": 6e-3, "batch_size": 4}
    config = write_config(home, lora=False, warm_start=warm, activation_checkpointing=False)
    options = {"model": f"local:{newborn}", "prompt": home / "prompt.yaml", "out": home / "unused"}
    plan = plan_from(home / "rows.jsonl", config=config, warm_start=lessons, **options)
    warm_start(newborn, plan.warm_runs, plan.run, plan.recipe, home / "pupil", lambda event: None)
    return home / "pupil"


@pytest.fixture
def planned(home, pupil, tmp_path):
    """Plans one step of the pupil's training. `config` holds the keys of a config file."""

    def plan(config=None, data=home / "rows.jsonl", **options):
        usual = {"model": f"local:{pupil}", "prompt": home / "prompt.yaml", "out": tmp_path / "out", "steps": 1}
        usual |= {"max_reply_tokens": 16, "max_steps": 3, "network": "off", "timeout": 30}
        return plan_from(data, config=write_config(tmp_path, **{"lora": False, **(config or {})}), **usual | options)

    return plan


@pytest.fixture
def trainer_for(planned, pupil):
    """A real trainer, whose `batches` are the inputs of its loss."""
    with ExitStack() as stack:

        def make(config=None, on_event=lambda event: None, **options):
            plan = planned(config, **options)
            loop, rollouts = stack.enter_context(open_rollouts(plan, on_event))
            network, tokenizer = load_trainable(pupil, lora=False)
            trainer = stack.enter_context(closing(SandboxTrainer(network, tokenizer, plan, rollouts, loop)))
            trainer.batches, loss = [], trainer.compute_loss
            trainer.compute_loss = lambda model, inputs, **_: trainer.batches.append(inputs) or loss(model, inputs)
            return trainer

        yield make
