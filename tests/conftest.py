"""Turns the graph validator on, and skips the tests that need what this system lacks, with the reason."""

import os
import re
from importlib.machinery import PathFinder
from importlib.util import find_spec

import pytest

# In the environment, so that it reaches the command line in a child process too.
os.environ["IRBRIDGE_VALIDATE"] = "1"

_NEEDS_COMPILED_PART = re.compile(
    r"libmodelpackage|libmilstoragepython|Blob(Reader|Writer) not loaded|no compiled part"
)
_PRIVILEGE_NOT_HELD = 1314


def _what_is_lacking(error):
    if getattr(error, "winerror", None) == _PRIVILEGE_NOT_HELD:
        return "this account may not make symbolic links"
    is_compiled = PathFinder.find_spec("libmodelpackage", find_spec("coremltools").submodule_search_locations)
    if not is_compiled and not isinstance(error, AssertionError) and _NEEDS_COMPILED_PART.search(str(error)):
        return "coremltools has no compiled part for this system, so it cannot open or write a package"
    return None


def _skipped_where_lacking():
    try:
        return (yield)
    except Exception as error:
        if reason := _what_is_lacking(error):
            pytest.skip(reason)
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skipped_where_lacking())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipped_where_lacking())
