"""SGLang, which is known only by an error in its log."""

from headroom.servers.declaration import ModelServer

SERVER = ModelServer(
    name="sglang",
    title="SGLang",
    processes={},
    log_remedies={"sglang-pool": "Raise --mem-fraction-static, or lower --max-running-requests."},
)
