"""The dashboard's first page: what can be merged, what needs the user, and what is at work."""

from loopd.cli.ui.overview.page import page
from loopd.cli.ui.routing import page_route

ROUTES = [page_route("/", "overview.html", page)]
