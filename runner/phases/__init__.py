"""A phase is two functions: build a step, and turn its outcome into an event.

Neither journals, retries or recovers. `conclude` may be called again after a crash.
"""

from typing import Protocol

from loopd.runner.base.context import Context, Launch
from loopd.runner.phases import (
    bisect,
    clean_check,
    coder,
    consult,
    gate,
    merge,
    plan,
    prepare,
    prove_tests,
    publish,
    review,
    save_result,
)
from loopd.statemachine.events import StepEnded
from loopd.statemachine.kinds import PhaseKind
from loopd.workspace.steps import Exit


class PhaseModule(Protocol):
    def build(self, context: Context) -> Launch: ...

    def conclude(self, context: Context, exit: Exit) -> StepEnded: ...


PHASES: dict[PhaseKind | None, PhaseModule] = {
    "prepare": prepare,
    "plan": plan,
    "plan_review": review,
    "agent": coder,
    "address": coder,
    "consult": consult,
    "gate": gate,
    "prove_tests": prove_tests,
    "review": review,
    "clean_check": clean_check,
    "git": publish,
    "merge": merge,
    "bisect": bisect,
    "opinion": review,
    "deliver": save_result,
}
