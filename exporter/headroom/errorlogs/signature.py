"""Compiles the shorthand that `core.signature.Signature` describes."""

import functools
import re

_WHOLE = r"\d(?<![\d.]\d)(?:\d{0,2}(?:,\d{3}){1,6}(?!\d)|\d{0,19})"
_NUMBER = rf"{_WHOLE}(?:\.\d{{1,20}}|\.(?=\s[kmgtpe]i?b))?(?:e\+?\d\d?)?(?!\.?\d|x[\da-f])"
_SIZE = rf"{_NUMBER}(?:\s?(?:[kmgtpe]i?(?:bytes?|b)|bytes?|(?:[kmgtp]i?|b)(?![a-z])))?"
# A device's number is short, and does not begin a date or a time, as the next line often does.
_INTEGERS = {"device": r"\d{1,3}(?!\d|[-/:]\d\d[-/: ]\d\d)", "pid": r"\d{1,10}(?!\d)"}
_PLACEHOLDER = re.compile(r"<(device|pid)>|<([a-z]+)>")


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    spelled = pattern.replace(" ", r"\s{0,3}").replace("~", ".{0,120}?")
    spelled = _PLACEHOLDER.sub(
        lambda m: f"(?P<{m[1]}>{_INTEGERS[m[1]]})" if m[1] else f"(?P<{m[2]}_bytes>{_SIZE})", spelled
    )
    return re.compile(spelled, re.IGNORECASE | re.MULTILINE | re.ASCII)
