"""Hypothesis settings, and the partition of the test files between the controller's and the nodes' Python."""

import re
from pathlib import Path

from hypothesis import settings

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")

CONTROLLER_DIRECTORIES = {Path(__file__).with_name(name) for name in ("fleet", "manual", "playbooks")}
CONTROLLER_IMPORT = re.compile(r"^from \S+\.plugins\.(action|filter|lookup|plugin_utils)\b", re.MULTILINE)
NODE_IMPORT = re.compile(r"^from \S+\.plugins\.module_utils\b", re.MULTILINE)


def get_test_group(test_file):
    source = test_file.read_text()
    if CONTROLLER_IMPORT.search(source):
        return "controller"
    return "node" if NODE_IMPORT.search(source) or test_file.parent not in CONTROLLER_DIRECTORIES else "controller"


def pytest_addoption(parser):
    parser.addoption("--test-group", choices=["controller", "node"], help="Collect only this group's test files.")


def pytest_ignore_collect(collection_path, config):
    group = config.getoption("--test-group")
    if group and collection_path.match("test_*.py") and get_test_group(collection_path) != group:
        return True
    return None
