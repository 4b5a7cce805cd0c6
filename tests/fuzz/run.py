"""Fuzzes one parser with atheris: run.py TARGET [libFuzzer's flags]. See CONTRIBUTING.md."""

import logging
import sys
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parents[2]
sys.path[0] = str(ROOT / "tests")

with atheris.instrument_imports(include=["headroom"], enable_loader_override=False):
    from fuzz import seeds
    from fuzz.targets import TARGETS


def main():
    name, *flags = sys.argv[1:] or [""]
    if name not in TARGETS:
        sys.exit(f"name a target: {' '.join(TARGETS)}")
    corpus = ROOT / "build" / "fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(getattr(seeds, name)()):
        (corpus / f"seed-{number}").write_bytes(seed)
    logging.disable()
    limits = ["-max_total_time=20", "-timeout=10", "-rss_limit_mb=512", "-max_len=8192", "-len_control=0"]
    words = f"-dict={Path(__file__).with_name('words.dict')}"
    atheris.Setup([name, str(corpus), f"-artifact_prefix={corpus}-", words, *limits, *flags], TARGETS[name])
    atheris.Fuzz()


if __name__ == "__main__":
    main()
