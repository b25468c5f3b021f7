"""The dashboard's first page: what can be merged, what needs the user, and what is at work."""

from loopd.cli.ui.overview.page import page
from loopd.cli.ui.rendering import add_filters
from loopd.cli.ui.routing import page_route
from loopd.common.text import first_and_last

add_filters(first_and_last=first_and_last)

ROUTES = [page_route("/", "overview.html", page)]
