"""The webhook's Prometheus metrics."""

from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector

_RESULTS = ("patched", "unchanged", "refused", "error")
_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5)


class WebhookMetrics:
    def __init__(self, paths: Iterable[str], certificate_expiry: Callable[[], float]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        Gauge(
            "muster_webhook_certificate_expiry_timestamp_seconds",
            "When the certificate that this replica serves ends; 0 until it has one.",
            registry=self.registry,
        ).set_function(certificate_expiry)
        durations = Histogram(
            "muster_webhook_request_duration_seconds",
            "Time to answer an AdmissionReview.",
            ["path", "result"],
            buckets=_BUCKETS,
            registry=self.registry,
        )
        self.durations = {
            (path, result): durations.labels(path, result) for path in paths for result in _RESULTS
        }
        """By path and result. Every series exists from the start, so that a first error shows as a rise."""
