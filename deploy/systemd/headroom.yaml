# headroom needs no setting. All are in docs/reference/settings.md. After a change: systemctl reload headroom
version: 1

# For a Prometheus on another machine; this one needs a restart. See docs/guides/tls-and-passwords.md for TLS and passwords.
# listen: ":9849"

# The server's log, to explain its failures.
# failures:
#   logs: [/var/log/vllm.log]

# Who is told, besides the journal. Try it with: sudo headroom notify --config /etc/headroom/headroom.yaml
# delivery:
#   slack: ["@/etc/headroom/slack-url"]
