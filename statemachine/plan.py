"""A plan: the scopes in which a large task is carried out."""

from typing import Literal

from loopd.statemachine.records import Prose, Record

Shape = Literal["one_shot", "multi_scope", "multi_scope_unknown"]


class Scope(Record):
    label: str
    """Its number in the plan. A part of a scope that was split has a label such as 2.1."""
    title: Prose
    text: Prose
    """Its section of the plan, as it was written, without the heading."""
    commands: tuple[Prose, ...] = ()
    """Its Verification, if that is only code. Prose is left to the reviewer."""


class Plan(Record):
    text: Prose
    shape: Shape
    scopes: tuple[Scope, ...] = ()
    """None for `one_shot`, and the recurring one for `multi_scope_unknown`."""
    completion: Prose = ""
    """When a recurring scope has ended."""
