"""The manual's links lead somewhere, and its commands and manifests work."""

import json
import re
import shlex
from itertools import pairwise

import pytest

from e2e.cluster.site import REPOSITORY
from muster.cli.main import COMMANDS, build_parser
from tests.manual import PAGES, manifests, samples
from tests.plan.harness import muster


def anchors(page):
    titles = (text.content for start, text in pairwise(PAGES[page]) if start.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = (child for token in PAGES[page] for child in token.children or ())
    return [link for child in inline if (link := child.attrs.get("href") or child.attrs.get("src"))]


def target_of(page, link):
    name = link.partition("#")[0]
    return str(((REPOSITORY / page).parent / name).resolve().relative_to(REPOSITORY)) if name else page


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_a_file_and_a_heading(page):
    def is_broken(link):
        target, anchor = target_of(page, link), link.partition("#")[2]
        return not (REPOSITORY / target).exists() or (anchor and anchor not in anchors(target))

    assert [link for link in links(page) if "://" not in link and is_broken(link)] == []


def test_the_readme_leads_to_every_page():
    assert PAGES.keys() - {target_of("README.md", link) for link in links("README.md")} == {"README.md"}


COMMAND_LINES = [
    (page, line)
    for page, text in samples("sh", "console")
    for line in re.findall(r"(?:^|\$ |\| )(?:kubectl )?muster ([^|>#\n]+)", text, re.M)
]


@pytest.mark.parametrize("page, line", COMMAND_LINES)
def test_commands_have_the_flags_that_are_shown(page, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert build_parser(COMMANDS).parse_args(shlex.split(line)).command == line.split()[0]


def test_the_readmes_plan_is_what_the_command_prints():
    (shown,) = (text for page, text in samples("console") if page == "README.md")
    assert muster("plan", "--sample").out == shown.partition("$ muster plan --sample\n")[2]


@pytest.mark.parametrize("name", manifests())
def test_manifests_pass_strict_validation(name, tmp_path):
    (tmp_path / "sample.json").write_text(json.dumps(manifests()[name]))
    code, _, err = muster("plan", "--sample", "-f", str(tmp_path / "sample.json"))
    assert code in (0, 1), err


def test_the_json_of_a_plan_has_the_fields_that_are_shown():
    shown = next(obj for _, text in samples("json") if "solveSeconds" in (obj := json.loads(text)))
    real = json.loads(muster("plan", "--sample", "-o", "json").out)
    assert shown.keys() == real.keys()
    shown, real = shown["workloads"][0], real["workloads"][0]
    assert (shown.keys(), shown["podSets"][0].keys()) == (real.keys(), real["podSets"][0].keys())
