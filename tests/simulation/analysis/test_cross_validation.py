import numpy as np
import pandas as pd
import pytest

import bayesmill
from bayesmill.simulation.analysis.respondent_overlap import build_respondent_sketch, may_overlap
from bayesmill.simulation.analysis.survey import SurveyResponses
from support.scenarios import build_poll_network, sample_survey

POLL = build_poll_network()


def generate_responses(row_count, variable_count, seed):
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(row_count, 1)) + rng.normal(size=(row_count, variable_count))
    columns = {f"q{index}": np.digitize(column, [-1, 0, 1.5]) for index, column in enumerate(latent.T)}
    return SurveyResponses(columns, {name: [0, 1, 2, 3] for name in columns}, np.ones(row_count), None)


def get_topline_error(result):
    return result.summary.set_index("check").loc["toplines", "network"]


@pytest.mark.parametrize("variable_count", [2, 4, 10])
@pytest.mark.parametrize(("sample_count", "survey_count"), [(200, 200), (200, 1000), (1000, 400)])
def test_shared_respondents_are_detected_in_any_order(variable_count, sample_count, survey_count):
    detections = []
    for seed in range(10):
        full_survey = generate_responses(max(sample_count, survey_count), variable_count, seed)
        rng = np.random.default_rng(seed)
        sample, survey = (
            full_survey.select_rows(rng.permutation(len(full_survey.weights))[:count])
            for count in (sample_count, survey_count)
        )
        detections.append(may_overlap(build_respondent_sketch(sample), survey))
    assert all(detections)


def test_other_respondents_of_the_same_population_are_not_flagged():
    sketches = [build_respondent_sketch(generate_responses(200, 10, seed)) for seed in range(20)]
    assert sum(may_overlap(sketch, generate_responses(750, 10, 100)) for sketch in sketches) <= 1


def test_the_size_of_a_sketch_does_not_grow_with_the_sample():
    small, large = (build_respondent_sketch(generate_responses(count, 5, 0)) for count in (600, 6000))
    assert len(small["sign_sums"]) == len(large["sign_sums"]) == 256


def test_a_network_calibrated_to_a_file_is_not_scored_on_its_respondents(tmp_path):
    pilot = sample_survey(POLL, 150)
    pilot.to_csv(tmp_path / "pilot.csv", index=False)
    bayesmill.save(bayesmill.calibrate(POLL, tmp_path / "pilot.csv"), tmp_path / "calibrated.json")
    calibrated = bayesmill.load(tmp_path / "calibrated.json")
    assert get_topline_error(bayesmill.backtest(calibrated, pilot, held_out=True)) < 0.001
    extended = pd.concat([sample_survey(POLL, 400, 1), pilot])
    for survey in (pilot.iloc[::-1], pilot.drop(columns="regulate"), extended):
        result = bayesmill.backtest(calibrated, survey)
        assert "cross-validated" in result.cross_validation
        assert get_topline_error(result) > 0.03


def test_targets_copied_from_the_survey_are_cross_validated_and_other_targets_are_not():
    pilot = sample_survey(POLL, 300)
    targets = {name: pilot[name].value_counts(normalize=True).round(3) for name in ("uses", "regulate")}
    calibrated = bayesmill.calibrate(POLL, targets)
    result = bayesmill.backtest(calibrated, pilot.drop(columns="helpful"))
    assert result.checks["fold"].nunique() == 4
    assert get_topline_error(result) > 0.015
    assert bayesmill.backtest(calibrated, sample_survey(POLL, 300, 1)).cross_validation is None
