import codecs

import pytest

from headroom.core.text import decode_chunks, decode_text

TEXT = "größe,🙂\r\n1,2\n"
SAVED = {
    "UTF-8": TEXT.encode(),
    "UTF-8 with a mark": TEXT.encode("utf-8-sig"),
    "UTF-16 LE": codecs.BOM_UTF16_LE + TEXT.encode("utf-16-le"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
}


@pytest.mark.parametrize("data", SAVED.values(), ids=SAVED)
def test_decodes_whole_or_byte_by_byte(data):
    single_bytes = [bytes([byte]) for byte in data]

    assert decode_text(data) == TEXT
    assert "".join(decode_chunks(single_bytes)) == TEXT


def test_an_undecodable_byte_is_replaced():
    assert decode_text(b"gr\xf6sse") == "gr\ufffdsse"
