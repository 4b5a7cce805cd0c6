"""How often a random token in a request's path survives into its label. Seeded, so runs agree."""

import argparse
import random
import string

from headroom.traffic.endpoints import endpoint_of

ALPHABETS = {
    "base64url": string.ascii_letters + string.digits + "-_",
    "Letters and digits": string.ascii_letters + string.digits,
    "Letters": string.ascii_letters,
    "Lower case and digits": string.ascii_lowercase + string.digits,
    "Lower case": string.ascii_lowercase,
    "base32": string.ascii_uppercase + "234567",
    "Hexadecimal": "0123456789abcdef",
}
LENGTHS = (8, 12, 16, 22, 32, 43)


def count_kept(alphabet: str, length: int, prefix: str, tokens: int) -> int:
    rng = random.Random(f"{alphabet}{length}")
    paths = (f"/hook/{prefix}{''.join(rng.choices(alphabet, k=length))}" for _ in range(tokens))
    return sum(not endpoint_of(path).startswith("/hook/:id") for path in paths)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=100_000, help="how many of each alphabet and length")
    parser.add_argument("--prefix", default="", help="what stands before each token, such as sk-proj-")
    args = parser.parse_args()
    print(f"| Kept, of {args.tokens:,} | " + " | ".join(map(str, LENGTHS)) + " |")
    print("|---" * (len(LENGTHS) + 1) + "|")
    for name, alphabet in ALPHABETS.items():
        kept = (count_kept(alphabet, length, args.prefix, args.tokens) for length in LENGTHS)
        print(f"| {name} | " + " | ".join(f"{count:,}" for count in kept) + " |", flush=True)


if __name__ == "__main__":
    main()
