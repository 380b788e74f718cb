"""Packing lists as suppliers send them read like a clean one, or are refused with the cause."""

import csv
import io
import zipfile

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.packing_lists import CLEAN, LAYOUTS, PLAIN, A, B, C, D

from pytest_gpuaccept.orders import read_packing_list
from pytest_gpuaccept.record.errors import InputError


@pytest.fixture
def save(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "list.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode(encoding))
        return path

    return write


def workbook(*, merged=(), hidden=(), **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue()


def pairs(path):
    return [(card.node, card.serial) for card in read_packing_list(path).cards]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_reads_like_the_clean_list(save, layout):
    path = save(LAYOUTS[layout])
    assert pairs(path) == CLEAN
    assert read_packing_list(path).blanks == ()


@pytest.mark.parametrize("layout", ["title rows", "every part listed", "several in a cell"])
def test_a_workbook_reads_like_its_csv(save, layout):
    assert pairs(save(workbook(List=csv.reader(io.StringIO(LAYOUTS[layout]))))) == CLEAN


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_other_encodings(save, encoding):
    text = PLAIN.replace("GPU serial", "N° de série").replace("\n", "\r\n")
    assert pairs(save(text, encoding)) == CLEAN


def test_merged_cells_and_serials_that_excel_made_numbers(save):
    rows = [["Node", "GPU serial"], ["node01", int(A)], [None, float(B)], ["node02", int(C)]]
    assert pairs(save(workbook(List=[*rows, [None, D]], merged=["A2:A3", "A4:A5"]))) == CLEAN


def test_several_sheets_add_up_and_a_summary_repeats_nothing(save):
    heading = ["Node", "Serial"]
    data = workbook(
        Cover=[["ACME Ltd"], ["Order", 4500012345]],
        Summary=[["Serial"], [A], [B], [C], [D]],
        First=[heading, *CLEAN[:2]],
        Second=[heading, *CLEAN[2:]],
        Old=[heading, ["node09", A]],
        hidden=["Old"],
    )
    assert pairs(save(data)) == CLEAN


def test_a_two_word_node_on_its_own_row_and_a_remark_that_is_no_heading(save):
    text = f"Node,Serial\nNode 1,\n,{A}\nspare,serial to follow\nNode 2,{B}\n"
    assert pairs(save(text)) == [("Node 1", A), ("Node 2", B)]


def test_serials_of_another_shape_and_words_that_are_none(save):
    text = "Node,Serial\nn1,ABC123456 (replacement)\nn1,ABC123457\n"
    assert pairs(save(text)) == [("n1", "ABC123456"), ("n1", "ABC123457")]


def test_one_round_serial_is_no_sign_of_rounding(save):
    assert pairs(save(PLAIN.replace(A, "1650124000000")))[0] == ("node01", "1650124000000")


def test_a_lone_sheets_name_is_no_node(save):
    assert pairs(save(workbook(GPU2025=[["S/N"], [A]]))) == [("", A)]


def test_a_sheet_for_each_node(save):
    assert pairs(save(workbook(node01=[["S/N"], [A], [B]], node02=[["S/N"], [C], [D]]))) == CLEAN


def test_sheets_that_are_not_nodes_name_none(save):
    data = workbook(Pallet1=[["S/N"], [A]], Pallet2=[["S/N"], [B]])
    assert pairs(save(data)) == [("", A), ("", B)]


@pytest.mark.parametrize("text", [f"{A}\n{B}\n", f"{A},{B}", f"Serial\n{A}\nSerial\n{B}\n"])
def test_a_bare_list_of_serials(save, text):
    assert pairs(save(text)) == [("", A), ("", B)]


def test_chassis_serials_stand_for_nodes_that_have_no_names(save):
    text = f"Chassis S/N,GPU S/N\nS100001,{A}\n,{B}\nS100002,{C}\n"
    assert pairs(save(text)) == [("S100001", A), ("S100001", B), ("S100002", C)]


def test_a_servers_row_begins_its_node_in_a_list_of_all_parts(save):
    text = f"Item,Serial\nServer,S100001\nH100,{A}\nServer,S100002\nH100 GPU,{C}\n"
    assert pairs(save(text)) == [("S100001", A), ("S100002", C)]


def test_a_mistyped_serial_stays_on_the_list(save):
    assert pairs(save(PLAIN.replace(B, "165O124031607")))[1] == ("node01", "165O124031607")


@pytest.mark.parametrize("words", ["TBD", "serial to follow", "0000000000000", "16501"])
def test_words_in_place_of_a_serial_are_kept_in_sight(save, words):
    listing = read_packing_list(save(PLAIN.replace(B, words)))
    assert [card.serial for card in listing.cards] == [A, C, D]
    assert [(x.node, x.serial, x.place) for x in listing.blanks] == [
        ("node01", repr(words), "line 3")
    ]


def test_a_card_listed_with_an_empty_serial_is_kept_in_sight(save):
    listing = read_packing_list(save(f"Node,Model,S/N\nn1,Server,\n,H100,{A}\n,H100,\n"))
    assert [(blank.node, blank.place) for blank in listing.blanks] == [("n1", "line 4")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.replace(B, "1.65012E+12"), r"line 3: the serial 1.65012E\+12 has lost digits"),
        (PLAIN.replace(B, "1.65012403160E+12"), "line 3: .* has lost digits"),
        ("Node;S/N\nn1;1,65E+12\n", "line 2: .* has lost digits"),
        ("Node,S/N\nn1,1650120000000\n", "line 2: every serial ends in zeros"),
        (PLAIN.replace(B, f"{B}-{int(B) + 6}"), "line 3: .* looks like a range"),
        (PLAIN.replace(B, f"{B} to 613"), "line 3: .* looks like a range"),
        (PLAIN.replace(D, A), f"line 5: {A} is listed for 'node02' here, and .* at line 2"),
        (PLAIN.replace(f"node01,{A}", f",{A}"), f"line 2: {A} has no node"),
        (f"Node,Old S/N,New S/N\nn1,{A},{B}\n", "line 1: the columns 'Old S/N' and 'New S/N'"),
        (f"Server,System,S/N\nn1,n2,{A}\n", "'Server' and 'System' could each name the node"),
        (f"n1,{A}\nn1,{B}\n", "the columns have no headings"),
        (f"Node,Chassis serial\nn1,{A}\n", "no GPU serial numbers were found"),
        ("Node,GPU serial\n", "no GPU serial numbers were found"),
        ("", "no GPU serial numbers were found"),
        (PLAIN.replace(B, '"' + B), "the quote that opens on line 3 is never closed"),
        (f"{PLAIN}{A}\n", "line 6: a serial stands in the column of nodes"),
        (f"Item,S/N 1,S/N 2\nH100,{A},\nH100 and riser,,{B}\n", "line 3: .* a card or another"),
        ("," * 1_000_001, "at most 1,000,000 cells"),
        ("<html><table>", "web page"),
        (b"\xd0\xcf\x11\xe0" + bytes(600), r"old .xls workbook.*Save it .* as .xlsx or CSV"),
        (b"PK\x03\x04 cut off", "not a whole .xlsx workbook"),
        (b"1" * (4 * 2**20 + 1), "over the limit of 4 MiB"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_what_is_ambiguous_or_unreadable_is_refused_by_name(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_packing_list(save(text))


def test_a_number_longer_than_excel_keeps_is_refused(save):
    with pytest.raises(InputError, match=r"sheet 'List', row 2: .* has lost digits"):
        read_packing_list(save(workbook(List=[["Serial"], [1650124031592123000]])))


def test_a_zip_bomb_is_refused_unopened(save):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as bomb:
        bomb.writestr("xl/sharedStrings.xml", bytes(33 * 2**20))
    with pytest.raises(InputError, match="unpacks to over 32 MiB"):
        read_packing_list(save(file.getvalue()))


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot read the packing list .*none\.csv"):
        read_packing_list(tmp_path / "none.csv")


CELLS = st.sampled_from([A, B, "Node", "Serial", "GPU", "n1", "", "Total", "1E+12", '"', "Host:"])


@given(rows=st.lists(st.lists(CELLS | st.text(max_size=5), max_size=4), max_size=6))
def test_any_table_is_read_or_refused(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text("\n".join(map(",".join, rows)), encoding="utf-8")
    try:
        listing = read_packing_list(path)
    except InputError as error:
        refusal = str(error)
    else:
        refusal = "any.csv" if listing.cards else ""
    assert "any.csv" in refusal


def test_pages_of_one_column_are_all_read(save):
    path = save(f"GPU serial,\n{A},\n{B},\nS/N,\n{C},\n{D},\n")
    assert [serial for _, serial in pairs(path)] == [A, B, C, D]


def test_a_service_tag_is_the_nodes_serial(save):
    [card] = read_packing_list(save(f"Node,Service tag,S/N\nnode01,7XK2M93,{A}\n")).cards
    assert card.node_serial == "7XK2M93"


def test_the_shortest_serials_are_kept_and_words_beside_them_are_not(save):
    assert pairs(save("Node,GPU serial\nn1,AB1234 passed 2025\n")) == [("n1", "AB1234")]
    assert pairs(save(f"Node,GPU serial\nn1,{A} {B[:10]}\n")) == [("n1", A), ("n1", B[:10])]


@pytest.mark.parametrize(
    "words", ["NVIDIA H100 graphics adapter", "NVIDIA L40S 48GB RAM", "A100 with NVLink bridge"]
)
def test_a_card_described_with_another_parts_word_is_a_card(save, words):
    listing = read_packing_list(save(f"Item,Serial\nH100,{A}\n{words},{B}\nH100 baseboard,{D}\n"))
    assert [card.serial for card in listing.cards] == [A, B]
    assert listing.remarks == ("rows skipped as other parts: 1",)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"Item,Serial\nH100,{A}\nH100 and riser,{B}\n", "line 3: .* a card or another part"),
        (f"Slot,vm,node02\nGPU0,{A},{C}\nGPU1,{B},{D}\n", "A column for each node"),
    ],
)
def test_a_row_that_can_be_read_two_ways_is_refused(save, text, cause):
    with pytest.raises(InputError, match=cause):
        read_packing_list(save(text))


@pytest.mark.parametrize(
    ("rows", "blanks"),
    [
        (f"4,{A} {B}", ["'quantity 4, 2 listed'"]),
        (f"3,{A}\n,{B}", ["'quantity 3, 2 listed'"]),
        (f"2,{A}\n,{B}", []),
        (f"2,{A}\n2,{B}", []),
        (f"1,{A}\n1,{B}", []),
    ],
)
def test_a_quantity_above_its_serials_is_kept_in_sight(save, rows, blanks):
    assert [x.serial for x in read_packing_list(save(f"Qty,Serial\n{rows}\n")).blanks] == blanks


def test_a_formula_with_no_value_is_refused_only_where_it_matters(tmp_path):
    book = openpyxl.Workbook()
    for row in (("Node", "Serial", "Price"), ("node01", A, "=1+1")):
        book.active.append(row)
    book.save(tmp_path / "list.xlsx")
    assert pairs(tmp_path / "list.xlsx") == [("node01", A)]
    book.active.append(("node01", "=B2+1"))
    book.save(tmp_path / "list.xlsx")
    with pytest.raises(InputError, match="row 3: a formula has no saved value"):
        read_packing_list(tmp_path / "list.xlsx")


@pytest.mark.parametrize(
    "text",
    [
        PLAIN.replace("node01", "rack 1 left"),  # many words, but beside a serial
        PLAIN.replace(B, f"{B} 2025-01-31") + "Page 1 of 1,\n",
    ],
)
def test_asides_are_told_from_cards(save, text):
    assert [serial for _, serial in pairs(save(text))] == [A, B, C, D]


def test_a_service_tag_is_the_chassis_serial(save):
    assert pairs(save(f"Service Tag,Serial\n7XK2M93,{A}\n")) == [("7XK2M93", A)]


def test_a_card_column_outweighs_the_servers_serial_column(save):
    assert pairs(save(f"Node,S/N,GPU\nnode01,9990000000011,{A}\n")) == [("node01", A)]


@pytest.mark.parametrize(
    ("text", "blanks"),
    [
        (f"Node,S/N\nn1,TBD\nn1,{A}\n", [("n1", "'TBD'")]),
        (f"Node,S/N\nn1,{A}\nn1,TBD\nn2,TBD\n", [("n1", "'TBD'"), ("n2", "'TBD'")]),
        (f"Node,S/N\nn1,{A}\nn1,1650124O3I\n", [("n1", "'1650124O3I'")]),
        (f"Node,S/N\nn1,{A}\nn1,165O124OIL592\n", [("n1", "'165O124OIL592'")]),
        (f"Node,Item,S/N\nn1,H100,{A}\n,NVIDIA card,\n", [("n1", "''")]),
        (f"Item,Node,S/N\nH100,,TBD\nH100,n1,{A}\n", []),
    ],
)
def test_each_gap_is_kept_once_with_its_node(save, text, blanks):
    assert [(x.node, x.serial) for x in read_packing_list(save(text)).blanks] == blanks


def test_a_summary_may_leave_out_the_nodes_and_stand_last(save):
    data = workbook(List=[["Node", "Serial"], *CLEAN], Summary=[["Serial"], [A], [C]])
    assert pairs(save(data)) == CLEAN


def test_a_formula_on_a_later_sheet_is_seen(save):
    data = workbook(Cover=[["ACME Ltd"]], List=[["Node", "Serial"], ["n1", A], ["n1", "=B2+1"]])
    with pytest.raises(InputError, match="a formula has no saved value"):
        read_packing_list(save(data))


def test_excel_keeps_fifteen_digits_and_no_more(save):
    assert pairs(save(workbook(List=[["Serial"], [10**15 - 1]]))) == [("", "9" * 15)]
    with pytest.raises(InputError, match="has lost digits"):
        read_packing_list(save(workbook(List=[["Serial"], [10**15]])))


def test_a_servers_row_gives_its_node_a_serial(save):
    text = f"Node,Item,Chassis S/N,S/N\nn1,Server,S100001,P200002\n,H100,,{A}\n"
    listing = read_packing_list(save(text))
    assert (listing.cards[0].node_serial, listing.remarks) == ("S100001", ())


def test_a_word_with_few_digits_is_no_serial(save):
    assert pairs(save("Node,GPU serial\nn1,AB1234 H100-PCIE\n")) == [("n1", "AB1234")]


def test_nodes_that_excel_made_numbers_keep_their_names(save):
    data = workbook(List=[["Node", "Serial"], [1, A], [1.5, B]])
    assert pairs(save(data)) == [("1", A), ("1.5", B)]


def test_a_gap_without_a_node_does_not_refuse_the_list(save):
    text = f"Node,S/N,Qty\nn1,{A},1\n"
    data = workbook(Summary=[["Serial", "Qty"], [A, 2]], List=csv.reader(io.StringIO(text)))
    listing = read_packing_list(save(data))
    assert (len(listing.cards), len(listing.blanks)) == (1, 1)
