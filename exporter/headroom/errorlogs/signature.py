"""Compiles the shorthand that `core.signature.Signature` describes."""

import functools
import re

_WHOLE = r"\d(?<![\d.]\d)(?:\d{0,2}(?:,\d{3}){1,6}(?!\d)|\d{0,19})"
_NUMBER = rf"{_WHOLE}(?:\.\d{{1,20}}|\.(?=\s[kmgtpe]i?b))?(?:e\+?\d\d?)?(?!\.?\d|x[\da-f])"
_SIZE = rf"{_NUMBER}(?:\s?(?:[kmgtpe]i?(?:bytes?|b)|bytes?|(?:[kmgtp]i?|b)(?![a-z])))?"
_PLACEHOLDER = re.compile(r"<(device|pid)>|<([a-z]+)>")


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    spelled = pattern.replace(" ", r"\s{0,3}").replace("~", ".{0,120}?")
    spelled = _PLACEHOLDER.sub(
        lambda m: rf"(?P<{m[1]}>\d{{1,10}})(?!\d)" if m[1] else f"(?P<{m[2]}_bytes>{_SIZE})", spelled
    )
    return re.compile(spelled, re.IGNORECASE | re.MULTILINE | re.ASCII)
