from functools import partial

import pytest
import xarray as xr

from command import threaded_client
from xsurvey import XsurveyWarning
from xsurvey.errors import collected_warnings, warn
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Done, Job, Stage, Task
from xsurvey.runtime.runner import MAX_WARNINGS_SHOWN, run_elsewhere, run_job, run_tasks


class Doubtful(Task):
    def __call__(self):
        for message in self.argument:
            warn(message)
        return Done()


def job(output, messages):
    def stages(workspace):
        warn("from the plan")
        workspace.begin({})
        yield Stage("work", [Doubtful("xsurvey:none", messages)])
        warn("from the summary")
        return {}

    return Job(output, "maps", stages)


def test_warnings_of_plans_and_tasks_are_issued_once_kept_and_repeated_by_a_rerun(tmp_path):
    wanted = ["from the plan", "from a task", "from the summary"]
    for _ in range(2):
        with pytest.warns(XsurveyWarning) as issued:
            run_job(job(tmp_path / "out.zarr", ["from a task", "from the plan"]), Execution())
        assert [str(one.message) for one in issued] == wanted
        assert xr.open_zarr(tmp_path / "out.zarr").attrs["warnings"] == wanted


def test_a_flood_of_warnings_is_cut_short_but_stored_whole(tmp_path):
    with pytest.warns(XsurveyWarning) as issued:
        run_job(job(tmp_path / "out.zarr", [f"file {number}" for number in range(100)]), Execution())
    assert len(issued) == MAX_WARNINGS_SHOWN + 1
    assert len(xr.open_zarr(tmp_path / "out.zarr").attrs["warnings"]) == 102


def test_work_without_a_store_warns_in_the_driver():
    with threaded_client(1) as client, collected_warnings() as issued:
        run_elsewhere(partial(warn, "from a call"), Execution(client=client))
        run_tasks([Doubtful("xsurvey:none", ["from a task"])], Execution(client=client))
    assert issued == ["from a call", "from a task"]
