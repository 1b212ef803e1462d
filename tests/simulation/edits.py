"""What users do to the jobs that they have submitted: they pause, resume and edit them."""

from functools import partial

from muster.api import keys
from muster.standins.kueue.jobs import EQUAL_COMPLETIONS, MIN_PARALLELISM
from muster.standins.kueue.status import is_active
from muster.standins.objects import controller_of, labels_of
from tests.simulation.checker import Violation
from tests.simulation.scenario import PRIORITIES

_NOTE = "example.com/note"


class Edits:
    def __init__(self, run):
        self._run, self._api, self._clock, self._rng = run, run.api, run.clock, run.rng

    def make_one(self):
        """Mostly of a Workload that Muster has parked or let in."""
        workloads = self._api.all("Workload")
        steered = [
            key for key, obj in workloads.items() if keys.PARKING in obj["metadata"].get("annotations", ())
        ]
        if candidates := (steered if self._rng.random() < 0.8 else list(workloads)):
            self.edit(self._rng.choice(candidates))

    def edit(self, key):
        if self._api.get("Workload", key):
            edits = [self.pause, self._let_in, self._annotate, self._reprioritise, self.resize]
            self._rng.choice(edits)(key)

    def pause(self, key):
        """For a while. Without the webhook, a user has to take Muster's label off."""
        if not (workload := self._api.get("Workload", key)):
            return
        is_labelled = keys.PARKED in labels_of(workload)
        self._run.faults.note("parked workload paused" if is_labelled else "workload paused", key[1])
        patch = {"spec": {"active": False}}
        if is_labelled and (self._rng.random() < 0.5 or is_active(workload) or not self._run.webhooks.is_up):
            patch["metadata"] = {"labels": {keys.PARKED: None}}
        paused = self._patch("Workload", key, patch)
        if is_active(paused) or keys.PARKED in labels_of(paused):
            raise Violation("Pause undone", f"{key[1]} still counts as parked")
        self._clock.after(self._rng.uniform(4, 18), partial(self._resume, key))

    def _resume(self, key):
        if (workload := self._api.get("Workload", key)) and keys.PARKED not in labels_of(workload):
            self._patch("Workload", key, {"spec": {"active": True}})

    def _let_in(self, key):
        """The user activates a parked Workload, and may soon think better of it."""
        if keys.PARKED in labels_of(self._api.get("Workload", key)):
            self._run.faults.note("parked workload activated", key[1])
            self._patch("Workload", key, {"spec": {"active": True}})
            if self._rng.random() < 0.3:
                self._clock.after(self._rng.random(), partial(self.pause, key))

    def _annotate(self, key):
        self._run.faults.note("workload annotated", key[1])
        note = {_NOTE: str(self._api.version)}
        self._patch("Workload", key, {"metadata": {"labels": note, "annotations": note}})

    def _reprioritise(self, key):
        if job := self._job_of(key):
            self._run.faults.note("priority changed", key[1])
            labels = {keys.KUEUE_PRIORITY_CLASS: self._rng.choice(list(PRIORITIES))}
            self._patch(job["kind"], (key[0], job["metadata"]["name"]), {"metadata": {"labels": labels}})

    def resize(self, key):
        """Kueue refuses that for a partial Job that runs. With its full size, it is the manifest again."""
        job = self._job_of(key)
        if job and job["spec"]["suspend"] and MIN_PARALLELISM in job["metadata"].get("annotations", ()):
            notes = job["metadata"]["annotations"]
            least = int(notes[MIN_PARALLELISM])
            pods = self._rng.randint(least + 1, max(job["spec"]["completions"], least + 1))
            names = ["parallelism", "completions"] if EQUAL_COMPLETIONS in notes else ["parallelism"]
            self._run.faults.note("job resized", f"{key[1]} to {pods}")
            self._patch("Job", (key[0], job["metadata"]["name"]), {"spec": dict.fromkeys(names, pods)})

    def _job_of(self, key):
        owner = controller_of(self._api.get("Workload", key) or {"metadata": {}})
        return owner.get("kind") in ("Job", "JobSet") and self._api.get(
            owner["kind"], (key[0], owner["name"])
        )

    def _patch(self, kind, key, patch):
        with self._run.webhooks.as_person():
            return self._api.patch(kind, key, patch)
