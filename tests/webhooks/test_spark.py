"""What Spark's pods request, and how that reaches Kueue's Workload."""

from copy import deepcopy

import pytest

from muster.api import keys
from muster.classify.executors import overhead_factor_of, read_executor_requests
from muster.model.errors import InputError
from muster.model.fields import Fields
from muster.model.kinds.spark import is_pod_setting
from muster_webhooks import spark as counting
from muster_webhooks.draft import Draft
from tests.builders import GPU, Role, container, template, workload
from tests.classify.manifests import spark

HEAP = {"memory": "10000m"}
INSTANCES = "spark.executor.instances"


def declared(obj, old=None):
    draft = Draft(deepcopy(obj))
    counting.declare(draft, old)
    return draft.obj


def with_settings(settings, executor=HEAP, **spec):
    assert all(is_pod_setting(f"spark.{key}") for key in settings)
    return spark(executor, sparkConf={f"spark.{key}": value for key, value in settings.items()}, **spec)


def in_template(*containers):
    return HEAP | {"template": {"spec": {"containers": list(containers)}}}


SIZES = {
    "defaults": (spark(), "cpu=1,memory=1408Mi"),
    "cores": (spark(HEAP | {"cores": 4}), "cpu=4,memory=11000Mi"),
    "a request below the cores": (
        spark(HEAP | {"cores": 4, "coreRequest": "500m"}),
        "cpu=500m,memory=11000Mi",
    ),
    "settings": (
        with_settings({"executor.cores": "3", "executor.memory": "5000"}, {}),
        "cpu=3,memory=5500Mi",
    ),
    "a field wins": (with_settings({"executor.memory": "1g"}), "cpu=1,memory=11000Mi"),
    "Python": (spark(HEAP, mainApplicationFile="local:///a.py"), "cpu=1,memory=14000Mi"),
    "Python's own memory": (
        with_settings({"executor.pyspark.memory": "500m"}, type="Python"),
        "cpu=1,memory=14500Mi",
    ),
    "which Scala has not": (with_settings({"executor.pyspark.memory": "500m"}), "cpu=1,memory=11000Mi"),
    "off-heap, in bytes": (
        with_settings({"memory.offHeap.enabled": "true", "memory.offHeap.size": str(100 * 2**20)}),
        "cpu=1,memory=11100Mi",
    ),
    "off-heap turned off": (with_settings({"memory.offHeap.size": "1g"}), "cpu=1,memory=11000Mi"),
    "the role's factor": (
        with_settings({"executor.memoryOverheadFactor": "0.5"}, memoryOverheadFactor="0.2"),
        "cpu=1,memory=15000Mi",
    ),
    "a least overhead": (with_settings({"executor.minMemoryOverhead": "2000"}), "cpu=1,memory=12000Mi"),
    "a stated overhead": (spark(HEAP | {"memoryOverhead": "100"}), "cpu=1,memory=10100Mi"),
    "GPUs as settings": (
        with_settings({"executor.resource.gpu.amount": "2", "executor.resource.gpu.vendor": "nvidia.com"}),
        f"cpu=1,memory=11000Mi,{GPU}=2",
    ),
    "a template": (
        spark(in_template(container(2, name="logs"), container(9, gpus=1, name="spark-kubernetes-executor"))),
        f"cpu=3,memory=11000Mi,{GPU}=1",
    ),
}


@pytest.mark.parametrize(("obj", "want"), SIZES.values(), ids=SIZES)
def test_each_role_states_its_requests_and_nothing_else_changes(obj, want):
    stored = declared(obj)
    assert declared(obj, stored) == declared(stored, stored) == stored
    assert stored["spec"]["executor"].pop("annotations") == {keys.POD_REQUESTS: want}
    del stored["spec"]["driver"]["annotations"]
    assert stored == obj


def test_executors_that_only_a_setting_counts_are_written_where_kueue_reads_them():
    stored = declared(spark({"instances": None}, sparkConf={INSTANCES: "5"}))
    edited = deepcopy(stored)
    edited["spec"]["sparkConf"][INSTANCES] = "9"
    assert [obj["spec"]["executor"]["instances"] for obj in (stored, declared(edited, stored))] == [5, 9]


def test_an_application_from_before_is_not_restarted_by_an_update():
    assert declared(spark(), old=spark()) == spark()


@pytest.mark.parametrize("old", [spark(HEAP), declared(spark(HEAP))])
def test_growth_is_refused_unless_kueue_would_count_again(old):
    with pytest.raises(InputError, match=r"spec\.executor: its pods would request more cpu"):
        declared(spark(HEAP | {"cores": 2}), old)
    grown = declared(spark({"memory": "20000m", "cores": 2}), old)
    assert grown["spec"]["executor"]["annotations"] == {keys.POD_REQUESTS: "cpu=2,memory=22000Mi"}


def test_dynamic_allocation_that_kueue_does_not_see_is_refused():
    with pytest.raises(InputError, match="dynamic allocation"):
        declared(with_settings({"dynamicAllocation.enabled": "true"}))


@pytest.mark.parametrize(
    ("cpu", "sidecars", "spec", "want"),
    [
        (None, [], {}, {"resources": {"requests": {"cpu": "2"}}, "overhead": {"memory": "1Gi", GPU: "1"}}),
        (None, [container(name="bare")], {}, {"overhead": {"cpu": "2", "memory": "1Gi", GPU: "1"}}),
        (1, [], {}, {"overhead": {"cpu": "1", "memory": "1Gi", GPU: "1"}}),  # as Kueue v0.20 states it
        (
            1,
            [],
            {"runtimeClassName": "kata"},
            {"resources": {"requests": {"cpu": "2", "memory": "5Gi"}}, "overhead": {GPU: "1"}},
        ),
    ],
)
def test_the_workload_gets_the_rest_outside_its_containers(cpu, sidecars, spec, want):
    pods = template(cpu, "4Gi", annotations={keys.POD_REQUESTS: f"cpu=2,memory=5Gi,{GPU}=1"}, **spec)
    pods["spec"]["containers"] += sidecars
    made = workload("w", Role("executor", pods))
    draft = Draft(deepcopy(made))
    counting.count(draft)
    counting.count(draft)
    made["spec"]["podSets"][0]["template"]["spec"] |= want
    assert draft.obj == made


@pytest.mark.parametrize(
    ("text", "mebibytes"),
    [
        ("memory=4g", 4505),
        ("memory=4gb", 4505),
        ("memory=4GB", 4505),
        ("memory=4096", 4505),
        ("memory=512m", 896),
        ("memory=4g,memoryOverhead=1g", 5120),
        ("memory=4Gi", 4096),
        ("memory=4G", 4e9 / 2**20),
    ],
)
def test_a_drivers_declaration_is_a_heap_in_sparks_spelling_and_a_request_in_that_of_kubernetes(
    text, mebibytes
):
    requests = read_executor_requests(Fields({"size": f"cores=2,{text}"}), "size")
    assert dict(requests) == {"cpu": 2000, "memory": mebibytes * 2**20}


@pytest.mark.parametrize("text", ["gpu=1", "memoryOverhead=1g", "memory=1.5g"])
def test_a_size_that_cannot_be_read_names_its_part(text):
    with pytest.raises(InputError, match=f"size.{text.partition('=')[0]}: "):
        read_executor_requests(Fields({"size": text}), "size")


def test_a_python_drivers_executors_get_the_higher_overhead():
    def factor(main_class):
        return overhead_factor_of(Fields(template(containers=[container(args=["--class", main_class])])))

    assert (factor("org.apache.spark.deploy.PythonRunner"), factor("org.example.Etl")) == (0.4, 0.1)
