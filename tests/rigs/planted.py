"""Plants made-up secrets in log lines, and looks for what is left of them."""

import string

TRACE_LENGTH = 6
_ALPHABETS = (
    string.ascii_letters + string.digits + "-_",
    string.ascii_lowercase,
    string.ascii_uppercase,
    string.ascii_lowercase + string.digits,
)
_FORMS = (
    "{}",
    " {} ",
    " /data/{}/x ",
    " Cookie: theme=dark; session={} ",
    " [(b'x-api-key', b'{}')] ",
    " https://hooks.example/services/{} ",
    ' "My name is {}" ',
)


def new_secret(rng, length=None):
    """It starts with a letter, since digits where a message has its figure are that figure."""
    return "z" + "".join(rng.choices(rng.choice(_ALPHABETS), k=(length or rng.choice((8, 12, 32))) - 1))


def planted(text, offset, secret, rng):
    """`text` with the secret at `offset`, and on the lines before and after it."""
    before, inside, after = (rng.choice(_FORMS).format(secret) for _ in range(3))
    return f"INFO {before}\n{text[:offset]}{inside}{text[offset:]}\n{after}\n"


def traces(secret, text, length=TRACE_LENGTH):
    """Each stretch of the secret that is in `text`."""
    stretches = (secret[start : start + length] for start in range(len(secret) - length + 1))
    return [stretch for stretch in stretches if stretch in text]
