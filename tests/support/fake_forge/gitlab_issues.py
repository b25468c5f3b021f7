"""GitLab's API for issues, notes and discussions."""

from datetime import datetime, timedelta, timezone

from support.fake_forge.records import OWN_ID, UPSTREAM_ID
from support.fake_forge.server import Answer, one, route

PAGE_SIZE = 20
_SUBJECT = r"(issues|merge_requests)/(\d+)"
_SYSTEM_NOTES = {
    "title": "<p>changed title from <code>a</code> to <code>b</code></p>",
    "body": "changed the description",
    "approved": "approved this merge request",
    "changes_requested": "requested changes",
    "dismissed": "unapproved this merge request",
    None: "left review comments",
}


def local_time(time):
    """Return a time as a company's server gives it, in a zone of its own."""
    zone = timezone(timedelta(hours=2))
    return datetime.fromisoformat(time).astimezone(zone).isoformat(timespec="milliseconds")


class FakeGitLabIssues:
    def __init__(self, forge):
        self.forge = forge

    def subject(self, request, kind, number):
        among = self.forge.issues_in if kind == "issues" else self.forge.pulls_in
        return one(among(request.upstream), number=number)

    @route("GET", "issues")
    def list_issues(self, request):
        labels = set(filter(None, request.query.get("labels", "").split(",")))
        found = [
            issue
            for issue in map(self.show_issue, self.forge.issues_in(request.upstream))
            if request.query.get("state", "all") in ("all", issue["state"])
            and (not issue["labels"] if labels == {"None"} else labels <= set(issue["labels"]))
        ]
        return request.page(found[:: 1 if request.query.get("sort") == "asc" else -1], PAGE_SIZE)

    @route("GET", r"issues/(\d+)")
    def get_issue(self, request, number):
        return self.show_issue(self.subject(request, "issues", number))

    def show_issue(self, issue):
        return {
            "iid": issue["number"],
            "project_id": UPSTREAM_ID if issue["upstream"] else OWN_ID,
            "web_url": issue["url"],
            "title": issue["title"],
            "description": issue["body"] or None,
            "state": "opened" if issue["state"] == "open" else "closed",
            "labels": issue["labels"],
            "author": self.forge.api.user(issue["by"]),
            "updated_at": local_time(self.forge.updated_at(issue)),
        }

    @route("GET", r"issues/(\d+)/resource_label_events")
    def list_label_events(self, request, number):
        events = [
            {
                "user": self.forge.api.user(note["by"]),
                "created_at": local_time(note["at"]),
                "label": {"name": note["name"]},
                "action": "add" if note["kind"] == "label" else "remove",
            }
            for note in self.forge.notes_of(
                self.subject(request, "issues", number), "label", "unlabel"
            )
        ]
        return request.page(events, PAGE_SIZE)

    def discussions(self, subject):
        """Return the discussions. A review is a comment with its text, and then a system note."""
        found, notes = {}, self.forge.visible_notes(subject)
        for note in notes:
            if note["kind"] == "line":
                first = one(notes, id=note["thread"])
                shown = self.show(note) | {"type": "DiffNote", "resolvable": True}
                shown["resolved"] = first.get("resolved", False)
                shown["position"] = {"old_path": note["path"], "new_path": note["path"]}
                shown["position"] |= {"old_line": None, "new_line": note["line"]}
                found.setdefault(note["thread"], []).append(shown)
            elif note.get("text"):
                found[note["id"]] = [self.show(note)]
            body = _SYSTEM_NOTES.get(note.get("verdict", note["kind"]))
            if body:
                id = 100_000 + note["id"]
                found[id] = [self.show(note) | {"id": id, "body": body, "system": True}]
        return [
            {"id": f"{id:040x}", "individual_note": not notes[0]["type"], "notes": notes}
            for id, notes in found.items()
        ]

    def show(self, note):
        return {
            "id": note["id"],
            "type": None,
            "body": note.get("text"),
            "author": self.forge.api.user(note["by"]),
            "created_at": local_time(note["at"]),
            "system": note["kind"] == "system",
            "resolvable": False,
            "internal": note.get("internal", False),
        }

    @route("GET", f"{_SUBJECT}/discussions")
    def list_discussions(self, request, kind, number):
        return request.page(self.discussions(self.subject(request, kind, number)), PAGE_SIZE)

    @route("GET", f"{_SUBJECT}/notes")
    def list_notes(self, request, kind, number):
        discussions = self.discussions(self.subject(request, kind, number))
        notes = [note for discussion in discussions for note in discussion["notes"]]
        notes.sort(key=lambda note: note["created_at"], reverse=request.query.get("sort") != "asc")
        return request.page(notes, PAGE_SIZE)

    @route("POST", f"{_SUBJECT}/notes")
    def add_note(self, request, kind, number):
        return self.write(request, self.subject(request, kind, number), "comment")

    @route("POST", rf"{_SUBJECT}/discussions/(\w+)/notes")
    def reply(self, request, kind, number, id):
        subject = self.subject(request, kind, number)
        first = one(self.forge.notes_of(subject, "line"), id=int(id, 16))
        place = {name: first[name] for name in ("path", "line", "thread")}
        return self.write(request, subject, "line", **place)

    def write(self, request, subject, kind, **place):
        text = self.forge.api.run_quick_actions(request.fields["body"])
        if not text:
            return Answer({"commands_changes": {}, "summary": ["Commands applied"]}, 202)
        return self.show(self.forge.note(subject, kind, "user", text=text, **place))

    @route("PUT", rf"{_SUBJECT}/notes/(\d+)")
    def edit_note(self, request, kind, number, id):
        note = one(self.forge.notes_of(self.subject(request, kind, number), "comment"), id=id)
        note["text"] = self.forge.api.run_quick_actions(request.fields["body"])
        return self.show(note)
