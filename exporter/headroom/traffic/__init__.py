"""Request sizes, from log lines and datagrams to totals by endpoint."""
