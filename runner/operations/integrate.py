"""Creates an integration: a run that merges done runs into one branch."""

from collections.abc import Sequence
from dataclasses import replace

from loopd.runner.operations import create
from loopd.runner.operations.create import RunDraft, RunRequest
from loopd.statemachine.integration import Integration, Member
from loopd.storage.home import Home

TASK = "Merge finished runs into one branch that passes the checks"


def draft_integration(home: Home, members: Sequence[Member], request: RunRequest) -> RunDraft:
    """Return the run that would merge these members, which need not exist yet."""
    integration = Integration(members=tuple(members))
    return create.draft_run(home, replace(request, product="integration", integration=integration))
