import numpy as np
import weights
from pytriton.decorators import batch
from pytriton.model_config import Tensor
from pytriton.triton import Triton, TritonConfig


@batch
def embed(text):
    return {"size": np.array([[len(row[0])] for row in text], dtype=np.int64)}


if __name__ == "__main__":
    held = weights.load()
    config = TritonConfig(http_address="127.0.0.1", grpc_address="127.0.0.1", metrics_address="127.0.0.1")
    with Triton(config=config) as triton:
        inputs, outputs = (
            [Tensor(name="text", dtype=bytes, shape=(1,))],
            [Tensor(name="size", dtype=np.int64, shape=(1,))],
        )
        triton.bind("embed", embed, inputs, outputs)
        triton.serve()
