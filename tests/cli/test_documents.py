"""Files as kubectl prints them and as people save them."""

import argparse
import copy
import io
import json
import sys

import pytest
import yaml

from muster.cli.documents import add_file_arguments, read_documents
from muster.model.fields import Fields
from tests.builders import job, node, template

A, B = node("a", labels={"note": "größe"}), job("b", template(gpus=1), 2, namespace="ml")
YAML = yaml.safe_dump_all([A, B], allow_unicode=True)
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}

SPELLINGS = {
    "several documents": YAML,
    "empty documents and comments": f"---\n# nothing\n---\n\n---\n{YAML}...\n---\n{{}}\n---\nnull\n",
    "CRLF": YAML.replace("\n", "\r\n"),
    "BOM": "\ufeff" + YAML,
    "joined files with a BOM each": f"\ufeff{yaml.safe_dump(A)}\ufeff---\n{yaml.safe_dump(B)}",
    "UTF-16 from PowerShell": ("\ufeff" + YAML.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 big-endian JSON": ("\ufeff" + json.dumps(LIST)).encode("utf-16-be"),
    "UTF-32": YAML.encode("utf-32"),
    "YAML List": yaml.safe_dump(LIST),
    "List in a List": yaml.safe_dump(LIST | {"items": [A, None, LIST | {"items": [B]}]}),
    "empty Lists": f"kind: List\n---\nkind: PodList\nitems:\n---\nkind: List\nitems: []\n---\n{YAML}",
    "flow style": yaml.safe_dump_all([A, B], default_flow_style=True),
    "YAML sequence": yaml.safe_dump([A, B]),
    "JSON List": json.dumps(LIST),
    "JSON with tabs and a BOM": "\ufeff\t" + json.dumps(LIST, indent="\t"),
    "JSON array": json.dumps([A, B]),
    "JSON lines": f"{json.dumps(A)}\r\n{json.dumps(B)}\r\n",
    "JSON end to end": json.dumps(A) + json.dumps(B),
    "JSON between dashes": json.dumps(A, indent="\t") + "\n---\n" + json.dumps(B),
    "JSON and then YAML": f"{json.dumps(A)}\n---\n{yaml.safe_dump(B)}",
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content):
        (tmp_path / "in.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_documents(["in.yaml"])

    return read


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_objects(read, name):
    assert [(d.body, d.kind, d.place) for d in read(SPELLINGS[name])] == [
        (A, "Node", "in.yaml: Node a"),
        (B, "Job", "in.yaml: Job ml/b"),
    ]


@pytest.mark.parametrize("content", ["", "\n", "# a comment", "---", "[]", "\ufeff"])
def test_a_file_may_hold_nothing(read, content):
    assert read(content) == []


def test_items_of_a_typed_list_take_its_kind_and_version(read):
    bare = {key: value for key, value in A.items() if key not in ("kind", "apiVersion")}
    documents = read(json.dumps({"apiVersion": "v1", "kind": "NodeList", "items": [bare, B]}))
    assert [d.body for d in documents] == [A, B]


def test_a_kind_that_only_sounds_like_a_list_is_an_object(read):
    assert [d.place for d in read("kind: AllowList\nmetadata: {name: x}")] == ["in.yaml: AllowList x"]


def test_an_object_without_a_name_is_known_by_its_line(read):
    text = "kind: Job\nmetadata: {generateName: x-}\n---\n# note\nkind: Job\n---\n"
    assert [d.place for d in read(text + "kind: PodList\nitems: [spec: 1]")] == [
        "in.yaml: Job x-",
        "in.yaml: line 5: Job",
        "in.yaml: line 7: items[0]: Pod",
    ]


def test_stdin_directories_and_files_are_read_in_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dir/inner.yaml").mkdir(parents=True)
    for name in ("dir/b.json", "dir/a.yaml", "dir/c.YML", "dir/README.md", "dir/.a.yaml", "last.txt"):
        (tmp_path / name).write_text(json.dumps(A))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(A).encode("utf-16"))))
    files = [d.place.split(":")[0] for d in read_documents(["-", "dir", "last.txt"])]
    assert files == ["stdin", "dir/a.yaml", "dir/b.json", "dir/c.YML", "last.txt"]


@pytest.mark.parametrize(
    ("written", "meaning"),
    [
        *[(text, text) for text in ("2026-01-31T12:00:00Z", "2026-01-31", "1:30", "190:20:30.15", "=", "<<")],
        *[(text, text) for text in ("500m", "1.2.3", "1e999", ".inf", ".nan", "y", "n", "tRUE", "+", "_1")],
        *[("12", 12), ("-3", -3), ("+3", 3), ("1_000", 1000), ("0644", 420), ("0o17", 15), ("0x1F", 31)],
        *[("true", True), ("yes", True), ("Off", False), ("NO", False), ("~", None), ("", None)],
        *[('"12"', "12"), ("'true'", "true"), ("!!str 12", "12"), ('!!int "12"', 12), ("|-\n  12", "12")],
        ("!!python/name:os.getcwd x", "x"),
        ("9" * 5000, "9" * 5000),
    ],
    ids=lambda value: str(value)[:24],
)
def test_scalars_mean_what_they_mean_to_kubernetes(read, written, meaning):
    value = read(f"kind: X\nvalue: {written}")[0].body["value"]
    assert (value, type(value)) == (meaning, type(meaning))


@pytest.mark.parametrize("form", ["kind: X\na: %s\nb: %s\nc: %s", '{"kind": "X", "a": %s, "b": %s, "c": %s}'])
def test_a_number_keeps_both_its_value_and_its_spelling(read, form):
    fields = Fields(copy.deepcopy(read(form % ("1e3", "1.10", "9007199254740993.0"))[0].body))
    assert (fields.integer("a"), fields.amount("a", "memory"), fields.text("a")) == (1000, 1000, "1e3")
    assert (fields.raw["b"], fields.amount("b", "cpu"), fields.text("b")) == (1.1, 1100, "1.10")
    assert fields.amount("c", "memory") == 9007199254740993


@pytest.mark.parametrize(
    ("written", "meaning"),
    [
        ("*one", {"a": 1, "b": 1}),
        ("{<<: *one, b: 3}", {"a": 1, "b": 3}),
        ("{b: 3, <<: *one}", {"a": 1, "b": 1}),
        ("{<<: [*two, *one]}", {"a": 1, "b": 2}),
        ("{<<: {c: 4}}", {"c": 4}),
        ("{'<<': 5}", {"<<": 5}),
        ("[&word x, *word, {*word : 1}]", ["x", "x", {"x": 1}]),
        ("{80: a, 1.10: b, on: c, null: d}", {"80": "a", "1.10": "b", "on": "c", "null": "d"}),
        ("{kind: a, kind: b}", {"kind": "b"}),
    ],
)
def test_aliases_merges_and_keys(read, written, meaning):
    body = read(f"kind: X\none: &one {{a: 1, b: 1}}\ntwo: &two {{b: 2}}\nvalue: {written}")[0].body
    assert body == {"kind": "X", "one": {"a": 1, "b": 1}, "two": {"b": 2}, "value": meaning}


def test_file_arguments():
    parser = argparse.ArgumentParser()
    add_file_arguments(parser)
    assert vars(parser.parse_args(["-f", "a", "--filename", "-"])) == {
        "files": ["a", "-"],
        "output": "table",
        "validate": "strict",
    }
    assert parser.parse_args(["-f", "a", "-o", "json"]).output == "json"
