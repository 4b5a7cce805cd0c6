"""The catalogue as rule files for Prometheus and Grafana."""
