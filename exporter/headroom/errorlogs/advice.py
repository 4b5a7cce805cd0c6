"""Finds the settings that an error message itself says to change.

A name is taken only if it is made of the words below, so that nothing else in a log can reach a report.
"""

import re
from typing import Literal

Change = Literal["raise", "lower", "set"]

MAX_SETTINGS = 4
_VOCABULARY = """
    alloc batch batched block blocks body buffer byte bytes cache chunk chunked concurrent conf context
    cpu ctx cuda fraction free gb gpu graph hip http input jobs kv layers len length limit max mem memory
    message min model n npu num object offload parallel payload per pinned pool prefill pytorch request
    requests response running seq seqs sequence shm size space static store swap tensor threads threshold
    token tokens total ubatch usage utilization workers workspace xpu
"""
_WORDS = frozenset(_VOCABULARY.split())
_CHANGES: dict[str, Change] = {"increas": "raise", "rais": "raise", "sett": "set"}
_ADVICE = re.compile(
    r"\b(increas|rais|decreas|reduc|lower|sett)(?:e|ing)?\s{1,3}(?:(?:the|your)\s)?[`'\"]?"
    r"((?:--)?[a-z]{1,16}(?:[-_][a-z]{1,16}){1,6}|--[a-z]{1,16})(?![\w-])",
    re.IGNORECASE | re.ASCII,
)


def advice_in(message: str) -> tuple[tuple[Change, str], ...]:
    found = (
        (_CHANGES.get(verb.lower(), "lower"), name)
        for verb, name in _ADVICE.findall(message)
        if name in (name.lower(), name.upper()) and _WORDS.issuperset(re.findall("[a-z]+", name.lower()))
    )
    return tuple(dict.fromkeys(found))[:MAX_SETTINGS]
