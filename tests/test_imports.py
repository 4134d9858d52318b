"""The package's imports, with those inside functions: they form no cycle, and point one way."""

import graphlib
import subprocess
import sys

import grimp


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("rlgrad", exclude_type_checking_imports=True, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert "rlgrad.envs.atari" in imports["rlgrad.frontend.source"]  # which is inside a function
    graphlib.TopologicalSorter(imports).prepare()  # its CycleError names the modules


def test_the_config_package_loads_nothing_above_it():
    """No import by a string, which a graph cannot show, may do so either."""
    program = """
import sys
from rlgrad.config import keys, parsing, references
keys.role_of("env.frame_size")
references.resolved(references.with_digests("${oc.decode:${oc.env:PATH}}"))
print(*sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    modules = [name.split(".") for name in result.stdout.decode().split()]
    own = {parts[1] for parts in modules if parts[0] == "rlgrad" and len(parts) > 1}
    assert own == {"config", "errors", "system"}
    assert {parts[0] for parts in modules}.isdisjoint({"ale_py", "gymnasium", "hydra", "torch"})
