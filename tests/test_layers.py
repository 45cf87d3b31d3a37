"""Each part of the source uses only the parts before it, and none of their private names."""

import ast
import graphlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
C_LAYERS = "base format remote io store write view order media ops batch python".split()  # noqa: SIM905
PYTHON_LAYERS = [
    *("errors", "_core", "support", "values", "remote", "store", "views", "ops", "batches"),
    *("old_pickles", "dataset", "mixture", "wrappers", "sampling", "pytorch", "loader"),
    *("sources", "building", "doctor"),
    *("__init__", "cli", "__main__"),
]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.glob("dlstore/**/*.py")
}
NAMED_TUPLES_OWN = {"_asdict", "_fields", "_make", "_replace"}


def layer_of(module):
    return (*module.split("."), "__init__")[1]


def nodes_of(module):
    return ast.walk(ast.parse(MODULES[module].read_text()))


def imports_of(module):
    """Modules of ours, with the name taken from each. Imports inside functions count too."""
    for node in nodes_of(module):
        if isinstance(node, ast.Import):
            yield from ((a.name, "") for a in node.names if a.name.split(".")[0] == "dlstore")
        elif isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "dlstore":
            for alias in node.names:
                whole = f"{node.module}.{alias.name}"
                is_module = whole in MODULES or whole == "dlstore._core"
                yield (whole, "") if is_module else (node.module, alias.name)


def test_c_includes_point_down():
    assert {path.name for path in ROOT.glob("csrc/*")} == set(C_LAYERS)
    for path in ROOT.glob("csrc/*/*.[ch]"):
        text, allowed = path.read_text(), C_LAYERS[: C_LAYERS.index(path.parent.name) + 1]
        assert set(re.findall(r'#include "(\w+)/', text)) <= set(allowed), path
        assert path.parent.name == "python" or not re.search("<Python.h>|<numpy/", text), path


def test_python_imports_point_down_and_make_no_circle():
    graph = {module: {imported for imported, _ in imports_of(module)} for module in MODULES}
    upward = [
        (module, imported)
        for module in MODULES
        for imported in graph[module]
        if PYTHON_LAYERS.index(layer_of(imported)) > PYTHON_LAYERS.index(layer_of(module))
    ]
    assert not upward
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("layer", PYTHON_LAYERS)
def test_no_layer_uses_the_private_names_of_another(layer):
    modules = [module for module in MODULES if layer_of(module) == layer]
    nodes = [node for module in modules for node in nodes_of(module)]
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = NAMED_TUPLES_OWN | {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.id for node in nodes if isinstance(node, ast.Name)}
    own |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    foreign = {
        ast.unparse(node)
        for node in attributes
        if re.match("_[a-z]", node.attr) and node.attr not in own
    }
    foreign |= {
        f"{imported}.{name}"
        for module in modules
        for imported, name in imports_of(module)
        if re.match("_[a-zA-Z]", name) and layer_of(imported) != layer
    }
    assert foreign <= {
        "client._bucket_metadata_cache",
        "os._exit",
        "sys._getframe",
        "sys._current_frames",
        "torch._C",
        "tensor._indices",
        "tensor._values",
    }


def test_the_helpers_that_c_calls_by_name_exist():
    calls = r'(?:py_helper|convert)\("(dlstore[\w.]*)", "(\w+)"'
    found = [
        call for p in ROOT.glob("csrc/python/*.c") for call in re.findall(calls, p.read_text())
    ]
    assert found
    for module, name in found:
        assert hasattr(__import__(module, fromlist=[name]), name)
