import itertools
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayesmill.report.graphs import BOX_HEIGHT, build_layered_layout
from support.brute_force import generate_table_network


@given(st.integers(0, 10**6))
def test_a_layered_layout_has_every_edge_pointing_down_and_no_overlapping_boxes(seed):
    network = generate_table_network(seed, size=12)
    layout = build_layered_layout(network, {})
    boxes = {box.name: box for box in layout.boxes}
    edges = {(parent, name) for name in network.names for parent in network[name].parents}
    assert {(edge.parent, edge.child) for edge in layout.edges} == edges
    assert all(boxes[parent].y < boxes[child].y for parent, child in edges)
    for first, second in itertools.combinations(layout.boxes, 2):
        assert first.y != second.y or abs(first.x - second.x) > (first.width + second.width) / 2


@given(st.integers(0, 10**6))
def test_no_edge_intersects_a_box(seed):
    layout = build_layered_layout(generate_table_network(seed, size=12), {})
    for edge in layout.edges:
        xs, ys = np.array(re.findall(r"([\d.]+),([\d.]+)", edge.svg_path), float).T
        edge_ys = np.arange(ys[0], ys[-1])
        for box in layout.boxes:
            edge_xs = np.interp(edge_ys[abs(edge_ys - box.y) < BOX_HEIGHT / 2], ys, xs)
            assert (abs(edge_xs - box.x) > box.width / 2).all()
        assert xs.min() > 0 and xs.max() < layout.width
