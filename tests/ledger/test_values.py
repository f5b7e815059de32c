import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.ledger.values import compress, decode, new_fields, patched_fields, read_fields


def test_what_format_3_compressed_stays_readable():
    stored = {
        "binaryData": {
            "web": "SCzRKkBtw55IijPyC4CKylOTEMmlFCiAFHTAkEUOvfSM5CK9zHz9xOTcVH2gPitDPQM9A6CPawEe8h98"
        }
    }

    assert decode(read_fields(stored)["web"]) == (
        '{"key":["Deployment","shop","web"],"uid":"u","running":{"app":{"image":"ghcr.io/acme/web:1.0.0"}}}'
    )


@given(st.dictionaries(st.text(min_size=1), st.tuples(st.text(), st.booleans())))
def test_any_texts_come_back_from_either_field(texts):
    encoded = {key: compress(text) if is_compressed else text for key, (text, is_compressed) in texts.items()}

    read = read_fields(new_fields(encoded))

    assert {key: decode(each) for key, each in read.items()} == {
        key: text for key, (text, _) in texts.items()
    }


@pytest.mark.parametrize("length", [(1 << 20) - 1, 1 << 20, (1 << 20) + 1])
def test_no_text_is_too_long_to_come_back(length):
    assert len(decode(compress("x" * length))) == length


def test_a_flipped_bit_or_a_cut_never_gives_another_text():
    value = compress(text := '{"uid":"0363e251-4979-4431-b0fb-b1997e0970ec"}')
    number = int.from_bytes(value)
    flipped = [(number ^ 1 << bit).to_bytes(len(value)) for bit in range(8 * len(value))]

    assert {decode(each) for each in [*flipped, value[:-1]]} <= {"", text}
    assert not decode(value[:-1])


def test_a_patch_deletes_from_binary_data_only_what_is_there():
    assert patched_fields({"a": "1", "b": b"2", "c": None}, ["c"]) == {
        "data": {"a": "1", "b": None, "c": None},
        "binaryData": {"b": "Mg==", "c": None},
    }
