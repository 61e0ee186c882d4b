"""The table of rare families says which module holds the rules of each operator."""

import pkgutil
import subprocess
import sys
from collections import defaultdict
from importlib import import_module

from irbridge.frontends.onnx import operators
from irbridge.frontends.onnx.registry import RULES

FIRST_USE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from irbridge.frontends.onnx import operators

def loaded():
    return [family for family in operators.RARE_FAMILIES if f"{operators.__name__}.{family}" in sys.modules]

assert operators.find_rule("", "Conv", 20) and not loaded()
sys.setswitchinterval(1e-6)
with ThreadPoolExecutor(8) as pool:
    assert {rule.since for rule in pool.map(lambda _: operators.find_rule("", "DFT", 20), range(8))} == {20}
assert loaded() == ["signals"]
"""


def test_each_family_with_rules_is_common_or_lists_its_operators():
    for module in pkgutil.iter_modules(operators.__path__):
        import_module(f"{operators.__name__}.{module.name}")
    by_family = defaultdict(set)
    for domain, operator in RULES:
        for rule in RULES.versions((domain, operator)):
            package, _, family = rule.function.__module__.rpartition(".")
            if package == operators.__name__:
                by_family[family].add(operator)
    script = f"import sys, {operators.__name__}; print(*sys.modules)"
    at_start = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    rare = {family: names for family, names in by_family.items() if f"{operators.__name__}.{family}" not in at_start}
    assert rare == {family: set(names.split()) for family, names in operators.RARE_FAMILIES.items()}


def test_a_rare_family_is_loaded_whole_on_first_use_in_any_thread():
    subprocess.run([sys.executable, "-c", FIRST_USE], check=True)
