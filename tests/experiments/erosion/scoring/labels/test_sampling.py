from collections import Counter

import pytest

from driftbench_assets.errors import InputError
from driftbench_assets.experiments.erosion.scoring.labels.draws import Draw, sample


def population(**sizes):
    return {tuple(key.split("_")): [f"{key}{n}" for n in range(size)] for key, size in sizes.items()}


def sizes(groups):
    return {f"{group.rule}_{group.cell}": len(group.ids) for group in groups}


def test_rules_get_equal_shares_and_so_do_their_cells_as_far_as_they_have_turns():
    turns = population(r_a=1000, r_b=100, s_a=500, s_b=5)
    assert sizes(sample(turns, [], 100, 0)) == {"r_a": 25, "r_b": 25, "s_a": 45, "s_b": 5}


@pytest.mark.parametrize("count", [4, 5, 7, 33, 61, 62, 500])
def test_the_count_is_met_and_every_group_has_a_chance(count):
    groups = sample(population(r_a=50, r_b=1, r_c=8, s_a=3), [], count, 0)
    assert len(groups) == 4
    assert len({each for group in groups for each in group.ids}) == min(count, 62)


def test_a_count_that_leaves_a_group_out_is_refused():
    with pytest.raises(InputError, match="--count 3"):
        sample(population(r_a=9, r_b=9, s_a=9), [], 2, 0)


def test_two_draws_together_give_every_turn_the_same_chance():
    turns, hits = population(r_a=20), Counter()
    for seed in range(1000):
        first = Draw(sheets=[], groups=sample(turns, [], 4, seed))
        both = {*first.ids, *sample(turns, [first], 6, seed)[0].ids}
        assert len(both) == 10
        hits.update(both)
    assert [hits[each] / 1000 for each in turns["r", "a"]] == pytest.approx([0.5] * 20, abs=0.06)


def test_no_turn_is_drawn_twice():
    first = Draw(sheets=[], groups=sample(population(r_a=5), [], 5, 0))
    assert sizes(sample(population(r_a=6), [first], 100, 0)) == {"r_a": 1}
    with pytest.raises(InputError, match="drawn already"):
        sample(population(r_a=5), [first], 1, 0)


def test_the_order_of_the_turns_does_not_change_the_draw():
    turns = population(r_a=50)
    assert sample(turns, [], 5, 3) == sample({key: ids[::-1] for key, ids in turns.items()}, [], 5, 3)
