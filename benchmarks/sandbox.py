"""A step that enters bubblewrap with the proxy, against the same step on the host."""

import os
from itertools import count

from measuring import Measurement, medians

from loopd.config.sandboxing import RunSandbox
from loopd.config.schema import SandboxConfig
from loopd.storage.home import Home
from loopd.workspace import files, steps
from loopd.workspace.checkout.source import Source
from loopd.workspace.git import Git
from support.project import Project


def measure(folder):
    project, numbers = Project(folder), count()
    source, workspace = Source(Git(project.repo), project.repo), files.empty_folder(folder / "work")

    def step_in(kind):
        config = SandboxConfig(kind=kind, network=["example.com"])
        run = RunSandbox(config, Home(project.home), "bench", str(project.repo), source)

        def step(*, fills_cache=False):
            records = files.empty_folder(folder / "steps" / str(next(numbers)))
            sandbox = run.in_workspace(workspace, fills_cache=fills_cache)
            job = steps.Job([["true"]], str(workspace), timeout=60, sandbox=sandbox)
            steps.launch(records, job, sandbox.inherit(os.environ), []).wait()
            assert steps.read_exit(records).succeeded
            run.clear_step()

        step(fills_cache=True)  # so that the later ones have the cache's overlay
        return step

    host, inside = medians(step_in("none"), step_in("bubblewrap"), times=41)
    figures = f"{inside * 1000:.0f} ms against {host * 1000:.0f} ms, or {inside / host:.1f} times"
    title = "Milliseconds that entering bubblewrap with the proxy adds to a step"
    yield Measurement(title, figures, (inside - host) * 1000, target=100)
