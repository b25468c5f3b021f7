"""The dashboard's pages of batches: all of them, one of them, and one that is an evaluation."""

from loopd.cli.ui.batches import batch, evaluation, listing
from loopd.cli.ui.routing import page_route

ROUTES = [
    page_route("/batches", "batches/listing.html", listing.page),
    page_route("/batches/{batch:path}", "batches/batch.html", batch.page),
    page_route("/evals/{evaluation}", "batches/evaluation.html", evaluation.page),
]
