import datetime
import zipfile

import openpyxl
import pytest

from shards.corpora import columns, sheet, workbook
from shards.corpora.mapping import Mapping
from shards.errors import UserError

HEADER = ["audio", "patient", "label", "start", "end"]


def saved(folder, *sheets, time_format=None):
    book = openpyxl.Workbook()
    for rows in sheets:
        page = book.create_sheet()
        for row in rows:
            page.append(row)
        for cell in (cell for row in page.iter_rows() for cell in row if time_format and cell.is_date):
            cell.number_format = time_format
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


def read(path):
    return [row for _, row in sheet.read(path, [HEADER[:3]], Mapping())]


def rewritten(path, old, new):
    """With a change in the XML, for what openpyxl does not write."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert any(old in content for content in members.values())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content.replace(old, new))
    return path


@pytest.mark.parametrize(
    "second", [HEADER, ["audoi", "patint", "lable", "start", "end"], ["File", "MRN", "Label", "From", "To"]]
)
def test_a_second_sheet_of_rows_is_never_dropped(tmp_path, second):
    with pytest.raises(UserError, match="several sheets"):
        read(saved(tmp_path, [HEADER, ["a.wav", 1, "normal"]], [["March"], second, ["b.wav", 2, "wheeze"]]))


def test_a_sheet_of_something_else_is_named(tmp_path, capsys):
    others = [["patient", "age", "sex"], [1, 60, "F"]], [["audio", "patient", "device"]]
    assert len(read(saved(tmp_path, [HEADER[:3], ["a.wav", 1, "normal"]], *others))) == 1
    assert "and not: Sheet2, Sheet3" in capsys.readouterr().err


def test_a_formula_needs_its_stored_value(tmp_path):
    path = saved(tmp_path, [HEADER, ["a.wav", 1, "normal", "=1+1", "=1+1"]])
    with pytest.raises(UserError, match=r"t\.xlsx:2: the start is a formula with no stored value"):
        read(path)
    assert read(rewritten(path, b"</f><v />", b"</f><v>2</v>"))[0]["end"] == "2"
    blank = rewritten(path, b"><f>1+1</f><v>2</v>", b' t="str"><f>""</f><v></v>')
    assert columns.times(read(blank)[0]) is None


@pytest.mark.parametrize(
    ("time_format", "start", "end", "expected"),
    [
        ("h:mm", (0, 0), (1, 5), (0, 65)),  # typed as m:ss
        ("h:mm", (0, 0), (0, 1, 5), (0, 65)),
        ("h:mm", (0, 0, 2), (0, 1, 5, 500_000), (2, 65.5)),
        ("mm:ss.0", (0, 1), (0, 1, 5), (60, 65)),
    ],
)
def test_times(tmp_path, time_format, start, end, expected):
    row = ["a.wav", 1, "normal", datetime.time(*start), datetime.time(*end), datetime.time(10, 31, 7)]
    (found,) = read(saved(tmp_path, [[*HEADER, "taken"], row], time_format=time_format))
    assert columns.times(found) == expected
    assert found["taken"] == ("10:31" if time_format == "h:mm" else "10:31:07")


def test_whole_minutes_among_hidden_seconds_are_ambiguous(tmp_path):
    row = ["a.wav", 1, "normal", datetime.time(0, 1), datetime.time(0, 1, 5)]
    with pytest.raises(UserError, match="h:mm hides seconds"):
        read(saved(tmp_path, [HEADER, row], time_format="h:mm"))


def test_empty_cells_far_to_the_right_cost_nothing(tmp_path):
    path = rewritten(saved(tmp_path, [HEADER, ["a.wav", 1, "normal"]]), b"</row>", b'<c r="XFD1" s="0"/></row>')
    with workbook.sheets(path) as sheets:
        assert [len(cells) for _, cells in sheets["Sheet1"]] == [5, 3]


def test_a_huge_or_damaged_workbook_is_refused(tmp_path, monkeypatch):
    path = saved(tmp_path, [HEADER, ["a.wav", 1, "normal"]])
    with pytest.raises(UserError, match="not an Excel file that can be read"):
        read(rewritten(path, b"</sheetData>", b"<row"))
    monkeypatch.setattr(workbook, "MOST_UNPACKED_MB", 0.001)
    with pytest.raises(UserError, match=r"above the limit of 0\.001 MB"):
        read(path)
