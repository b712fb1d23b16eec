"""A seeded slice of each fuzzer."""

import pytest
from fuzz import GROUPS, trials_of
from fuzz.dice import Dice

TRIALS = trials_of(GROUPS)
CASES_PER_TRIAL = {"graphs": 6, "operators": 3, "text": 60}
USUAL_CASES = 20


@pytest.mark.parametrize("name", TRIALS)
def test_a_slice(name):
    for seed in range(CASES_PER_TRIAL.get(name.partition(".")[0], USUAL_CASES)):
        dice = Dice(f"{name}:{seed}")
        try:
            TRIALS[name](dice)
        except Exception as error:
            error.add_note("\n".join([f"python tests/fuzz --replay {name}:{seed}", *dice.notes]))
            raise
