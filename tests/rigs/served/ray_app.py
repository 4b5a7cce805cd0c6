import ray
import weights
from ray import serve


@serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 0})
class Embed:
    def __init__(self):
        self.weights = weights.load()
        self.kept = []

    async def __call__(self, request):
        body = await request.body()
        if request.url.path == "/keep":
            self.kept.append(ray.put(body))
        return {"size": len(body)}


app = Embed.bind()
