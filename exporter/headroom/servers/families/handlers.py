"""Servers that run the user's own Python code, which loads the model in each worker."""

import re
from dataclasses import replace

from headroom.core.launch import Launch, Loader, Plan
from headroom.servers.flags import has_flag
from headroom.servers.settings import Settings, parse_count

HANDLER_LOADER = Loader(
    dtype_in_code=True,
    splits_by_layer=True,
    copy_per_process=True,
    dtype_remedy="dtype=torch.{} in from_pretrained",
    quantize_remedies={
        "int8": "BitsAndBytesConfig(load_in_8bit=True) in from_pretrained",
        "nf4": 'BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4") in from_pretrained',
    },
    parallel_remedy='device_map="auto" in from_pretrained, with {} visible',
    context_remedy=None,
    fraction_remedy=None,
)


def read_web_launch(server: str, settings: Settings, *worker_variables: str, more_flags: str = "") -> Launch:
    """The workers of a Python web server. The command line overrides `more_flags`."""
    settings = replace(settings, argv=[*more_flags.split(), *settings.argv])
    attached = next((word[2:] for word in settings.argv if re.fullmatch(r"-w[0-9]+", word)), None)
    workers = parse_count(attached) or settings.count("-w", "--workers", *worker_variables, "WEB_CONCURRENCY")
    return Launch(
        Plan(server=server, workers=workers or 1),
        workers_stated=workers is not None,
        forks_after_loading=has_flag(settings.argv, "--preload"),
    )
