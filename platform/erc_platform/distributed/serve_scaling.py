"""How many replicas `erc serve` has on a cluster.

Serve's controller is sent this module's code and may not have this package, so the module imports nothing from it.
"""

from __future__ import annotations

from typing import Any

from ray.serve.config import AutoscalingContext

RECORDINGS = "recordings"
"""The metric in which a replica counts the recording that it works on, and those that wait for it."""


def replicas_needed(context: AutoscalingContext) -> tuple[float, dict[str, Any]]:
    """Asks for a replica for each recording, or for as many as the text requests need if that is more.

    Serve's own policy counts all requests alike, but one recording fills a replica.
    """
    assert context.config
    by_replica = (context.raw_metrics or {}).get(RECORDINGS, {})
    recordings = sum(samples[-1].value for samples in by_replica.values() if samples)
    for_text = context.total_num_requests / context.config.target_ongoing_requests
    return max(recordings, for_text), {}
