"""What a workload runs. Only whole names count: `spark-dashboard` is not Spark."""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile

from muster.classify.gpus import gpu_requested
from muster.classify.known import KINDS, known_label
from muster.classify.subject import Inference, Subject, owner_kind, script_of, short
from muster.model.fields import Fields

NONE = "none"

# Each framework, and the other names that its images and containers go by.
_NAMES = {
    "airflow": "",
    "cassandra": "",
    "clickhouse": "",
    "cockroachdb": "cockroach",
    "dask": "daskdev",
    "deepspeed": "",
    "druid": "",
    "elasticsearch": "",
    "etcd": "",
    "flink": "",
    "hadoop": "",
    "haproxy": "",
    "hazelcast": "",
    "hive": "",
    "jax": "",
    "jupyter": "jupyterlab",
    "kafka": "cp-kafka",
    "lightgbm": "",
    "llama.cpp": "llamacpp llama-cpp",
    "locust": "locustio",
    "mariadb": "",
    "memcached": "",
    "milvus": "milvusdb",
    "minio": "",
    "mlflow": "",
    "mlx": "",
    "mongodb": "mongo",
    "mpi": "openmpi",
    "mxnet": "",
    "mysql": "",
    "nats": "",
    "neo4j": "",
    "nginx": "",
    "ollama": "",
    "opensearch": "",
    "paddle": "paddlepaddle",
    "postgres": "postgresql pgvector",
    "presto": "prestodb",
    "pulsar": "",
    "pytorch": "torch torchtune",
    "qdrant": "",
    "rabbitmq": "",
    "ray": "rayproject",
    "redis": "",
    "selenium": "",
    "sglang": "",
    "solr": "",
    "spark": "pyspark",
    "tensorboard": "",
    "tensorflow": "",
    "tensorflow-serving": "",
    "tensorrt-llm": "",
    "tgi": "text-generation-inference",
    "trino": "trinodb",
    "triton": "tritonserver",
    "valkey": "",
    "vllm": "",
    "weaviate": "",
    "wordpress": "",
    "xgboost": "",
    "zookeeper": "",
}
_FRAMEWORKS = {
    name: framework for framework, others in _NAMES.items() for name in (framework, *others.split())
}
# Endings that name a build or a role of the same program. `redis-exporter` is another program.
_VARIANT = re.compile(
    r"(-(alpine|slim|unprivileged|cpu|gpu|tpu|cuda|rocm|py|openai|server|serve|distributed"
    r"|coordinator|master|leader|head|worker|replica|follower))+$"
)
_TOOLS = re.compile(  # words that name a program beside the framework
    r"operator|exporter|controller|ingress|dashboard|ui|web|console|admin|manager|commander|express|history"
    r"|client|cli|tools?|proxy|gateway|router|agent|sidecar|init|backup|monitor|metrics|benchmark"
    r"|consumer|producer|connect|connector|webhook|plugin|tracer|tracing"
)
# What follows one of these in a command is its data.
_INERT = re.compile(
    r"rm|ls|cp|mv|ln|cd|mkdir|chmod|chown|cat|echo|grep|which|tar|git|curl|wget|pip3?|install"
)
_PROGRAMS = {
    "mpirun": "mpi",
    "mpiexec": "mpi",
    "horovodrun": "mpi",
    "torchrun": "pytorch",
    "deepspeed": "deepspeed",
    "spark-submit": "spark",
    "spark-class": "spark",
    "dask-worker": "dask",
    "dask-scheduler": "dask",
    "tritonserver": "triton",
    "tensorflow_model_server": "tensorflow-serving",
    "text-generation-launcher": "tgi",
    "llama-server": "llama.cpp",
    "redis-server": "redis",
    "mongod": "mongodb",
}
_SUBCOMMANDS = {("vllm", "serve"): "vllm", ("jupyter", "lab"): "jupyter", ("jupyter", "notebook"): "jupyter"}
_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"
_WORD = re.compile(r"[\w./-]+")

NAMES = frozenset({NONE, *_NAMES, *(known.framework for known in KINDS.values() if known.framework)})
"""Every framework that a classification can name."""


def find_framework(subject: Subject) -> Inference[str]:
    return next((found for found in _evidence(subject) if found.value), Inference(NONE, "nothing names one"))


def _evidence(subject: Subject) -> Iterator[Inference[str]]:
    """Strongest first."""
    for kind, role in ((subject.kind, "it is"), (owner_kind(subject.metadata), "its owner is")):
        if kind in KINDS:
            yield Inference(KINDS[kind].framework, f"{role} of kind {short(kind)}")
    for metadata in subject.all_metadata:
        if label := known_label(metadata["labels"].raw):
            yield Inference(label[1].framework, f"it has the label {label[0]}")
    if subject.kind == "TrainJob.trainer.kubeflow.org":
        runtime = subject.spec["runtimeRef"].text("name")
        yield Inference(_named(runtime.partition("-")[0]), f"its runtime is {runtime}")
    if subject.kind == "Job.batch.volcano.sh":
        for plugin in subject.spec["plugins"].raw:
            yield Inference(_FRAMEWORKS.get(plugin, ""), f"it uses Volcano's {plugin} plugin")
    for container in subject.containers:
        yield from _commands(container)
    containers = _main_first(subject)
    for container in containers:
        name, image = container.text("name"), container.text("image")
        yield Inference(_FRAMEWORKS.get(name, ""), f"it has a container called {name}")
        yield Inference(_of_image(image), f"it runs the image {image}")
    for metadata in subject.all_metadata:
        for key in ("app.kubernetes.io/name", "app"):
            name = metadata["labels"].text(key)
            yield Inference(_FRAMEWORKS.get(name, ""), f"it has the label {key}={name}")
    for container in containers:
        yield Inference(
            _by_first_word(container.text("image")), f"it runs the image {container.text('image')}"
        )


def _main_first(subject: Subject) -> list[Fields]:
    """The containers that may name the framework. A lone pod's others are helpers, such as a proxy."""
    containers = subject.containers
    if len(containers) > 1:
        named = {metadata["annotations"].text(_DEFAULT_CONTAINER) for metadata in subject.all_metadata} - {""}
        containers = sorted(containers, key=lambda c: (c.text("name") not in named, not _has_gpu(c)))
    return containers[:1] if len(subject.pods) == 1 else containers


def _has_gpu(container: Fields) -> bool:
    return isinstance(container.raw.get("resources"), dict) and bool(gpu_requested(container["resources"]))


def _commands(container: Fields) -> Iterator[Inference[str]]:
    for command in re.split(r"[;&|\n]", script_of(container)):
        names = (word.rpartition("/")[2] for word in _WORD.findall(command))
        words = list(takewhile(lambda word: not _INERT.fullmatch(word), names))
        for before, word in pairwise(["", *words]):
            if word in _PROGRAMS:
                yield Inference(_PROGRAMS[word], f"it runs {word}")
            elif before == "-m" and (words[0] == "-m" or "." in word or "python" in command.lower()):
                yield Inference(_FRAMEWORKS.get(word.partition(".")[0], ""), f"it runs the module {word}")
            elif (before, word) in _SUBCOMMANDS:
                yield Inference(_SUBCOMMANDS[before, word], f"it runs {before} {word}")


def _by_first_word(image: str) -> str:
    """As in `mxnet-train-mnist`. In `pytorch-vllm-serve` the later framework is built on the first."""
    words = re.split(r"[-_]", image.partition("@")[0].lower().rpartition("/")[2].partition(":")[0])
    if words[0] not in _FRAMEWORKS or any(map(_TOOLS.fullmatch, words)):
        return ""
    return next(_FRAMEWORKS[word] for word in reversed(words) if word in _FRAMEWORKS)


def _of_image(image: str) -> str:
    """By the image's name, or by its publisher's unless the name says that it is a tool beside it."""
    *parents, last = image.partition("@")[0].lower().split("/")
    name = last.partition(":")[0]
    publisher = parents[-1] if parents else ""
    if found := _named(f"{publisher}-{name}") or _named(name):
        return found
    return "" if name.endswith(("operator", "exporter", "controller", "ingress")) else _named(publisher)


def _named(name: str) -> str:
    return _FRAMEWORKS.get(_VARIANT.sub("", name), "")
