"""Questions that only their documents can answer, in two domains. Every fact is drawn at random."""

import json
import random
from pathlib import Path

FIRST = "Anna Ben Clara David Emma Frank Grace Henry Iris Jack Kate Leo Mary Nick Olga Paul Rosa Sam Tina Victor"
OTHER_FIRST = "Alice Bruno Carol Dennis Elena Felix Gina Hugo Irene James Laura Martin Nora Oscar Peter Ruth Simon Vera"
CITIES = (
    "Paris London Berlin Madrid Rome Vienna Dublin Lisbon Oslo Athens Prague Warsaw Cairo Tokyo Delhi Sydney Boston "
    "Chicago Denver Toronto Lima Seoul Moscow Geneva Munich Milan Dallas Seattle Miami Houston"
)
JOBS = (
    "baker nurse pilot teacher farmer lawyer doctor painter dentist plumber driver chef tailor singer writer banker "
    "butcher chemist dancer judge miner sailor soldier waiter"
)
PETS = "dog cat horse rabbit parrot turtle goat snake duck pig sheep mouse frog pony lizard donkey"
SHIPS = "Aurora Neptune Falcon Meridian Orion Pelican Tempest Voyager Zephyr Atlas Comet Dolphin Horizon Mercury"
CARGO = "coal wheat timber steel sugar coffee cotton salt rice copper wool tea oil sand rubber cement"
COLOURS = "red blue green black white yellow orange grey brown purple pink silver"

Fact = tuple[str, str, list[str]]  # A sentence, the question that it answers, and the values that it may take.

PEOPLE: list[Fact] = [
    ("{name} lives in {value}.", "In which city does {name} live?", CITIES.split()),
    ("{name} works as a {value}.", "What is the job of {name}?", JOBS.split()),
    ("{name} has a pet {value}.", "What pet does {name} have?", PETS.split()),
]
FLEET: list[Fact] = [
    ("The {name} carries {value}.", "What cargo does the {name} carry?", CARGO.split()),
    ("The hull of the {name} is {value}.", "What colour is the {name}?", COLOURS.split()),
    ("The {name} was built in {value}.", "When was the {name} built?", [str(year) for year in range(1950, 2000)]),
]
SETS = {"train": (PEOPLE, FIRST), "people": (PEOPLE, OTHER_FIRST), "ships": (FLEET, SHIPS)}


def write_rows(path: Path, kind: str, count: int, *, emptied: bool = False) -> Path:
    """Rows with eight facts each, in four files. No name is in two sets. `emptied` leaves the files without text."""
    facts, names = SETS[kind]
    chance = random.Random(kind)
    with path.open("w") as file:
        for number in range(count):
            lines, questions = [], []
            for name in chance.sample(names.split(), 8):
                sentence, question, values = chance.choice(facts)
                value = chance.choice(values)
                lines.append("" if emptied else sentence.format(name=name, value=value) + "\n")
                questions.append({"problem_statement": question.format(name=name), "ground_truth": value})
            files = {f"notes{place + 1}.txt": "".join(lines[place::4]) for place in range(4)}
            print(json.dumps({"id": number, **chance.choice(questions), "input_files": files}), file=file)
    return path
