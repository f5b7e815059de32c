from updater.model.text import excerpt, printable, suggestion


def test_control_characters_are_spelt_out_and_other_scripts_are_kept():
    assert printable("é\n\x1b[2J\u202e") == r"é\n\x1b[2J\u202e"


def test_an_excerpt_is_one_short_line():
    assert excerpt(" a\n b ") == "a b"
    assert excerpt("x" * 100, 5) == "xxxx…"


def test_only_a_close_word_is_suggested():
    assert suggestion("MIN_AGE", ["minAge", "mode"]) == "; did you mean 'minAge'?"
    assert suggestion("colour", ["minAge", "mode"]) == ""
