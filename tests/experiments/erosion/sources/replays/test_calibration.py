from tests.experiments.erosion.sources.replays.calibration import regressed


def test_breaks_that_follow_a_recorded_one_do_not_fail_an_equal_model():
    guarded, plain = regressed(40, 300, first=0.04, following=0.6, candidate_first=0.04)
    assert guarded <= 0.05 < 0.3 < plain


def test_a_worse_model_still_fails():
    assert regressed(20, 300, first=0.04, following=0.6, candidate_first=0.12)[0] >= 0.9
