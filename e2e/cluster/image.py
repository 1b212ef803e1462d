"""Muster's image, built by `make image` with buildah and unpacked for runc."""

import json
import os
import re
import resource
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from e2e.cluster.site import REPOSITORY
from e2e.cluster.steps import SetupError

_NAME = "localhost/muster-e2e"


@dataclass(frozen=True)
class Image:
    root: Path
    uid: int
    gid: int
    env: list[str]


def obstacle(scratch: Path) -> str | None:
    """Why no image can be built and run here, whatever Muster's Dockerfile does."""
    if missing := [program for program in ("buildah", "runc", "unshare") if not shutil.which(program)]:
        return f"it needs {' and '.join(missing)} on PATH"
    if os.geteuid():
        return "it needs root, to run a container as the image's user"
    (usual,) = re.findall(r"^ARG BASE=(.+)$", (REPOSITORY / "Dockerfile").read_text(), re.MULTILINE)
    base = os.environ.get("BASE") or usual
    (scratch / "Dockerfile").write_text(f"FROM {base}\nRUN true\n")
    try:
        _run("buildah", "build", *_limits(), f"--tag={_NAME}", scratch)
    except SetupError as error:
        return f"buildah cannot build on {base}, and BASE can name another: {str(error).splitlines()[-1]}"
    _run("buildah", "rmi", _NAME)
    return None


def build_image(root: Path, source: Path = REPOSITORY) -> Image:
    flags = " ".join([*_limits(), f"--output={root}"])
    base = f"BASE={os.environ.get('BASE', '')}"
    _run("make", f"--directory={source}", "image", "BUILDER=buildah", f"IMAGE={_NAME}", base, f"ARGS={flags}")
    config = json.loads(_run("buildah", "inspect", "--type=image", _NAME))["OCIv1"]["config"]
    _run("buildah", "rmi", _NAME)
    root.chmod(0o755)  # buildah makes the folder of its output private
    uid, gid = map(int, config["User"].split(":"))
    return Image(root, uid, gid, config["Env"])


def _limits() -> list[str]:
    """Unless told otherwise buildah raises these, which not every root may do."""
    kinds = {"nofile": resource.RLIMIT_NOFILE, "nproc": resource.RLIMIT_NPROC}
    return ["--ulimit={}={}:{}".format(name, *resource.getrlimit(kind)) for name, kind in kinds.items()]


def _run(*command: str | Path) -> str:
    """With mounts of its own, so that buildah leaves none behind."""
    apart = ["unshare", "--mount", *map(str, command)]
    done = subprocess.run(apart, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        raise SetupError(f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:].rstrip()}")
    return done.stdout
