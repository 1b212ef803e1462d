"""Apache Spark, from its pyspark package."""

import os
import shutil
import sys
from pathlib import Path

from e2e.cluster.cache import cached
from e2e.cluster.processes import Processes
from e2e.cluster.programs import from_conda_forge

SPARK_VERSION = "4.3.0"
_JAVA_VERSION = "17"


def spark_home() -> Path:
    """The folder that has `bin/spark-submit`."""

    def fill(folder: Path) -> None:
        # Spark's own zip of py4j is in the package, so it needs nothing else.
        install = ["install", "--no-deps", "--no-compile", "--no-cache-dir", f"--target={folder}/packages"]
        with Processes(folder / "logs") as processes:
            processes.run("pip", [sys.executable, "-m", "pip", *install, f"pyspark=={SPARK_VERSION}"])

    title = f"Fetching pyspark {SPARK_VERSION} (first run only)"
    return cached(f"pyspark-{SPARK_VERSION}", title, fill) / "packages" / "pyspark"


def spark_environment() -> dict[str, str]:
    """What Spark's scripts need to run on loopback, with the user's Java or else conda-forge's."""
    env = {"SPARK_HOME": str(spark_home()), "SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        prefix = from_conda_forge("OpenJDK", _JAVA_VERSION, [f"openjdk {_JAVA_VERSION}.*"])
        env["JAVA_HOME"] = str(prefix / "lib" / "jvm")
    return env
