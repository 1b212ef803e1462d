"""The pages of --html, in a real browser. They need no cluster."""

import json
import time

import pytest

from e2e.browser import firefox
from muster.view import bar_chart, line_chart, page
from tests.builders import Role, job, node, placement_policy, template, workload
from tests.plan.harness import muster
from tests.view.scenery import backlog, busy_cluster, queued, running

MARKUP = """"'><img src=x onerror="document.title='ran'"></script><script>document.title='ran'</script>&lt;"""
OVERFLOWS = "return document.documentElement.scrollWidth > document.documentElement.clientWidth"
# Every node's cell is visible, and none lies on another.
LAID_OUT = """
const boxes = [...document.querySelectorAll(".node")].map(each => each.getBoundingClientRect());
return new Set(boxes.filter(b => b.width >= 8 && b.height >= 8).map(b => [b.x >> 3, b.y >> 3].join())).size
"""


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with firefox(tmp_path_factory.mktemp("firefox")) as started:
        yield started


def written(tmp_path, command, objects):
    (tmp_path / "input.json").write_text(json.dumps(objects))
    files = "-f", str(tmp_path / "input.json"), "--html", str(tmp_path / "page.html")
    code, _, err = muster(command, "--validate=warn", *files)  # some names are markup
    assert code in (0, 1), err
    return tmp_path / "page.html"


def lit(browser):
    return browser.texts(".node.lit")


def test_a_plan_is_drawn_and_its_gangs_light_up(browser, tmp_path):
    assert muster("plan", "--sample", "--html", str(tmp_path / "plan.html")).code == 0
    browser.open(tmp_path / "plan.html")

    assert browser.texts(".figures dd")[:2] == ["3 of 3", "9"]
    fill = "return getComputedStyle(document.querySelector(arguments[0])).backgroundImage"
    planned = browser.run(
        "return getComputedStyle(document.querySelector('[style$=\"planned)\"]')).backgroundColor"
    )
    assert planned in browser.run(fill, '.node[aria-label^="gpu-b2"] i')
    assert planned not in browser.run(fill, '.node[aria-label^="gpu-a2"] i')
    browser.click("button")
    assert (browser.texts("[aria-pressed=true]"), lit(browser)) == (
        ["ml/train"],
        ["gpu-b2", "gpu-b3", "gpu-b4"],
    )
    browser.type("input", "WEB/api")
    assert (lit(browser), browser.texts("output")) == (["cpu-a", "cpu-b"], ["2 of 9 nodes"])
    browser.click('.node[aria-label^="gpu-b1"]')
    assert "8 GPUs: 2 batch, 6 planned" in browser.texts("#tip:not([hidden])")[0]
    assert browser.run("return performance.getEntriesByType('resource').length") == 0


@pytest.mark.parametrize("command", ["plan", "map"])
def test_users_text_stays_text(browser, tmp_path, command):
    objects = [
        placement_policy(levels=[f"example.com/{MARKUP.replace('/', '')}", "example.com/rack"]),
        node(MARKUP, gpus=8, rack=MARKUP, labels={f"example.com/{MARKUP.replace('/', '')}": MARKUP}),
        *running(MARKUP, MARKUP, [MARKUP], cpu=16, gpus=1),
        job(MARKUP, template(nodeSelector={MARKUP: MARKUP})),
        workload("\x1b[2J\u202e\ud800", Role("main", template(cpu=0))),
    ]
    browser.open(written(tmp_path, command, objects), width=500)

    browser.click(".node")
    assert browser.texts("#tip")[0].startswith(f"{MARKUP}\n{MARKUP}/{MARKUP}\n")
    assert browser.texts("h3 b") == [MARKUP, MARKUP] and f"{MARKUP}/{MARKUP}" in browser.texts("button")
    assert (len(browser.texts("script")), browser.texts("img")) == (1, [])
    assert browser.run("return document.title") == f"Muster {command}"
    assert ("default/\\x1b[2J\\u202e\\ud800" in browser.texts("td")) == (command == "plan")
    assert not browser.run(OVERFLOWS)


def test_a_replay_has_its_charts_and_its_map(browser, tmp_path):
    cluster, trace, file = (tmp_path / name for name in ("cluster.json", "trace.csv", "replay.html"))
    cluster.write_text(json.dumps([node(MARKUP, gpus=8), node("n2", gpus=8)]))
    trace.write_text("name,gpus,submit_time,duration\nfirst,16,0,600\nsecond,4,60,600\n")
    code, _, err = muster(
        "simulate", "replay", "--validate=warn", f"-f{cluster}", f"--trace={trace}", f"--html={file}"
    )
    assert code == 0, err
    browser.open(file)

    assert browser.run("return document.querySelector('polyline').getBBox().height") > 100
    assert browser.run(LAID_OUT) == 2 and not browser.texts("img")


def test_five_thousand_nodes_fit_a_wide_and_a_narrow_window(browser, tmp_path):
    browser.open(written(tmp_path, "map", busy_cluster(5000)))

    for width in (1280, 500):
        browser.resize(width, 900)
        assert browser.run(LAID_OUT) == 5000 and not browser.run(OVERFLOWS)
    browser.click("button")
    assert browser.texts("[aria-pressed=true]") == ["language/pretrain-large"]
    assert len(browser.texts(".node.lit.held")) == len(browser.texts(".node.held")) == 16


def test_charts_are_drawn_to_scale(browser, tmp_path):
    spike = [(x, 100 if x == 4321 else 25) for x in range(10_000)]
    lines = line_chart(MARKUP, {MARKUP: spike, "rising": [(0, 0), (10_000, 50)]}, MARKUP, MARKUP)
    bars = bar_chart("Waits", ["small", MARKUP], {"one": [10, 40], "other": [20, float("nan")]}, "s")
    (tmp_path / "charts.html").write_text(page("Charts", lines, bars))
    browser.open(tmp_path / "charts.html")

    heights = browser.run(
        "return [...document.querySelectorAll('polyline')].map(each => each.getBBox().height)"
    )
    assert heights[0] / heights[1] == pytest.approx(75 / 50, abs=0.01)
    widths = browser.run("return [...document.querySelectorAll('.bars i')].map(each => each.offsetWidth - 1)")
    assert [each / widths[2] for each in widths] == pytest.approx([0.25, 0.5, 1, 0], abs=0.01)
    assert browser.texts("svg text").count(MARKUP) == 2 and not browser.texts("img")


def box(browser, selector):
    return browser.run(
        "return document.querySelector(arguments[0]).getBoundingClientRect().toJSON()", selector
    )


def test_a_timetable_is_drawn_to_scale_and_users_text_stays_text(browser, tmp_path):
    now = time.time()
    objects = [
        *running(MARKUP, "ml", ["n1"]),
        *queued("gang", "ml", "Held", f"No room: {MARKUP}", held=[MARKUP], times=(1800, 2700, 3240), now=now),
        *queued(MARKUP, MARKUP, "NoRoom", f"No room: {MARKUP}", now=now),
    ]
    browser.open(written(tmp_path, "queue", objects))

    def shares(selector):
        """Of the chosen span, which has all of the track but its first tenth."""
        track, bar = box(browser, ".job .track"), box(browser, f".job {selector}")
        return [((bar[side] - track["left"]) / track["width"] - 0.1) / 0.9 for side in ("left", "right")]

    assert browser.texts("[aria-pressed=true]") == ["1h"]
    assert shares(".holding") + shares(".expected") == pytest.approx([0, 0.5, 0.5, 0.75], abs=0.02)
    assert shares(".latest")[0] == pytest.approx(0.9, abs=0.02)
    assert browser.texts(".job b") == [f"ml/{MARKUP}", "ml/gang", f"{MARKUP}/{MARKUP}"]
    assert browser.texts(".job > small") == [f"1 node: {MARKUP}"]
    browser.click(".job .expected")
    assert f"No room: {MARKUP}\nHeld: 1 node" in browser.texts("#tip:not([hidden])")[0]
    assert (len(browser.texts("script")), browser.texts("img")) == (1, [])
    assert browser.run("return document.title") == "Muster queue"
    assert browser.run("return performance.getEntriesByType('resource').length") == 0


def test_a_timetable_of_two_thousand_jobs_can_be_searched_and_scaled(browser, tmp_path):
    browser.open(written(tmp_path, "queue", backlog(2000, time.time())))

    assert browser.texts(".figures dd")[:3] == ["400", "2,000", "3"]
    for width in (500, 1280):
        browser.resize(width, 900)
        assert not browser.run(OVERFLOWS) and box(browser, "body")["height"] < 2 * 900
        assert box(browser, ".job .track")["width"] > width * 0.35 and box(browser, ".job")["height"] >= 20
    before = box(browser, ".job .expected")["width"], browser.texts("[aria-pressed=true]")
    browser.click("button[data-span='86400']")
    assert before[1] == ["6h"] and before[0] / box(browser, ".job .expected")["width"] == pytest.approx(
        4, 0.05
    )
    assert len(browser.texts(".axis .track:not([hidden])")) == 3
    browser.type("input", "-1999")
    assert browser.texts("output") == ["1 of 2400 jobs"] and len(browser.texts(".job:not([hidden])")) == 1
