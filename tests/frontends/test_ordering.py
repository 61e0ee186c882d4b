"""Nodes are written as "result uses uses ..."."""

import pytest

from irbridge.errors import InvalidModelError
from irbridge.frontends.ordering import in_dependency_order


def ordered(*nodes):
    makers = {node[0]: index for index, node in enumerate(nodes)}
    return "".join(node[0] for node in in_dependency_order(nodes, makers, lambda node: node.split()[1:], repr))


def test_a_sound_order_is_kept():
    assert ordered("b x", "a x", "c a b") == "bac"


def test_a_late_node_moves_up_and_its_user_is_not_overtaken():
    assert ordered("w a", "r", "a x") == "awr"


def test_a_cycle_names_one_of_its_own_nodes():
    with pytest.raises(InvalidModelError, match="'t u' is part of a cycle"):
        ordered("y t", "t u", "u t")
