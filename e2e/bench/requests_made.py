"""The API server's own counts of the requests that it has served and the webhooks that it has called."""

from collections import Counter

from prometheus_client.parser import text_string_to_metric_families

from e2e.cluster.api import Api

_REQUESTS, _CALLS = "apiserver_request_total", "apiserver_admission_webhook_request_total"


def count_requests(api: Api) -> Counter[str]:
    """By verb and resource, or by webhook and operation. Watches and the Leases' renewals are left out."""
    lines = api.request("GET", "/metrics").text.splitlines()
    wanted = "\n".join(line for line in lines if line.startswith((_REQUESTS, _CALLS)))
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(wanted):
        for sample in family.samples:
            labels = sample.labels
            if sample.name == _CALLS:
                counts[f"Call of {labels['name']} on {labels['operation']}"] += int(sample.value)
            elif labels["resource"] not in ("", "leases") and labels["verb"] != "WATCH":
                path = f"{labels['resource']}/{labels['subresource']}".rstrip("/")
                counts[f"{labels['verb']} {path}"] += int(sample.value)
    return counts
