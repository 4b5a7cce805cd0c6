"""Pushes alerts to Alertmanager, webhooks and Slack."""
