"""CSV files as spreadsheets save them."""

import pytest

from muster.model.errors import InputError
from muster.sim.inputs import read_nodes, read_trace
from tests.plan.harness import cases

HEADER = "name,submission_time,duration,num_gpu"
PLAIN = f"{HEADER},cpu_milli\né,0,1200.5,0.5,12000\nb,90,60,16,500\n"
SEMICOLONS = PLAIN.replace(",", ";")

FORMS = {
    "plain": PLAIN,
    "byte order mark and CRLF": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "CR alone": PLAIN.replace("\n", "\r"),
    "Windows-1252": PLAIN.encode("cp1252"),
    "UTF-16 with tabs": PLAIN.replace(",", "\t").encode("utf-16"),
    "UTF-16 without its mark": PLAIN.encode("utf-16-le"),
    "semicolons": SEMICOLONS,
    "a hint at the separator": "sep=;\n" + SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "and points for thousands": SEMICOLONS.replace(".", ",")
    .replace("1200,", "1.200,")
    .replace("2000", "2.000"),
    "decimal commas in quotes": PLAIN.replace("1200.5,0.5", '"1200,5","0,5"'),
    "thousands": PLAIN.replace("1200.5", '"1,200.5"').replace("12000", '"12,000"'),
    "thousands with spaces": PLAIN.replace("12000", "12\u202f000"),
    "quoted and padded": "\n".join(",".join(f' "{c}" ' for c in row.split(",")) for row in PLAIN.split()),
    "blank rows": PLAIN.replace("\n", "\n\n,,,,\n"),
    "header case": PLAIN.replace(HEADER, "Job ID,Submission Time,DURATION,Num-GPU"),
    "a title and a total": f"GPU jobs, March\n\n{PLAIN}Total,,1260.5,16.5,12500",
    "subtotals": "{}\n{}\né Total,,1200.5,0.5,12000\n{}\nSubtotal,90,60,16,500\n".format(*PLAIN.split()),
    "clock times": PLAIN.replace(",60,", ",0:01:00,"),
    "dates": PLAIN.replace(",0,", ",2025-01-31T23:59:00Z,").replace(",90,", ",2025-02-01 01:00:30+01:00,"),
    "day first": PLAIN.replace(",0,", ",31/01/2025 23:59,").replace(",90,", ",01/02/2025 00:00:30,"),
    "month first": PLAIN.replace(",0,", ",1/31/25 11:59 PM,").replace(",90,", ",2/1/25 12:00:30 AM,"),
    "out of order": "\n".join(PLAIN.split()[i] for i in (0, 2, 1)),
}


def trace(content):
    return read_trace("t.csv", content.encode() if isinstance(content, str) else content, node_gpus=8)


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_every_form_gives_the_same_jobs(content):
    jobs = [(j.name, j.submitted, j.duration, j.ask.pods, j.ask.gpus, j.ask.cpu) for j in trace(content)]
    assert jobs == [("é", 0, 1200.5, 1, 1, 12000), ("b", 90, 60, 2, 8, 500)]


def test_jobs_that_are_only_named_like_totals_stay():
    names = ["total", "Revenue Total", "subtotals", "last"]
    rows = "".join(f"{name},0,1,1,\n" for name in names)
    assert [job.name for job in trace(f"{HEADER},gpu_spec\n{rows}")] == names


FAULTS = {
    "empty": ("", "is empty"),
    "no rows": (HEADER, "has no rows below its header"),
    "no header": ("a,0,1,1", "has no header row"),
    "a workbook": (b"PK\x03\x04", "save it as CSV"),
    "a missing column": ("name,duration,num_gpu\na,1,1", "has no column submission_time"),
    "a column twice": (f"{HEADER},GPUs\na,0,1,1,2", "row 1: columns num_gpu and GPUs mean the same"),
    "no unit": (f"{HEADER},memory\na,0,1,1,2", "column memory: its unit is not known"),
    "a word": (f"{HEADER}\n\na,0,1,many", "row 3, column num_gpu: 'many' is not a number"),
    "negative": (f"{HEADER}\na,0,-1,1", "row 2, column duration: '-1' is negative"),
    "huge": (f"{HEADER}\na,0,1e999,1", "row 2, column duration: '1e999' is too large"),
    "too many pods": (f"{HEADER}\na,0,1,1e9", "row 2, column num_gpu: makes more than"),
    "an empty cell": (f"{HEADER}\na,0,NaN,1", "row 2, column duration: has no value"),
    "a cell too many": (f"{HEADER}\na,0,1,5,1", "row 2, column 5: the header has only 4 columns"),
    "an open quote": (f'{HEADER}\n"a,0,1,1\nb,0,1,1', "row 2: a quote is out of place"),
    "decimals or thousands": (f'{HEADER}\na,0,"1,234",1', "row 2, column duration: '1,234' could have"),
    "day or month": (f"{HEADER}\na,01/02/2025,1,1", "could have the day or the month first"),
    "no such day": (f"{HEADER}\na,2025-02-30,1,1", "column submission_time: '2025-02-30' is not a date"),
    "day numbers": (f"{HEADER}\na,45670.38194,1,1", "looks like a spreadsheet's day number"),
    "an uneven split": (f"{HEADER},pods\na,0,1,8,3", "8 cannot be split evenly over 3 pods"),
}


@cases("content, message", FAULTS)
def test_a_fault_is_named(content, message):
    with pytest.raises(InputError, match=r"^t\.csv: ") as caught:
        trace(content)
    assert message in str(caught.value)


def test_a_network_alone_gives_nodes_of_eight_gpus_and_its_levels_widest_first():
    (node,), levels = read_nodes("n.csv", b"ASW,ip,PSW,DSW\nS1,host,P1,G1")
    assert [node.labels[level] for level in levels] == ["G1", "P1", "S1"]
    assert (node.name, node.allocatable["nvidia.com/gpu"]) == ("host", 8)


def test_a_node_that_is_listed_twice_is_refused():
    with pytest.raises(InputError, match="row 3, column sn: 'a' is listed twice"):
        read_nodes("n.csv", b"sn,gpu\na,1\na,2")


@pytest.mark.parametrize(
    ("title", "meant"),
    [("priorty", "priority"), ("required_topolgy", "required_topology"), ("worker", "pods")],
)
def test_a_misspelt_title_is_not_ignored(title, meant):
    with pytest.raises(InputError, match=f"column {title}: is not known; call it {meant},"):
        read_trace(
            "t", f"submission_time,duration,num_gpu,gpu_milli,qos,mode,{title}\n0,1,1,1,a,b,1".encode(), 8
        )
