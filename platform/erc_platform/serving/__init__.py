"""`erc serve` without Ray: the HTTP API, and the work of a replica."""
