import numpy as np

from edge_agent.flows.record import joined
from edge_agent.pieces import FLOWS_AT_ONCE, pieces_of
from edge_agent.protocols.record import OPERATION
from tests.traffic import T0, flows


def test_only_a_second_that_fills_a_piece_is_split_and_operations_keep_their_place():
    traffic = flows(np.repeat([0, 1, 2, 3], [5000, 5000, FLOWS_AT_ONCE + 7, 1]), "10.0.0.1", "10.0.0.2")
    operations = np.zeros(5, OPERATION)
    operations["time"] = T0 + np.array([0.5, 1.5, 2.5, 3.5, 8.0])
    pieces = [*pieces_of(traffic, T0 + 9, operations)]
    assert [(len(each.flows), each.now - T0, len(each.operations)) for each in pieces] == [
        (5000, 1, 1),
        (5000, 2, 1),
        (FLOWS_AT_ONCE, 3, 1),
        (8, 9, 2),
    ]
    assert (joined([each.flows for each in pieces]) == traffic).all()
