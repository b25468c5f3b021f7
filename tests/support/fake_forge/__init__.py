"""A stand-in for the servers of GitHub and GitLab, for the real `gh` and `glab`.

It is their HTTP proxy, so it sees every request, and refuses those for another host. The hosts end
in .localhost: gh speaks plain HTTP to github.localhost alone, and glab is configured to.
"""

from support.fake_forge.forge import FakeForge
from support.fake_forge.server import TOKEN, HttpError

__all__ = ["TOKEN", "FakeForge", "HttpError"]
