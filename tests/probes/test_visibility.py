"""CUDA_VISIBLE_DEVICES and --gpu-select."""

import pytest
from msgspec.structs import replace

from pytest_gpuaccept.probes.visibility import Visible, visible_cards
from pytest_gpuaccept.record.card import Card
from pytest_gpuaccept.record.errors import InputError
from pytest_gpuaccept.record.reading import Absent

UUIDS = [
    f"GPU-{start}-1111-2222-3333-444444444444" for start in ("af7b61d8", "af00c2e1", "12345678")
]
CARDS = [Card(index=index, uuid=uuid, name="A card") for index, uuid in enumerate(UUIDS)]
INSTANCES = ("MIG-aaaa1111-0000", "MIG-bbbb2222-0000")
WITH_MIG = [replace(CARDS[0], mig_enabled=True, mig_uuids=INSTANCES), *CARDS[1:]]
WITH_LOST = [CARDS[0], Card(index=1, uuid=Absent("lost"), name=Absent("lost")), CARDS[2]]


def visible(variable=None, select=None, cards=CARDS, cuda_order=lambda: None, **environ):
    if variable is not None:
        environ["CUDA_VISIBLE_DEVICES"] = variable
    return visible_cards(cards, environ, select, cuda_order)


def indexes(*arguments, **options):
    return [card.index for card in visible(*arguments, **options)]


@pytest.mark.parametrize(
    ("variable", "expected"),
    [
        (None, [0, 1, 2]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("2,0", [0, 2]),
        (" 1 , 2,", [1, 2]),
        ("0,2,-1,1", [0, 2]),
        ("0,7,1", [0]),
        ("1,x,2", [1]),
        ("1gpu2", [1]),
        ("0,1,0", []),
        (UUIDS[1], [1]),
        ("GPU-af7b61d8,GPU-1234", [0, 2]),
        ("GPU-AF7B", [0]),
    ],
)
def test_the_variable_is_read_as_cuda_reads_it(variable, expected):
    assert visible(variable) == tuple(Visible(index, UUIDS[index]) for index in expected)


def test_numbers_are_cudas_ordinals_and_not_nvmls_indexes():
    assert indexes("0", cuda_order=lambda: [UUIDS[2]]) == [2]


@pytest.mark.parametrize(
    ("variable", "environ"),
    [(None, {}), ("GPU-1234", {}), ("2,1,0", {}), ("1", {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"})],
)
def test_cuda_is_not_started_where_its_order_does_not_matter(variable, environ):
    assert visible(variable, cuda_order=lambda: pytest.fail("CUDA was started"), **environ)


@pytest.mark.parametrize(
    ("select", "expected"),
    [("2", [2]), ("2, 0,2", [0, 2]), ("gpu1", [1]), ("af7b", [0]), ("12345678", [2])],
)
def test_cards_are_selected_by_index_or_prefix(select, expected):
    assert indexes(select=select) == expected


@pytest.mark.parametrize(
    ("variable", "select", "cause"),
    [
        ("GPU-af", None, "fits more than one card"),
        ("GPU-1234,GPU-dead", None, "'GPU-dead', which is no card here"),
        (None, "GPU-af", "fits more than one card"),
        (None, "3", "no card here. This machine has: 0 .GPU-af7b"),
        (None, "-1", "no card here"),
        (None, "GPU-", "no card here"),
        (None, " ,", "names no card"),
        ("GPU-1234", "0", "CUDA_VISIBLE_DEVICES='GPU-1234' does not allow"),
        ("", "0", "does not allow"),
    ],
)
def test_a_wrong_name_is_refused_with_its_cause(variable, select, cause):
    with pytest.raises(InputError, match=cause):
        visible(variable, select)


def test_a_lost_card_is_tested_however_it_was_given():
    lost = (Visible(1, None),)
    assert indexes(cards=WITH_LOST) == [0, 1, 2]
    assert visible(select="1", cards=WITH_LOST) == visible(UUIDS[1], cards=WITH_LOST) == lost
    assert indexes("0,1,2", cards=WITH_LOST, cuda_order=lambda: UUIDS[::2]) == [0, 1, 2]


def test_a_card_that_the_cgroup_withholds_is_left_out():
    cards = [Card(index=0, uuid=Absent("denied"), name=Absent("denied")), *CARDS[1:]]
    assert indexes(cards=cards) == [1, 2]
    assert indexes("0", cards=cards) == [1]


def test_a_mig_card_is_used_through_an_instance():
    old_form = f"MIG-{UUIDS[0]}/2/0"
    assert visible(cards=WITH_MIG)[0] == Visible(0, INSTANCES[0])
    assert visible("MIG-bbbb", cards=WITH_MIG) == (Visible(0, INSTANCES[1]),)
    assert visible("MIG-bbbb", "0", cards=WITH_MIG) == (Visible(0, INSTANCES[1]),)
    assert visible(old_form, cards=WITH_MIG) == (Visible(0, old_form),)
    by_ordinal = visible("0", cards=WITH_MIG, cuda_order=lambda: ["GPU-bbbb2222-0000"])
    assert by_ordinal == (Visible(0, INSTANCES[1]),)


def test_another_jobs_instance_cannot_be_selected():
    with pytest.raises(InputError, match="does not allow"):
        visible("MIG-bbbb", "MIG-aaaa", cards=WITH_MIG)


def test_a_mig_card_without_instances_cannot_be_given_to_cuda():
    assert visible(cards=[replace(CARDS[0], mig_enabled=True)]) == (Visible(0, None),)
