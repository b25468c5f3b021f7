"""GitHub's GraphQL API. It does not parse a query, but knows each of loopd's by a field."""

from support.fake_forge.github_issues import line_url
from support.fake_forge.server import MAX_PAGE_SIZE, Answer, HttpError, one


class FakeGitHubGraphql:
    def __init__(self, forge):
        self.forge = forge

    def answer(self, fields):
        try:
            return Answer({"data": self.resolve(fields["query"], fields.get("variables", {}))})
        except HttpError:
            error = {"type": "NOT_FOUND", "message": "Could not resolve to a node."}
            return Answer({"data": None, "errors": [error]})

    def resolve(self, query, variables):
        forge = self.forge
        if "viewer" in query:
            return {"viewer": {"login": "loopd-app[bot]"}}
        if "markPullRequestReadyForReview" in query:
            one(forge.pulls, url=variables["id"].removeprefix("PR_"))["draft"] = False
            return {"markPullRequestReadyForReview": {"clientMutationId": None}}
        upstream = f"{variables['owner']}/{variables['name']}" == forge.upstream_path
        if "reviewThreads" in query:
            pull = one(forge.pulls_in(upstream), number=variables["number"])
            subject, nodes = {}, self.threads(pull)
        else:
            issue = one(forge.issues_in(upstream), number=variables["number"])
            subject, nodes = self.edits(issue), self.timeline(issue)
        start = int(variables["cursor"] or 0)
        end = start + MAX_PAGE_SIZE
        info = {"hasNextPage": end < len(nodes), "endCursor": str(end)}
        subject["items"] = {"pageInfo": info, "nodes": nodes[start:end]}
        return {"repository": {"subject": subject}}

    def actor(self, name):
        """A bot's login has no suffix here."""
        user = self.forge.api.user(name)
        return user and {"__typename": user["type"], "login": name}

    def threads(self, pull):
        return [
            {
                "isResolved": note.get("resolved", False),
                "comments": {"nodes": [{"url": line_url(pull, note)}]},
            }
            for note in self.forge.notes_of(pull, "line")
            if note["thread"] == note["id"]
        ]

    def timeline(self, issue):
        return [
            {"createdAt": note["at"], "actor": self.actor(note["by"])}
            | ({"label": {"name": note["name"]}} if note["kind"] == "label" else {})
            for note in self.forge.notes_of(issue, "label", "title")
        ]

    def edits(self, issue):
        """Once a body has been edited, its history includes the original, and is newest first."""
        notes = self.forge.notes_of(issue, "body")
        versions = [*reversed(notes), issue] if notes else []
        nodes = [{"editedAt": each["at"], "editor": self.actor(each["by"])} for each in versions]
        last = nodes[0] if nodes else {}
        return {
            "createdAt": issue["at"],
            "lastEditedAt": last.get("editedAt"),
            "editor": last.get("editor"),
            "userContentEdits": {"nodes": nodes},
        }
