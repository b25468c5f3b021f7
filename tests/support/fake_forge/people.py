"""What people do on the stand-in. The tests' Gitea has the same methods."""

import re

from support.fake_forge.records import Records
from support.fake_forge.server import one


class People(Records):
    """ "user" and "colleague" may write. "stranger" and the bot "review-bot" may read."""

    def login_of(self, name):
        """Return a login as the forge spells it, and as `trusted` must."""
        return self.api.login_of(name)

    def _issue(self, number):
        return one(self.issues, number=number)

    def _pull(self, number):
        return one(self.pulls, number=number)

    def open_issue(self, title, body="", by="colleague", labels=()):
        issue = self.add_issue(bool(self.upstream), title=title, body=body, by=by)
        for name in labels:
            self.label(issue["number"], name, by)
        return issue["number"]

    def label(self, number, name, by="colleague"):
        self._issue(number)["labels"].append(name)
        self.note(self._issue(number), "label", by, name=name)

    def unlabel(self, number, name):
        self._issue(number)["labels"].remove(name)
        self.note(self._issue(number), "unlabel", "colleague", name=name)

    def edit_issue(self, number, by, title=None, body=None):
        for kind, text in (("title", title), ("body", body)):
            if text is not None:
                self._issue(number)[kind] = text
                self.note(self._issue(number), kind, by)

    def close_issue(self, number):
        self._issue(number)["state"] = "closed"

    def issue_url(self, number):
        return self._issue(number)["url"]

    def issue_is_open(self, number):
        return self._issue(number)["state"] == "open"

    def comment_on_issue(self, number, text, by="colleague"):
        self.note(self._issue(number), "comment", by, text=text)

    def comments_on_issue(self, number):
        return self._comments(self._issue(number))

    def comment_on_pull(self, number, text, by="colleague"):
        self.note(self._pull(number), "comment", by, text=text)

    def comments_on_pull(self, number):
        return self._comments(self._pull(number))

    def _comments(self, subject):
        notes = self.notes_of(subject, "comment", "line")
        return [(self.login_of(note["by"]), note["text"]) for note in notes]

    def open_pull(self, branch, title, body="", base="main", by="colleague", fork=False):
        pull = self.add(branch, base, title=title, body=body, by=by, fork=fork)
        self._update_ref(pull)
        return pull["number"]

    def _update_ref(self, pull):
        """Copy the head into the repository, under the ref that the forge keeps for it."""
        source = self.fork_folder(pull["by"]) if pull.get("fork") else self.remote
        refs = f"+refs/heads/{pull['branch']}:{self.api.pull_ref.format(pull['number'])}"
        self.project.git("fetch", "-q", "--no-auto-gc", str(source), refs, cwd=self.remote)

    def review(self, number, verdict, text="", lines=(), by="colleague", pending=False):
        pull = self._pull(number)
        with self.lock:
            review = self.note(pull, "review", by, verdict=verdict, text=text, pending=pending)
            for path, line, said in lines:
                place = {"path": path, "line": line, "review": review["id"], "pending": pending}
                note = self.note(pull, "line", by, text=said, **place)
                note["thread"] = note["id"]

    def resolve(self, number, text):
        """Resolve the thread that has a comment with this text."""
        notes = self.notes_of(self._pull(number), "line")
        one(notes, id=one(notes, text=text)["thread"])["resolved"] = True

    def set_check(self, commit, name, state, description="", log="", **more):
        """Report a check. `state` may also be the forge's own word, such as "timed_out".

        It is a job of the forge's own CI, unless `external=True` makes it a commit status. The
        modules for the checks describe the other options.
        """
        check = {"id": next(self.ids), "commit": commit, "name": name, "state": state}
        self.checks.append(check | {"description": description, "log": log} | more)

    def push(self, branch, files, by="colleague", start="main", fork=False):
        git, clone = self.project.git, self.project.root / "their-clone"
        folder = self.fork_folder(by) if fork else self.remote
        if not folder.exists():
            git("clone", "-q", "--bare", "--template=", str(self.remote), str(folder))
            git("config", f"url.{folder}.insteadOf", self.fork_url(by))
        if not clone.exists():
            git("init", "-q", "--template=", str(clone))
        has_branch = self.git("show-ref", f"refs/heads/{branch}", folder=folder).stdout
        source = (str(folder), branch) if has_branch else (str(self.remote), start)
        git("fetch", "-q", "--no-auto-gc", *source, cwd=clone)
        git("checkout", "-q", "--detach", "FETCH_HEAD", cwd=clone)
        commit = self.project.commit(files, clone)
        git("push", "-q", str(folder), f"HEAD:refs/heads/{branch}", cwd=clone)
        for pull in self.pulls_in(upstream=False):
            if (pull["branch"], pull["state"], pull.get("fork", False)) == (branch, "open", fork):
                self._update_ref(pull)
        return commit

    def merge(self, number, squash=False):
        def git(*args):
            return self.project.git(*args, cwd=self.remote)

        pull = self._pull(number)
        with self.lock:
            base, head = self.tip(pull["base"]), self.head(pull)
            parents = ["-p", base] if squash else ["-p", base, "-p", head]
            tree = git("merge-tree", "--write-tree", base, head)
            commit = git("commit-tree", *parents, "-m", pull["title"], tree)
            git("update-ref", f"refs/heads/{pull['base']}", commit)
            pull |= {"state": "merged", "draft": False}
            named = re.findall(
                r"(?i)\b(?:close[sd]?|fix(?:e[sd])?|resolve[sd]?):? (\S*\d)", pull["body"]
            )
            for issue in self.issues if pull["base"] == "main" else []:
                names = {issue["url"], f"#{issue['number']}", f"{self.path}#{issue['number']}"}
                if names.intersection(named):
                    issue["state"] = "closed"

    def close_pull(self, number):
        self.pull_info(number)  # which records its last head
        self._pull(number)["state"] = "closed"

    def pull_info(self, number):
        pull = self._pull(number)
        with self.lock:
            self._tips.clear()
            names = ("url", "title", "body", "state", "draft", "base", "branch")
            return {name: pull[name] for name in names} | {"head": self.head(pull)}

    def pull_numbers(self):
        return [pull["number"] for pull in self.pulls]
