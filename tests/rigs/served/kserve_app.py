import kserve
import weights


class Embed(kserve.Model):
    def __init__(self, name):
        super().__init__(name)
        self.weights, self.ready = weights.load(), True

    def predict(self, payload, headers=None):
        return {"predictions": [len(payload["inputs"])]}


if __name__ == "__main__":
    kserve.ModelServer().start([Embed("embed")])
