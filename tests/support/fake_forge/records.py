"""What the stand-in stores, in the same form for both forges."""

import itertools
import subprocess
import threading
import time
from collections import defaultdict
from datetime import UTC, datetime

OWN_ID, FORK_ID, UPSTREAM_ID = 7, 8, 9
USER_IDS = {"user": 1, "colleague": 2, "stranger": 3, "review-bot": 4, "ghost": 5}
WRITERS = ("user", "colleague")


class Records:
    """Issues, pull requests, notes and checks are dictionaries, which a test may change.

    A pull request with `"fork": True` comes from someone else's fork, and one with
    `"upstream": True` is in the repository's parent. What "ghost" wrote is a deleted user's.
    """

    def __init__(self, project):
        self.project = project
        self.remote = project.root / "remote.git"
        self.upstream = self.upstream_path = self.stale_head = None
        self.pulls, self.issues, self.checks, self.heads = [], [], [], {}
        self.notes = defaultdict(list)
        """By the URL of their subject: comments, reviews, comments on lines, labels and edits."""
        self.ids, self.lock = itertools.count(101), threading.RLock()
        self._time, self._updates, self._conflicts, self._tips = 0, {}, {}, {}

    def now(self):
        """Return the time in whole seconds, but never the same one twice."""
        self._time = max(self._time + 1, int(time.time()))
        return datetime.fromtimestamp(self._time, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

    def git(self, *args, folder=None):
        command = ["git", "-C", folder or self.remote, *args]
        return subprocess.run(command, env=self.project.env, capture_output=True, text=True)

    def fork_folder(self, login):
        return self.project.root / f"fork-of-{login}.git"

    def fork_url(self, login):
        return f"https://{self.host}/{login}/app.git"

    def tip(self, branch, upstream=False):
        with self.lock:
            self._tips.clear()
            return self._branches(self.upstream if upstream else self.remote).get(branch)

    def _branches(self, folder):
        """Return a repository's branches. A request reads them once, however long its list."""
        if folder not in self._tips:
            form = "--format=%(refname:lstrip=2) %(objectname)"
            lines = self.git("for-each-ref", form, "refs/heads", folder=folder).stdout.splitlines()
            self._tips[folder] = dict(line.split(" ") for line in lines)
        return self._tips[folder]

    def head(self, pull):
        """Return a pull request's head commit. Only an open one follows its branch."""
        key = pull["url"] if pull.get("upstream") else pull["number"]
        if pull["state"] == "open" or key not in self.heads:
            fork = self.fork_folder(pull["by"])
            folder = fork if pull.get("fork") and fork.exists() else self.remote
            tip = self._branches(folder).get(pull["branch"])
            self.heads[key] = tip or self.heads.get(key, "0" * 40)
        return self.stale_head or self.heads[key]

    def has_conflict(self, pull, starts_check):
        """Return None until a read of this pull request alone has had the forge work it out."""
        place = self.upstream if pull.get("upstream") else self.remote
        key = pull["url"], self.head(pull), self._branches(place).get(pull["base"], "")
        known = self._conflicts.get(key)
        if known is None and starts_check and pull["state"] == "open":
            merge = self.git("merge-tree", "--write-tree", *key[1:])
            self._conflicts[key] = "CONFLICT" in merge.stdout
        return known

    def updated_at(self, subject):
        """Return a time that moves with a push, an edit or a note, but not a check or the base."""
        head = self.head(subject) if "branch" in subject else None
        notes = [(note["id"], note.get("text")) for note in self.visible_notes(subject)]
        facts = repr((subject, head, notes))
        if self._updates.get(subject["url"], (None,))[0] != facts:
            self._updates[subject["url"]] = facts, self.now()
        return self._updates[subject["url"]][1]

    def visible_notes(self, subject):
        return [note for note in self.notes[subject["url"]] if not note.get("pending")]

    def notes_of(self, subject, *kinds):
        return [note for note in self.notes[subject["url"]] if note["kind"] in kinds]

    def note(self, subject, kind, by, **fields):
        with self.lock:
            note = {"id": next(self.ids), "kind": kind, "by": by, "at": self.now()} | fields
            self.notes[subject["url"]].append(note)
        return note

    def pulls_in(self, upstream):
        return [pull for pull in self.pulls if pull.get("upstream", False) == upstream]

    def issues_in(self, upstream):
        return [issue for issue in self.issues if issue["upstream"] == upstream]

    def _new(self, page, upstream):
        """Return the number and the URL of a new issue or pull request."""
        pulls, issues = self.pulls_in(upstream), self.issues_in(upstream)
        own_kind = pulls if page == self.api.page else issues
        taken = pulls + issues if self.api.shares_numbers else own_kind
        number = max((each["number"] for each in taken), default=0) + 1
        path = self.upstream_path if upstream else self.path
        return {"number": number, "url": f"https://{self.host}/{path}/{page}/{number}"}

    def add(self, branch, base="main", **fields):
        pull = self._new(self.api.page, fields.get("upstream", False))
        pull |= {"state": "open", "branch": branch, "base": base, "by": "user"}
        self.pulls.append(pull | {"title": "By hand", "body": "", "draft": False} | fields)
        return self.pulls[-1]

    def add_issue(self, upstream=False, **fields):
        issue = self._new(self.api.issue_page, upstream)
        issue |= {"state": "open", "labels": [], "at": self.now(), "upstream": upstream}
        self.issues.append(issue | fields)
        return self.issues[-1]

    def open_pull_for(self, branch, base, upstream):
        """Return the open pull request for two branches. Both forges allow only one."""
        for pull in self.pulls_in(upstream):
            same = (pull["branch"], pull["base"], pull["state"]) == (branch, base, "open")
            if same and not pull.get("fork"):
                return pull
        return None
