"""`make lint` fails on a generated file that has drifted, and `make generate` mends it."""

import pytest

from e2e import generate
from e2e.cluster import chart
from e2e.cluster.steps import SetupError
from muster.api import crds


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs the command on a checkout that has only the generated manifests."""
    for folder in ("crds", "chart/files/crds"):
        (tmp_path / folder).mkdir(parents=True)
    for module in (chart, generate):
        monkeypatch.setattr(module, "REPOSITORY", tmp_path)
    monkeypatch.setattr(chart, "CHART", tmp_path / "chart")
    monkeypatch.setattr(chart, "INSTALL", tmp_path / "install.yaml")
    monkeypatch.setattr(chart, "render", str)
    monkeypatch.setattr(generate.reference, "generated", tuple)

    def run(*flags):
        monkeypatch.setattr("sys.argv", ["generate", *flags])
        generate.main()

    return run


@pytest.mark.parametrize("folder", ["crds", "chart/files/crds"])
@pytest.mark.parametrize("name", ["placements.yaml", "of-no-model.yaml"])
def test_a_file_that_has_drifted_is_found_and_mended(run, tmp_path, folder, name):
    run()
    (tmp_path / folder / name).write_text("edited")
    with pytest.raises(SetupError, match=f"^{folder}/{name} is out of date"):
        run("--check")
    run()
    run("--check")
    assert {path.name: path.read_text() for path in (tmp_path / folder).iterdir()} == crds.files()
