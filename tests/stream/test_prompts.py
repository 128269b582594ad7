from rsc_dist.stream.metadata import age_group
from rsc_dist.stream.prompts import direct_prompt, prompt, shared

FOUR = ["age", "sex", "location", "device"]
KNOWN = {"age": "adult", "sex": "female", "location": "left posterior", "device": "Meditron", "weight": "61"}


def test_the_prompt_is_plain_english():
    expected = "Lung sounds of an adult female, taken at the left posterior chest with a Meditron stethoscope."
    assert prompt(KNOWN, FOUR) == expected
    assert prompt(KNOWN, ["sex", "weight"]) == "Lung sounds of a female. Weight is 61 kg."


def test_an_unknown_value_is_said_to_be_unknown():
    assert prompt(dict.fromkeys(FOUR), FOUR) == (
        "Lung sounds of a patient of unknown age and sex, taken at an unknown location with an unknown stethoscope."
    )


def test_a_placeholder_reads_like_an_unknown_value():
    assert direct_prompt(KNOWN, FOUR, ["sex"]) == direct_prompt(KNOWN | {"sex": None}, FOUR)
    assert direct_prompt(KNOWN, FOUR[:2], ["sex"]) == "The patient's age group is adult. The patient's sex is unknown."


def test_a_pair_has_only_the_values_that_its_cycles_share():
    assert shared([KNOWN, KNOWN | {"sex": "male"}]) == KNOWN | {"sex": None}


def test_adults_are_19_or_older():
    assert [age_group(years) for years in (18.9, 19, None)] == ["pediatric", "adult", None]
