from muster.api import keys
from muster.core.cycle import Core
from muster.standins.apiserver import ApiServer
from muster.standins.clock import Clock
from muster.standins.cluster import start_cluster
from muster.standins.driver import Driver
from muster.standins.kubelet import RUN_SECONDS
from muster.standins.objects import condition, merged, seconds_of
from muster_webhooks import pinning
from muster_webhooks.draft import Draft
from tests import builders

START = 1_800_000_000.0


def through_the_webhook(pod):
    draft = Draft(merged(None, pod))
    pinning.pin(draft)
    return draft.obj


def test_gangs_that_have_quota_for_more_than_the_nodes_run_one_after_the_other():
    clock, core = Clock(START), Core()
    api = ApiServer(clock, through_the_webhook)
    start_cluster(api)
    check = {"spec": {"controllerName": keys.CONTROLLER_NAME}}
    api.create(builders.cluster_object(builders.KUEUE, "AdmissionCheck", "muster", check))
    api.create(builders.resource_flavor("flavor"))
    api.create(
        builders.cluster_queue(
            "q", "flavor", admissionChecksStrategy={"admissionChecks": [{"name": "muster"}]}
        )
    )
    api.create(builders.local_queue("q", "q"))
    Driver(api, core, lambda: clock.now)
    pods = builders.template(gpus=8, annotations={RUN_SECONDS: "20"})
    for number in range(3):
        api.create(builders.node(f"n{number}", gpus=8))
        api.create(
            builders.job(f"j{number}", pods, 2, spec={"suspend": True}, labels={keys.KUEUE_QUEUE: "q"})
        )
    clock.run_until(START + 100)
    finished = [condition(workload, "Finished") for workload in api.all("Workload").values()]
    assert sorted(seconds_of(entry["lastTransitionTime"]) - START for entry in finished) == [20, 40, 60]
    assert len(api.all("Pod")) == 6 and not list(core.state.ledger.all())
