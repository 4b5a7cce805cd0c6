import bentoml
import weights


@bentoml.service(workers=2)
class Embed:
    def __init__(self):
        self.weights = weights.load()

    @bentoml.api
    def embed(self, inputs: str) -> int:
        return len(inputs)
