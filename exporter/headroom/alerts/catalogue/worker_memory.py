"""Alerts on what processes report of their own memory."""

from headroom.core.findings import Alert

GPU_ALLOCATIONS_RETRIED = Alert(
    name="HeadroomGpuAllocationsRetried",
    severity="warning",
    summary="PyTorch had to empty its cache to allocate GPU memory: the last step before a CUDA OOM.",
    remedy="Lower the batch size or the requests served at once, or set "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True if much is reserved but not allocated.",
    expr="sum without (device, gpu) (headroom_torch_recent_allocation_retries) > 0",
)

ALERTS = (GPU_ALLOCATIONS_RETRIED,)
