"""A plan's scopes, which divide a large task, and a run's progress through them."""

from typing import Literal, Self

from loopd.statemachine.records import MaskedText, Record

Shape = Literal["one_shot", "multi_scope", "multi_scope_unknown"]


class Scope(Record):
    label: str
    """Its number in the plan. A part of a scope that was split has a label such as 2.1."""
    title: MaskedText
    text: MaskedText
    """Its section of the plan, as it was written, without the heading."""
    commands: tuple[MaskedText, ...] = ()
    """Its Verification, if that is only code. Prose is left to the reviewer."""


class Plan(Record):
    text: MaskedText
    shape: Shape
    scopes: tuple[Scope, ...] = ()
    """Empty for `one_shot`, and the recurring one for `multi_scope_unknown`."""
    completion: MaskedText = ""
    """The condition under which a recurring scope ends."""

    @property
    def recurs(self) -> bool:
        return self.shape == "multi_scope_unknown"


class ActivePlan(Record):
    """An accepted plan in progress. After its last scope, the whole change is reviewed."""

    plan: Plan
    """The plan, with each scope that was split replaced by its parts."""
    base: str
    base_tree: str
    """The tree at the start of the current scope."""
    done: int = 0
    fulfilled: bool = False
    """A reviewer has confirmed the completion condition of a recurring scope."""

    @property
    def scope(self) -> Scope | None:
        """Return the current scope, or None after the last one and in a plan with no scopes."""
        if self.plan.recurs:
            return None if self.fulfilled else self.plan.scopes[0].replace(label=str(self.done + 1))
        return self.plan.scopes[self.done] if self.done < len(self.plan.scopes) else None

    @property
    def closing(self) -> bool:
        """Return whether all scopes are done, so that reviews judge the whole change."""
        return self.done > 0 and self.scope is None

    @property
    def total(self) -> int | None:
        if self.plan.recurs:
            return self.done if self.fulfilled else None
        return len(self.plan.scopes)

    @property
    def splittable(self) -> bool:
        """Return whether the current scope may be split.

        A part is not split again, and a recurring scope chooses its own size.
        """
        is_part = self.scope is not None and "." in self.scope.label
        return not (self.plan.recurs or self.closing or is_part)

    def split(self, parts: Plan) -> Self:
        """Replace the current scope with its parts.

        The last part inherits the scope's Verification, so that a split cannot drop it.
        """
        label, inherited = (self.scope.label, self.scope.commands) if self.scope else ("1", ())
        *first, last = (part.replace(label=f"{label}.{part.label}") for part in parts.scopes)
        last = last.replace(commands=(*last.commands, *inherited))
        scopes = self.plan.scopes
        spliced = (*scopes[: self.done], *first, last, *scopes[self.done + 1 :])
        return self.replace(plan=self.plan.replace(scopes=spliced))
