from pathlib import Path

import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--all-files", action="store_true", help="fail if a test file gives no test to this run"
    )


def pytest_collection_finish(session):
    """pytest passes over folders with some names, such as `build`, without a word."""
    if session.config.getoption("--all-files"):
        folder = Path(__file__).parent
        holding_tests = {path for path in folder.rglob("*.py") if "\ndef test" in path.read_text()}
        if missed := holding_tests - {item.path for item in session.items}:
            raise pytest.UsageError(f"Not collected: {', '.join(map(str, sorted(missed)))}")
