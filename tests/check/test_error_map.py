"""The map of where a tensor's wrong elements lie."""

import msgspec
import numpy as np
import pytest

from opvet.checking.compare.error_map import WrongElements
from opvet.checking.compare.findings import Finding, Kind


def marked(shape, *index):
    mask = np.zeros(shape, bool)
    mask[index] = True
    return WrongElements(mask, "the result")


@pytest.mark.parametrize(
    ("index", "where"),
    [
        (np.s_[:], "all"),
        (99, "99"),
        (np.s_[32:48], "32:48"),
        (np.s_[7::8], "7:96:8"),
        ([0, 1, 99], "0:2, 99"),
        ([1, 5, 20, 70], "4 within 1:71"),
    ],
)
def test_positions_are_told_as_slices(index, where):
    assert marked(100, index).drawn().axes[0].where == where


def test_a_tile_of_one_head_keeps_its_place():
    drawn = marked((2, 64, 1, 256), 1, np.s_[16:32], 0, np.s_[128:192]).drawn()
    assert (drawn.wrong, drawn.plane) == (16 * 64, [1, 3])
    assert [axis.where for axis in drawn.axes] == ["1", "16:32", "all", "128:192"]
    tile = "0" * 32 + "5" * 16 + "0" * 16
    assert drawn.rows == ["0" * 64] * 8 + [tile] * 8 + ["0" * 64] * 16


def test_one_element_of_a_large_tensor_shows_and_the_map_stays_small():
    drawn = marked((1025, 2047), -1, -1).drawn()
    assert drawn.rows[-1][-1] == "1"
    assert "".join(drawn.rows).count("0") == len(drawn.rows) * 64 - 1
    assert len(msgspec.json.encode(drawn)) < 3000


def test_a_piece_is_mapped_at_its_place_in_the_whole():
    finding = Finding(Kind.VALUE, False, "", "", elements=marked((4, 8), 1, np.s_[2:4]))
    assert [a.where for a in finding.moved([100, 0]).elements.drawn().axes] == ["101", "2:4"]


def test_a_scalar_has_no_picture():
    assert marked(()).drawn().rows == []
