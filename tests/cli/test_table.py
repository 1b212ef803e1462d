from muster.cli.table import render


def test_columns_are_as_wide_as_their_widest_cell():
    table = render(["NAME", "PODS", "REASON"], [["a-long-name", 3, ""], ["b", 12, "no room"]])
    assert table.split("\n") == [
        "NAME          PODS   REASON",
        "a-long-name   3",
        "b             12     no room",
    ]


def test_no_rows_leaves_the_headers():
    assert render(["NAME", "PODS"], []) == "NAME   PODS"


def test_a_cell_stays_on_its_line():
    assert render(["REASON"], [["two\nlines"]]) == "REASON\ntwo lines"


def test_a_cell_is_never_markup_and_never_cut():
    cells = ["[bold]a[/bold] :smile: [/x] \\[", "word " * 5000 + "end", "\x1b[31m"]
    assert render(["REASON"], [[cell] for cell in cells]).split("\n") == ["REASON", *cells[:2], "\\x1b[31m"]


def test_wide_characters_keep_the_columns_aligned():
    assert render(["NAME", "PODS"], [["学習用", 3]]).split("\n") == ["NAME     PODS", "学習用   3"]
