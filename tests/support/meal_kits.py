"""A teacher for the shipped study `meal-kits`, and its rules restated without the package's code."""

import shutil
import zlib

import numpy as np
import yaml
from scipy.special import softmax

from support.programs import PROJECT

STUDIES = PROJECT / "include/studies"
#: Of the items that do not have two answers.
OPTION_COUNTS = {
    **dict.fromkeys(["works", "shopper", "priorities", "impressions"], 3),
    **dict.fromkeys(["household", "dinners", "barrier", "intent", "max_price", "plan"], 4),
    **dict.fromkeys(["income", "enjoys_cooking", "weekly_spend", "ratings", "appeal"], 5),
    "recommend": 12,
}
EXCLUSIVE_OPTIONS = {
    "diets": ["None of these"],
    "stores": ["None of these"],
    "aware": ["None of these", "Not sure"],
    "quit_reasons": ["Another reason only"],
}


def answer_profiles(question, profiles):
    """Log-linear in the profile, with weights seeded by the labels alone."""

    def draw_weights(*key):
        rng = np.random.default_rng(zlib.crc32(repr((question, *key)).encode()))
        return rng.normal(0, 0.3, OPTION_COUNTS.get(question.split(".")[0], 2))

    logits = np.tile(draw_weights(), (len(profiles), 1))
    for name, column in profiles.items():
        for state in column.unique():
            logits[column == state] += draw_weights(name, state)
    return softmax(logits, axis=1)


def write_meal_kit_study(directory, teacher="python/support.meal_kits:answer_profiles"):
    """Copy the study with another teacher, and with few calls."""
    study = yaml.load((STUDIES / "meal-kits.yaml").read_text(), yaml.BaseLoader)
    study["teacher"] = teacher
    study["training"] = {"multiple": 1, "holdout": 0, "reverse_holdout": 40, "families": ["main_effects"]}
    study["experiment"] |= {"profiles": 8, "arms": study["experiment"]["arms"] | {"control": None}}
    shutil.copy(STUDIES / "us-adult-citizens-2018.csv", directory)
    (path := directory / "meal-kits.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return path


def check_meal_kit_rules(respondents):
    """Assert every rule of the study on a DataFrame of labels."""
    respondents = respondents.astype(str)
    is_alone, has_tried = respondents.household == "One", respondents.tried == "Yes"
    assert not (is_alone & ((respondents.children == "Yes") | (respondents.shopper == "We share it"))).any()
    assert not (
        respondents.dinners.isin(["4 to under 6", "6 or over"]) & (respondents.barrier == "I rarely cook")
    ).any()

    is_retired = respondents.age.isin(["60-69", "70+"]) & (respondents.works == "No")
    is_current, is_prospect = respondents.subscribes == "Yes", respondents.intent.isin(["Probably", "Definitely"])
    score = respondents.recommend.map({str(point): point for point in range(11)})
    expected_states = {
        "life_stage": np.where(respondents.children == "Yes", "Family", np.where(is_retired, "Retired", "Other adult")),
        "customer_type": np.where(is_current, "Current", np.where(has_tried, "Lapsed", "Never tried")),
        "advocacy": np.select([score >= 9, score >= 7, score >= 0], ["Promoter", "Passive", "Detractor"], "not asked"),
        "prospect": np.where(is_prospect, "Yes", "No"),
    }
    for name, states in expected_states.items():
        assert (respondents[name] == states).all(), name

    asked_by_item = {
        "stores": respondents.shopper != "Someone else",
        "weekly_spend": respondents["stores.None of these"] == "No",
        **dict.fromkeys(["subscribes", "ratings", "recommend"], has_tried),
        "advocacy": score.notna(),
        "quit_reasons": has_tried & ~is_current,
        "barrier": ~has_tried,
        "max_price": is_prospect | is_current,
        "plan": is_prospect,
    }
    for name in respondents:
        assert ((respondents[name] != "not asked") == asked_by_item.get(name.split(".")[0], True)).all(), name

    for item, exclusive_options in EXCLUSIVE_OPTIONS.items():
        members = respondents[[name for name in respondents if name.startswith(f"{item}.")]]
        is_selected = members[members.iloc[:, 0] != "not asked"] == "Yes"
        exclusive_counts = is_selected[[f"{item}.{option}" for option in exclusive_options]].sum(axis=1)
        assert (exclusive_counts == (is_selected.sum(axis=1) == exclusive_counts)).all(), item
        assert is_selected.any().all(), item
