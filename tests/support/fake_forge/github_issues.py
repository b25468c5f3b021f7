"""GitHub's REST API for issues, comments and reviews."""

from support.fake_forge.server import HttpError, one, route

PAGE_SIZE = 30


def line_url(pull, note):
    return f"{pull['url']}#discussion_r{note['id']}"


class FakeGitHubIssues:
    def __init__(self, forge):
        self.forge = forge

    def subjects(self, request):
        """Return the issues and the pull requests, all of which are issues to this API."""
        both = self.forge.issues_in(request.upstream) + self.forge.pulls_in(request.upstream)
        return sorted(both, key=lambda subject: subject["number"])

    def pull(self, request, number):
        return one(self.forge.pulls_in(request.upstream), number=number)

    @route("GET", "issues")
    def list_issues(self, request):
        labels = set(filter(None, request.query.get("labels", "").lower().split(",")))
        state = request.query.get("state", "open")
        found = [
            subject
            for subject in self.subjects(request)
            if state in ("all", "open" if subject["state"] == "open" else "closed")
            and labels <= {name.lower() for name in subject.get("labels", [])}
        ]
        step = 1 if request.query.get("direction") == "asc" else -1
        return request.page(found[::step], PAGE_SIZE, self.show_issue)

    @route("GET", r"issues/(\d+)")
    def get_issue(self, request, number):
        return self.show_issue(one(self.subjects(request), number=number))

    def show_issue(self, subject):
        repository = "/".join(subject["url"].split("/")[3:5])
        return {
            "number": subject["number"],
            "html_url": subject["url"],
            "repository_url": f"http://{self.forge.api.host}/repos/{repository}",
            "title": subject["title"],
            "body": subject["body"] or None,
            "state": "open" if subject["state"] == "open" else "closed",
            "labels": [{"name": name} for name in subject.get("labels", [])],
            "user": self.forge.api.user(subject["by"]),
            "updated_at": self.forge.updated_at(subject),
        } | ({"pull_request": {"html_url": subject["url"]}} if "branch" in subject else {})

    @route("GET", r"issues/(\d+)/comments")
    def list_comments(self, request, number):
        subject = one(self.subjects(request), number=number)
        notes = self.forge.notes_of(subject, "comment")
        return request.page(notes, PAGE_SIZE, lambda note: self.show(subject, note))

    @route("POST", r"issues/(\d+)/comments")
    def add_comment(self, request, number):
        subject = one(self.subjects(request), number=number)
        note = self.forge.note(subject, "comment", "user", text=self.text(request))
        return self.show(subject, note)

    @route("PATCH", r"issues/comments/(\d+)")
    def edit_comment(self, request, id):
        for subject in self.subjects(request):
            for note in self.forge.notes_of(subject, "comment"):
                if note["id"] == int(id):
                    note["text"] = self.text(request)
                    return self.show(subject, note)
        raise HttpError(404, "Not Found")

    def text(self, request):
        self.forge.api.limit("body", request.fields["body"], 65536)
        return request.fields["body"]

    def show(self, subject, note):
        return {
            "id": note["id"],
            "user": self.forge.api.user(note["by"]),
            "body": note["text"],
            "html_url": f"{subject['url']}#issuecomment-{note['id']}",
            "created_at": note["at"],
            # Everyone here belongs to the organization, even those who may only read.
            "author_association": "MEMBER",
        }

    @route("GET", r"pulls/(\d+)/reviews")
    def list_reviews(self, request, number):
        pull = self.pull(request, number)
        notes = self.own_or_submitted(pull, "review")
        return request.page(notes, PAGE_SIZE, lambda note: self.show_review(pull, note))

    def own_or_submitted(self, pull, kind):
        notes = self.forge.notes_of(pull, kind)
        return [note for note in notes if note["by"] == "user" or not note.get("pending")]

    def show_review(self, pull, note):
        shown = self.show(pull, note)
        shown["html_url"] = f"{pull['url']}#pullrequestreview-{note['id']}"
        at = shown.pop("created_at")
        if note.get("pending"):
            return shown | {"state": "PENDING"}
        return shown | {"state": (note["verdict"] or "commented").upper(), "submitted_at": at}

    @route("GET", r"pulls/(\d+)/comments")
    def list_lines(self, request, number):
        pull = self.pull(request, number)
        notes = self.own_or_submitted(pull, "line")
        return request.page(notes, PAGE_SIZE, lambda note: self.show_line(pull, note))

    @route("POST", r"pulls/(\d+)/comments/(\d+)/replies")
    def reply(self, request, number, id):
        """Reply to the first comment of a thread. The reply gets an empty review of its own."""
        pull = self.pull(request, number)
        first = one(self.forge.notes_of(pull, "line"), id=id, thread=id)
        review = self.forge.note(pull, "review", "user", verdict=None, text="")
        place = {name: first[name] for name in ("path", "line", "thread")} | {
            "review": review["id"]
        }
        note = self.forge.note(pull, "line", "user", text=self.text(request), **place)
        return self.show_line(pull, note)

    def show_line(self, pull, note):
        shown = self.show(pull, note) | {
            "html_url": line_url(pull, note),
            "pull_request_review_id": note["review"],
            "path": note["path"],
            "line": None if note.get("outdated") else note["line"],
            "original_line": note["line"],
            "diff_hunk": f"@@ -0,0 +{note['line']} @@\n+the line",
        }
        return shown | ({"in_reply_to_id": note["thread"]} if note["thread"] != note["id"] else {})
