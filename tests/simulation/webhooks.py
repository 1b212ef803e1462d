"""The webhook's own code for Workloads and Jobs, called when the chart's matchConditions would call it."""

from contextlib import contextmanager
from copy import deepcopy

from muster.api import keys
from muster.classify.directory import Directory
from muster.classify.rules import Submitter
from muster.standins.kueue.status import is_active
from muster.standins.objects import labels_of
from muster_webhooks import parking
from muster_webhooks.draft import Draft
from muster_webhooks.request import AdmissionRequest

_READ_KINDS = ("AdmissionCheck", "ClusterQueue", "LocalQueue", "ResourceFlavor", "WorkloadPriorityClass")
_PROGRAM, _PERSON = Submitter("system:serviceaccount:any:program", ()), Submitter("person", ())


class Webhooks:
    def __init__(self, api):
        """The queues and flavors must exist."""
        self.down_until, self._clock, self._submitter = 0.0, api.clock, _PROGRAM
        objects = {(kind, *key): obj for kind in _READ_KINDS for key, obj in api.all(kind).items()}
        self._directory = Directory(objects)
        api.intercept("Workload", self._review_workload)
        api.intercept("Job", self._review_job)

    @property
    def is_up(self):
        """While it is down it is passed over, as under the failurePolicy Ignore."""
        return self._clock.now >= self.down_until

    @property
    def is_person_writing(self):
        return self._submitter is _PERSON

    @contextmanager
    def as_person(self):
        self._submitter = _PERSON
        try:
            yield
        finally:
            self._submitter = _PROGRAM

    def _review_workload(self, old, new):
        if not self.is_up or (old and not self._matches(old, new)):
            return new
        request = AdmissionRequest(Draft(deepcopy(new)), old, "default", self._submitter, "")
        parking.review(request, self._directory)
        return request.draft.obj

    def _matches(self, old, new):
        if keys.PARKED in labels_of(old):
            return keys.PARKED in labels_of(new) and (is_active(new) or self.is_person_writing)
        is_edited = any(
            old["spec"].get(name) != new["spec"].get(name) for name in ("priority", "queueName", "podSets")
        )
        return is_active(new) and (is_edited or not is_active(old))

    def _review_job(self, old, new):
        if not (self.is_up and old and keys.LOWERED in old["metadata"].get("annotations", ())):
            return new
        parking.keep_lowered(draft := Draft(deepcopy(new)), old)
        return draft.obj
