"""What StateCtrl is shown of an agent's log."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

pytest.importorskip("torch")

from tests.model.running import trained
from tests.model.scenes import first_conditions
from tests.support.commands import document, update, wildworld
from tests.support.steps import BUTTONS, actions, step_rows, step_session
from wildworld_assets.errors import UsageError
from wildworld_assets.model import load_model

pytestmark = pytest.mark.slow
SPLITS = {"bench": {"test_share": 0, "pinned_splits": {"held": "test"}}}
ACTION_FIELDS = {f"input.key.{name}" for name in BUTTONS} | {"input.mouse.x", "input.mouse.y", "input.wheel"}


def play(captures, out, **described):
    for seed, name in enumerate(("held", "play")):
        rows = step_rows(actions("id", 160, seed), ends=[159]).with_columns(lives=3 - pl.col("step") // 60)
        step_session(captures / name, rows, first=200 * seed, **described)
    update(captures, out, SPLITS)


def shown(checkpoint):
    return set(document(checkpoint, "config.json")["fields"]["levels"]["global"]["scales"])


def test_the_action_is_the_condition_and_outcomes_must_be_asked_for(captures, out):
    play(captures, out)
    checkpoint = trained(out, "statectrl", steps=2)
    assert shown(checkpoint) == ACTION_FIELDS
    asked = trained(out, "statectrl", "asked", steps=1, state_extras="reward, lives")
    assert shown(asked) == ACTION_FIELDS | {"reward", "lives"}
    with pytest.raises(UsageError, match="names life"):
        trained(out, "statectrl", "typo", steps=1, state_extras="life")

    assert wildworld("bench", "inputs", "--out", out, "--size", "72x128").status == 0
    model, conditions = load_model(checkpoint), first_conditions(out)
    for weight in model.network.state.injections.parameters():
        weight.data.copy_(weight.new_tensor(np.random.default_rng(0).normal(size=weight.shape)))
    held = conditions.inputs["held"].copy()
    held[1:] = ~held[1:]

    def generated(**inputs):
        return model.generate(replace(conditions, inputs=conditions.inputs | inputs), autoregressive=True)

    assert np.array_equal(generated(), generated(reward=np.ones(81), done=np.ones(81, bool)))
    assert not np.array_equal(generated(), generated(held=held))


def test_outcomes_that_the_description_does_not_name_are_no_state_either(captures, out):
    play(captures, out, fields={"input.keys": "a"}, action_names=None)
    fields = shown(trained(out, "statectrl", steps=1))
    assert {name for name in fields if not name.startswith("input.")} == {"time_s", "lives"}
