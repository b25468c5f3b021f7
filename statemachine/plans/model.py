"""A plan: the scopes in which a large task is carried out, and how far a run has got in them."""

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
    """When a recurring scope has ended."""

    @property
    def recurs(self) -> bool:
        return self.shape == "multi_scope_unknown"


class ActivePlan(Record):
    """An accepted plan under way. After its last scope, the whole change is the work in hand."""

    plan: Plan
    """With each scope that was split replaced by its parts."""
    base: str
    base_tree: str
    """Where the current scope began."""
    done: int = 0
    fulfilled: bool = False
    """A reviewer has confirmed the completion condition of a recurring scope."""

    @property
    def scope(self) -> Scope | None:
        """The one in hand. None once the queue has ended, and in a plan that has no queue."""
        if self.plan.recurs:
            return None if self.fulfilled else self.plan.scopes[0].replace(label=str(self.done + 1))
        return self.plan.scopes[self.done] if self.done < len(self.plan.scopes) else None

    @property
    def closing(self) -> bool:
        """All scopes are done, so the reviews judge the whole change against the whole plan."""
        return self.done > 0 and self.scope is None

    @property
    def total(self) -> int | None:
        if self.plan.recurs:
            return self.done if self.fulfilled else None
        return len(self.plan.scopes)

    @property
    def commands(self) -> dict[str, str]:
        """The Verification so far. Each command has the label of the first scope to name it."""
        found: dict[str, str] = {}
        for scope in self.plan.scopes[: self.done + 1]:
            for command in scope.commands:
                found.setdefault(command, scope.label)
        return found

    @property
    def splittable(self) -> bool:
        """A part is not split again, and a recurring scope chooses its own size."""
        is_part = self.scope is not None and "." in self.scope.label
        return not (self.plan.recurs or self.closing or is_part)

    def split(self, parts: Plan) -> Self:
        """The last part inherits the scope's own Verification, so that a split cannot shed it."""
        label, inherited = (self.scope.label, self.scope.commands) if self.scope else ("1", ())
        *first, last = (part.replace(label=f"{label}.{part.label}") for part in parts.scopes)
        last = last.replace(commands=(*last.commands, *inherited))
        scopes = self.plan.scopes
        spliced = (*scopes[: self.done], *first, last, *scopes[self.done + 1 :])
        return self.replace(plan=self.plan.replace(scopes=spliced))
