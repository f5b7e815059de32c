from updater.daemon.scouts import Scouts

KEYS = ["a1", "a2", "a3", "b1", "busy", "new"]


def after_a_first_pass():
    scouts = Scouts()
    for key, likeness in {"a1": "a", "a2": "a", "a3": "a", "b1": "b", "busy": None}.items():
        scouts.returned(key, likeness)
    return scouts


def test_one_of_each_group_goes_and_so_does_each_workload_that_is_like_no_other():
    assert after_a_first_pass().choose(KEYS) == ["a1", "b1", "busy", "new"]


def test_the_rest_follow_once_as_soon_as_any_pass_of_their_scout_ends_differently():
    scouts = after_a_first_pass()
    scouts.choose(KEYS)

    assert [scouts.returned("a1", likeness) for likeness in ("a", None, None)] == [[], ["a2", "a3"], []]


def test_a_group_whose_scout_has_left_gets_another():
    scouts = after_a_first_pass()
    scouts.returned("a1", None)

    assert scouts.choose(KEYS) == ["a1", "a2", "b1", "busy", "new"]
