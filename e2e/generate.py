"""Write crds/, the chart's copy of it, config/install.yaml and the manual's reference pages."""

import argparse
from itertools import chain

from e2e import reference
from e2e.cluster import chart
from e2e.cluster.site import REPOSITORY
from e2e.cluster.steps import SetupError, run_command


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m e2e.generate", description=__doc__)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if a file is out of date")
    check = parser.parse_args().check
    for path, text in chain(chart.generated(), reference.generated()):
        if text == (path.read_text() if path.exists() else None):
            continue
        if check:
            raise SetupError(f"{path.relative_to(REPOSITORY)} is out of date; run make generate")
        if text is None:
            path.unlink()
        else:
            path.write_text(text)


if __name__ == "__main__":
    run_command(main)
