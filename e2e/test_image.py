"""Both of Muster's processes and its commands, from the image and confined as the chart says."""

import json
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from e2e.cluster.containers import ContainerMuster, container_of
from e2e.cluster.image import build_image, obstacle
from e2e.cluster.local import local_cluster, run_folder
from e2e.cluster.muster import PARTS
from e2e.cluster.site import REPOSITORY
from e2e.cluster.steps import SetupError
from e2e.devices import publish
from e2e.placing import by_rank, gpu_nodes, node_of, per_node, planned
from tests.builders import Role, job, jobset, node, template
from tests.plan.devices import GPUS, claim_template, claiming, device, device_class, node_with, request

pytestmark = pytest.mark.skipif(not os.environ.get("MUSTER_E2E_IMAGE"), reason="`make e2e-image` runs it")

MOST_MIB = 300


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    try:
        if why := obstacle(folder):
            pytest.skip(f"the image cannot be tested here: {why}")
        yield folder
    finally:
        shutil.rmtree(folder)


@pytest.fixture(scope="module")
def image(scratch):
    return build_image(scratch / "image")


@pytest.fixture(scope="module")
def cluster(image, scratch):
    with run_folder() as folder, local_cluster(folder) as site, ExitStack() as stack:
        muster = ContainerMuster(site, image, scratch)
        for part in PARTS:
            stack.callback(muster.kill, part)
        muster.install()
        yield site, muster


def test_a_gang_is_queued_and_placed(world):
    world.add_nodes(*gpu_nodes("a", "b", "c"))
    train = world.create(job("train", template(gpus=8), 3))
    pods = world.wait_running(train, 3)
    assert per_node(pods) == {"a": 1, "b": 1, "c": 1} and by_rank(pods) == planned(world, train)


def test_the_solvers_child_places_a_gang_that_fits_only_one_way(world):
    world.add_nodes(*(node(name, cpu=10) for name in "abc"))
    roles = (Role(f"r{cpu}", template(cpu), count) for cpu, count in ((3, 4), (4, 2), (5, 2)))
    pods = world.wait_running(world.create(jobset("tight", *roles)), 8)
    assert sorted(per_node(pods).values()) == [2, 3, 3]
    children = world.muster.first_process("controller").children()
    assert any(
        child.io_counters().write_count > 1 for child in children
    )  # its first write says that it is up


def test_a_selector_chooses_the_device(world):
    nodes = (node_with(name, [device("gpu", {"model": name})]) for name in ("a100", "h100", "t4"))
    wanted = claim_template("h100", request(1, f"device.attributes['{GPUS}'].model.upperAscii() == 'H100'"))
    publish(world, device_class(), wanted, *(obj for pair in nodes for obj in pair))
    train = world.create(job("train", claiming("h100")))
    assert planned(world, train) == [node_of(world.wait_running(train, 1)[0])] == ["h100"]


def test_the_commands_read_the_cluster(world):
    world.add_nodes(*gpu_nodes("gpu-node"))
    world.wait_running(world.create(job("train", template(gpus=8))), 1)

    def muster(*arguments):
        done = world.muster.run("controller", "muster", *arguments)
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    assert "gpu-node" in muster("explain", "train", f"--namespace={world.namespace}")
    assert "8 GPUs: 8 in use" in muster("map")
    assert "Placement" in {obj["kind"] for obj in json.loads(muster("snapshot"))["items"]}
    assert world.name in muster("uninstall", "--dry-run")
    findings = json.loads(world.muster.run("controller", "muster", "doctor", "-o=json").stdout)["findings"]
    assert {each["status"] for each in findings if each["check"] == "webhook"} == {"ok"}
    refused = world.muster.run("controller", "muster", "leave-tas", "--dry-run", "no-such-flavor")
    assert refused.stderr.startswith("muster leave-tas: ") and "no-such-flavor" in refused.stderr


@pytest.mark.parametrize("part", PARTS)
def test_it_runs_confined_and_ends_when_asked(world, part):
    first = world.muster.first_process(part)
    processes = [first, *first.children()]
    assert len(processes) == 1 if part == "webhooks" else len(processes) > 1
    for process in processes:
        status = Path(f"/proc/{process.pid}/status").read_text()
        assert set(process.uids()) == set(process.gids()) == {65532}
        assert "CapBnd:\t0000000000000000" in status and "NoNewPrivs:\t1" in status
        assert os.statvfs(f"/proc/{process.pid}/root").f_flag & os.ST_RDONLY
    assert world.muster.stop(part) == 0
    assert "Traceback" not in world.muster.log(part).read_text()


def test_the_image_has_the_program_of_the_pre_stop_hook(world):
    hook = container_of("webhooks")["lifecycle"]["preStop"]["exec"]["command"]
    assert world.muster.run("webhooks", *hook).returncode == 0


def test_the_packages_stay_light(image):
    files = (path for path in (image.root / "opt/muster/lib").rglob("*") if path.is_file())
    assert 100 < sum(path.stat().st_size for path in files) / 2**20 < MOST_MIB


def test_the_build_fails_if_something_needed_is_dropped(scratch):
    """This library is loaded only when a device's selector is first evaluated."""
    source = shutil.copytree(
        REPOSITORY, scratch / "source", ignore=shutil.ignore_patterns(".git", ".venv", ".*_cache")
    )
    with (source / "config/image/prune.sh").open("a") as prune:
        prune.write("rm cel_expr_python/ext/ext_strings.*.so\n")
    with pytest.raises(SetupError, match="cannot import name 'ext_strings'"):
        build_image(scratch / "broken", source)
