"""What a user does with a run's branch in git."""


def commit_on_branch(project, branch, files, author="Test <test@localhost>"):
    """Commit the files on a branch, return to main, and return the commit."""
    project.git("switch", "-q", branch)
    project.write(files)
    project.git("add", "--", *files)
    project.git("commit", "-qm", "A fix by hand", f"--author={author}")
    commit = project.git("rev-parse", "HEAD")
    project.git("switch", "-q", "main")
    return commit


def squash_merge(project, branch):
    """Merge a branch as one commit without loopd's trailers, and return that commit."""
    project.git("merge", "-q", "--squash", branch)
    project.git("commit", "-qm", "Merged, and with no trailer")
    return project.git("rev-parse", "HEAD")


def trace(project, commit, code=0):
    """Ask loopd which run has made a commit."""
    return project.loopd("history", "--commit", commit, "--json", code=code)
