"""Alert definitions, the state of firing alerts, and the same alerts as Prometheus and Grafana rules."""
