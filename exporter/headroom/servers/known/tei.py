"""Hugging Face's Text Embeddings Inference."""

from headroom.core.facts.requests import LimitPitfall
from headroom.core.launch import Launch, Loader, Plan
from headroom.core.units import MIB
from headroom.servers.declaration import ModelServer, Role
from headroom.servers.limits import AXUM_DEFAULT, FlagLimit
from headroom.servers.settings import DTYPES, Settings

NAME = "tei"


def _read_launch(settings: Settings) -> Launch:
    return Launch(
        Plan(server=NAME, dtype=DTYPES.get(settings.get("--dtype", "DTYPE"))),
        settings.get("--model-id", "MODEL_ID"),
        settings.get("--revision", "REVISION") or "main",
        settings.get("--huggingface-hub-cache"),
    )


SERVER = ModelServer(
    name=NAME,
    title="TEI",
    processes={
        r"text-embeddings-router(-[0-9]+)?": Role(NAME, "tei"),  # There is a build for each GPU family.
        "python-text-embeddings-server": Role(NAME, "tei-backend"),
    },
    read_launch=_read_launch,
    loader=Loader(
        halves_float32=True,
        streams=True,
        native=True,
        quantize_remedies={},
        parallel_remedy=None,
        context_remedy=None,
        fraction_remedy=None,
        workers_remedy=None,
    ),
    request_limit=FlagLimit(
        title="TEI",
        role="tei",
        flag="--payload-limit",
        variable="PAYLOAD_LIMIT",
        default=2_000_000,
        pitfall=LimitPitfall(
            AXUM_DEFAULT, "Upgrade TEI to 1.5.1 or later: before that, /invocations kept a limit of 2 MiB."
        ),
        # Before 1.9, it also answered 413 to too many tokens, and to too large a batch.
        smallest_size_rejection=MIB,
    ),
)
