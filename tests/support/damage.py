"""Damages a project's SQLite database as a failing disk would."""

PAGE_BYTES = 4096


def pages(project):
    """Return the database's pages, after moving all that is in the write-ahead log into them."""
    project.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    data = (project.home / "loopd.db").read_bytes()
    return [data[start : start + PAGE_BYTES] for start in range(0, len(data), PAGE_BYTES)]


def zero_page(project, index):
    with (project.home / "loopd.db").open("r+b") as file:
        file.seek(index * PAGE_BYTES)
        file.write(bytes(PAGE_BYTES))


def root_page(project, name):
    """Return the index of the first page of a table or an index."""
    return project.sql("SELECT rootpage FROM sqlite_master WHERE name = ?", name)[0][0] - 1


def page_with_entry(project, run, seq):
    """Return the index of a page that has this entry of the run's journal."""
    query = "SELECT prev_hash || hash FROM journal WHERE run_id = ? AND seq = ?"
    [(hashes,)] = project.sql(query, run, seq)
    return max(index for index, page in enumerate(pages(project)) if hashes.encode() in page)
