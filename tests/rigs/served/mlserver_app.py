import weights
from mlserver import MLModel
from mlserver.types import InferenceResponse


class Embed(MLModel):
    async def load(self):
        self.weights = weights.load()
        return True

    async def predict(self, payload):
        return InferenceResponse(model_name=self.name, outputs=[])
