"""One module per server. Each defines `SERVER`, a `ModelServer`, and is found by being here."""
