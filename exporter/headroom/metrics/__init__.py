"""The latest report as Prometheus metrics, one module per subject."""
