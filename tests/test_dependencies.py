"""A package that only happens to be installed here would be missing for users."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions

from tests.support.servers import ROOT


def normalised(requirement):
    return re.match(r"[\w.-]+", requirement)[0].lower().replace("_", "-")


def imported(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


def test_every_imported_package_is_declared():
    project, providers = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"], packages_distributions()
    extras = project["optional-dependencies"]
    for_users = project["dependencies"] + [
        one for name in extras.keys() - {"test", "benchmark"} for one in extras[name]
    ]
    for_tests = for_users + extras["test"] + extras["benchmark"]
    undeclared = {}
    for folder, declared in {
        "rsc_dist": for_users,
        "shards": for_users,
        "examples": for_users,
        "tests": for_tests,
    }.items():
        for module in set(imported(folder)) - sys.stdlib_module_names - {"rsc_dist", "shards", "tests"}:
            if not set(map(normalised, providers.get(module, [module]))) & set(map(normalised, declared)):
                undeclared[module] = folder
    assert not undeclared
