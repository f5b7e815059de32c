import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from updater.ledger.values import DICTIONARY, compress, decode, fields_for, read_fields


def test_what_format_3_compressed_stays_readable():
    stored = {"binaryData": {"web": "w55IijPyC4CKylOTEMmlFCiAFHTAkEUOvfSM5CK9zHz9xOTcVH2gPitDPQM9A6CPawE="}}

    assert decode(read_fields(stored)["web"]) == (
        '{"key":["Deployment","shop","web"],"uid":"u","running":{"app":{"image":"ghcr.io/acme/web:1.0.0"}}}'
    )
    assert hashlib.sha256(DICTIONARY).hexdigest()[:16] == "64f74c3d858640f8"


@given(st.dictionaries(st.text(min_size=1), st.tuples(st.text(), st.booleans())))
def test_any_texts_come_back_from_either_field(texts):
    encoded = {key: compress(text) if is_compressed else text for key, (text, is_compressed) in texts.items()}

    read = read_fields(fields_for(encoded, is_patch=False))

    assert {key: decode(each) for key, each in read.items()} == {
        key: text for key, (text, _) in texts.items()
    }


@pytest.mark.parametrize("length", [(1 << 20) - 1, 1 << 20, (1 << 20) + 1])
def test_no_text_is_too_long_to_come_back(length):
    assert len(decode(compress("x" * length))) == length
