"""Turns what the core has to tell into log lines and metrics."""

import logging

from muster.reconcile.metrics import Metrics
from muster.workload.reports import BatchReport, ClusterStats, Comparison, Evicted, LogRecord, Report, Waited

log = logging.getLogger(__name__)


def record(report: Report, metrics: Metrics) -> None:
    match report:
        case LogRecord(outcome, key, detail, error):
            metrics.outcomes.labels(outcome).inc()
            level = logging.ERROR if error else logging.INFO
            log.log(level, outcome, extra={"object": "/".join(key), "detail": detail}, exc_info=error)
        case BatchReport(size, backlog, seconds):
            metrics.count_batch(report)
            log.info("batch", extra={"size": size, "backlog": backlog, "seconds": round(seconds, 4)})
        case Waited(workload_class, seconds):
            metrics.wait_seconds.labels(workload_class).observe(seconds)
        case Evicted(key, workload_class, cause):
            metrics.evictions.labels(workload_class, cause).inc()
            log.info("evicted", extra={"object": "/".join(key), "class": workload_class, "cause": cause})
        case Comparison(key, finding, detail):
            metrics.comparisons.labels(finding).inc()
            log.info("shadow", extra={"object": "/".join(key), "result": finding, "detail": detail})
        case ClusterStats():
            metrics.show_stats(report)
