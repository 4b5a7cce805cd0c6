"""Tells a report of a failure from talk of one: advice, a setting, source code, a prompt, a retry."""

import re

from headroom.errorlogs.signature import compiled

CLAUSE_CHARACTERS = 120
PROMPT_CHARACTERS = 6000

_LEADS = (
    # Advice and forecasts.
    r"(?:\b(?:(?<!\bas\s)if|unless|whether|in case|avoid(?:s|ing)?|prevent(?:s|ing)?"
    r"|risks?|chances?|likelihood|when you"
    r"|(?:may|might|can|could|will|would|should)\s(?!not\b)(?:\w{1,12}\s){0,2}"
    r"(?:cause|lead|result|run|get|be|have|trigger|see|encounter|hit|fail|return|receive|raise)"
    r"|to (?:handle|detect|debug|reduce|fix)|(?:guard|protect)\w{0,3} against|how (?:to|do)"
    r"|(?:watch|check|monitor|listen|look|scann?)(?:ing)? for)\b(?:[^.:;!|\n]|\.(?=\w)){0,100}"
    # Denials.
    r"|\b(?:no|not|never|without|zero|0(?=\s(?:pod|container)))\s"
    r"(?:(?:an?|any|been|run|ran|running|cuda|gpu|pods?|containers?|was|were)\s){0,3}"
    # Source code, as a traceback quotes it.
    r"|\braise\s[\w.]{1,60}(?:\(.{0,100})?"
    r"|\b(?:except|catch|class|import|def|isinstance|assert|grep)[\s(][^:\n]{0,80}"
    # A setting, a test's name, a metric's label or a URL.
    r"|(?:\s--|-XX:|\btest_)[\w+.-]{0,60}|\w\{[^{}\s]{0,100}=\"|(?:\b(?:GET|POST|HEAD) /|https?://)\S{0,100}"
    r"|(?:retry|restart|exit|dump|abort|panic|kill)[\s_-]?on[\s_-]?\w{0,10}[\s:=\[\"'(]{0,4}[\w.]{0,30})\Z"
)
_TRAILS = (
    r"""(?:_?(?:error|kill)s?)?(?:["']? [:=] ["']?(?:false\b|no$|null\b|0(?![\w.]| byte))"""
    r"|(?: \(OOM\))?[\s_-](?:handl(?:er|ing)|protection|policy|score|threshold|detection|monitor|watcher"
    r"|recovery|count|total|check|guard|retries|errors|issues|problems|conditions|situations|killer)\b"
    r"|\s(?:may|might|can|could|will)\s(?:occur|happen|result|be\s)|\s(?:occurs|happens)\b|\?)"
)
# A server that logs its requests prints whatever its users write.
_PROMPT = (
    r"""(?:\b(?:prompt|inputs|text_input|generated_text|query)|role.{1,24}content)["']? [:=] \[?(["'])"""
)
_RECOVERY = (
    r"\b(?:retrying|(?:will|auto) (?:retry|try again)|trying (?:again|with|a smaller)|fall(?:ing|s) back"
    r"|(?:reducing|halving|lowering|splitting|skipping) (?:the |this )?batch|attempting to recover"
    r"|recovered\b|retry succeeded|not a failure|continuing\b|disabling\b)"
)
_ADVICE = r"\b(?:try|consider|please|recommend|suggest|by|not|giving up|after|without)\b[^.,;]{0,60}\Z"


def is_mention(match: re.Match[str]) -> bool:
    text, start = match.string, match.start()
    return bool(
        compiled(_LEADS).search(text, max(0, start - CLAUSE_CHARACTERS), start)
        or compiled(_TRAILS).match(text, match.end())
        or _is_in_prompt(text[max(0, start - PROMPT_CHARACTERS) : start])
    )


def _is_in_prompt(before: str) -> bool:
    openings = list(compiled(_PROMPT).finditer(before))
    return bool(openings) and not compiled(openings[-1][1] + r" (?:[,}\])]|\w{1,30}=|$)").search(
        before, openings[-1].end()
    )


def is_recovery(message: str) -> bool:
    """Whether the program says that it works around the shortage, rather than advising the user to."""
    found = compiled(_RECOVERY).search(message)
    return found is not None and not compiled(_ADVICE).search(message[: found.start()][-CLAUSE_CHARACTERS:])
