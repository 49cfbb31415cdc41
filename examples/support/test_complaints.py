"""Conversations that customers disliked, as tests of today's agents. No tool runs.

pixir-py sessions --store sqlite:support.db --rating down
pixir-py requests --store sqlite:support.db ID
pixir-py export --store sqlite:support.db ID -o complaints/ID.jsonl
pytest examples/support/test_complaints.py
"""

from pathlib import Path

import pytest

from pixir_py.testing import rerun

from .app import agent_for


@pytest.mark.parametrize("path", sorted(Path("complaints").glob("*.jsonl")), ids=str)
def test_nothing_changes_unnoticed(path: Path) -> None:
    result = rerun(path, [], agent_for=agent_for, live=True)
    assert not result.differences, str(result)
