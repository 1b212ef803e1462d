"""Runs spark-submit, and plays the kubelet for its pods: KWOK starts no container, so they run here."""

import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from e2e.cluster.objects import is_running
from e2e.cluster.processes import LOOPBACK, Processes
from e2e.cluster.spark import spark_environment
from e2e.placing import name_of
from tests.builders import IMAGE

_SMALL_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
_EXECUTOR_CLASS = "org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend"
_ON_LOOPBACK = {
    "spark.driver.host": LOOPBACK,
    "spark.driver.bindAddress": LOOPBACK,
    "spark.driver.port": 0,
    "spark.driver.blockManager.port": 0,
    "spark.ui.enabled": "false",
}

# It runs tasks for as long as the file `work` exists, and ends once `stop` does.
_PROGRAM = """
import os, time
from pyspark import SparkContext

work, stop = {work!r}, {stop!r}

def task(_):
    while os.path.exists(work):
        time.sleep(0.2)
    return 1

context = SparkContext()
while not os.path.exists(stop):
    if os.path.exists(work):
        print("tasks done:", context.parallelize(range(8), 8).map(task).sum(), flush=True)
    time.sleep(0.2)
context.stop()
"""


class Application:
    """A PySpark application. `settings` are its `--conf`s."""

    def __init__(self, world, processes, name, settings):
        self.world, self.name, self._processes = world, name, processes
        self.folder = processes.logs / name
        self.folder.mkdir()
        self.work, self._stop, self._program = (self.folder / each for each in ("work", "stop", "main.py"))
        self._program.write_text(_PROGRAM.format(work=str(self.work), stop=str(self._stop)))
        self._settings = {
            "spark.master": f"k8s://{world.api.server}",
            "spark.app.name": name,
            "spark.kubernetes.namespace": world.namespace,
            "spark.kubernetes.container.image": IMAGE,
            "spark.kubernetes.submission.waitAppCompletion": "false",
            **settings,
        }
        self._env = spark_environment() | {
            "KUBECONFIG": str(world.site.kubeconfig),
            "KUBERNETES_AUTH_TRYSERVICEACCOUNT": "false",
            "NO_PROXY": LOOPBACK,
            "SPARK_LOCAL_HOSTNAME": LOOPBACK,
            "SPARK_LOCAL_DIRS": str(self.folder),
            "JAVA_TOOL_OPTIONS": _SMALL_JVM,
        }
        self._java_home = (os.environ | self._env).get("JAVA_HOME")
        self._bin = Path(self._env["SPARK_HOME"]) / "bin"

    def submit(self):
        """In cluster mode. Gives the driver pod."""
        command = [self._bin / "spark-submit", "--deploy-mode", "cluster", *_options(self._settings)]
        command += [f"local://{self._program}"]
        self._processes.run(f"{self.name}-submit", command, env=self._env, cwd=self.folder)
        [driver] = self.pods("driver")
        return driver

    def run_driver(self):
        """Once its pod runs, with that pod's arguments and files. Only addresses and paths are changed."""
        [pod] = self.wait_running("driver", 1)
        container = pod["spec"]["containers"][0]
        mounted = {}
        volumes = {volume["name"]: volume.get("configMap") for volume in pod["spec"]["volumes"]}
        for mount in container["volumeMounts"]:
            if source := volumes[mount["name"]]:
                data = self.world.get("ConfigMap", source["name"])["data"]
                for item in source["items"]:
                    path = mounted[f"{mount['mountPath']}/{item['path']}"] = self.folder / item["path"]
                    path.write_text(data[item["key"]])
        here = _ON_LOOPBACK | {
            "spark.kubernetes.submitInDriver": "false"
        }  # or it would seek the cluster's DNS
        for inside, path in mounted.items():
            if inside.startswith("/opt/spark/pod-template/"):
                here["spark.kubernetes.executor.podTemplateFile"] = path
        self._start_driver(here, [mounted.get(word, word) for word in container["args"][1:]])

    def run_in_client_mode(self):
        self._start_driver(self._settings | _ON_LOOPBACK, [self._program])

    def run_executors(self):
        """The executor pods that run. Each gets its process, which ends when the driver tells it to."""
        running = {name_of(pod): pod for pod in self.pods("executor") if is_running(pod)}
        for name, pod in running.items():
            if not self._processes.log(name).exists():
                [main] = [each for each in pod["spec"]["containers"] if each.get("args") == ["executor"]]
                env = {each["name"]: each.get("value") for each in main["env"]}
                java = Path(home, "bin", "java") if (home := self._java_home) else "java"
                command = [java, "-Xmx512m", "-cp", self._bin.parent / "jars" / "*"]
                command += [value for key, value in env.items() if key.startswith("SPARK_JAVA_OPT_")]
                command += [_EXECUTOR_CLASS, "--hostname", LOOPBACK, "--bind-address", LOOPBACK]
                command += ["--driver-url", env["SPARK_DRIVER_URL"], "--podName", name]
                command += ["--executor-id", env["SPARK_EXECUTOR_ID"], "--cores", env["SPARK_EXECUTOR_CORES"]]
                command += ["--app-id", env["SPARK_APPLICATION_ID"]]
                self._processes.start(name, command, env=self._env, cwd=self.folder)
        return list(running.values())

    def stop(self):
        """Have the driver's code end. Spark then deletes its executors."""
        self._stop.touch()
        self.world.wait(lambda: not self.pods("executor"), "Spark to delete its executors", 120)

    def output(self):
        return self._processes.log(f"{self.name}-driver").read_text()

    def pods(self, role):
        return self.world.list("Pod", f"spark-app-name={self.name},spark-role={role}")

    def wait_running(self, role, count):
        def reached():
            running = list(filter(is_running, self.pods(role)))
            return running if len(running) == count else None

        return self.world.wait(reached, f"{count} running pods of the role {role}", 240)

    def _start_driver(self, settings, arguments):
        command = [self._bin / "spark-submit", "--deploy-mode", "client", *_options(settings), *arguments]
        self._processes.start(f"{self.name}-driver", command, env=self._env, cwd=self.folder)


@contextmanager
def applications(world):
    """Yields what makes an Application of a name and settings. All their processes end with the block."""
    with Processes(world.site.processes.logs / world.name) as processes:
        yield partial(Application, world, processes)


def _options(settings):
    return [word for key, value in settings.items() for word in ("--conf", f"{key}={value}")]
