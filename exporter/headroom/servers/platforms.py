"""The request size caps of hosting platforms, which apply before a request reaches the server."""

from headroom.core.facts.requests import ConfiguredLimit
from headroom.core.units import GIB, MIB
from headroom.servers.settings import Environment

_USE_ASYNC = "SageMaker's cap cannot be raised: use an asynchronous endpoint, which takes 1 GB."
PLATFORM_LIMITS = {
    name: ConfiguredLimit(size, origin, how_to_raise, is_platform=True)
    for name, size, origin, how_to_raise in (
        # The length that the InvokeEndpoint API allows its body.
        ("sagemaker-realtime", 6 * MIB, "SageMaker's cap on real-time endpoints", _USE_ASYNC),
        ("sagemaker-serverless", 4 * MIB, "SageMaker's cap on serverless endpoints", _USE_ASYNC),
        ("sagemaker-async", GIB, "SageMaker's cap on asynchronous endpoints", "Split the input."),
        ("cloud-run", 32 * MIB, "Cloud Run's cap on HTTP/1", "Serve HTTP/2, for which Cloud Run has no cap."),
    )
}


def detect_platform(environment: Environment) -> ConfiguredLimit | str | None:
    """SageMaker's cap, or a note on why it is unknown. Its endpoints' caps run from 4 MiB to 1 GiB."""
    if environment.get("SAGEMAKER_BATCH") == "true":
        return None  # A batch job cuts its input to fit, so its requests are near the cap on purpose.
    if environment.get("SAGEMAKER_MULTI_MODEL") == "true":  # Only real-time endpoints host several models.
        return PLATFORM_LIMITS["sagemaker-realtime"]
    if any(name.startswith("SAGEMAKER_") for name in environment):
        return (
            "this looks like SageMaker, whose cap depends on the kind of endpoint; set "
            "HEADROOM_REQUESTS_PLATFORM to sagemaker-realtime, sagemaker-serverless or sagemaker-async"
        )
    return None
