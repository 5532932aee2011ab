"""The body of a worker job: python -m xsurvey.runtime.node FOLDER NAME. The folder holds the invitation."""

import json
import os
import random
import socket
import sys
import time
from contextlib import closing
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.runtime.crew import Crew
from xsurvey.runtime.gpus import NoGpu, places
from xsurvey.runtime.job_scripts import JOB_START
from xsurvey.runtime.queued import FAILURE, INVITATION
from xsurvey.store.ledger import write_whole


def lifetime(walltime: float) -> float:
    """Short of the wall time, and uneven, so that jobs which began together do not all retire together."""
    return walltime - min(max(walltime / 10, 15), 300) * random.uniform(1, 1.3)


def main(folder: Path, name: str) -> None:
    invitation = json.loads((folder / INVITATION).read_text())
    device, workers, modules, walltime = map(invitation.pop, ("device", "workers", "modules", "walltime"))
    invitation["retire_at"] = int(os.environ[JOB_START]) + lifetime(walltime)
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES", "none named")
    print(f"{workers} {device} worker(s) on {socket.gethostname()}; GPUs: {gpus}", flush=True)
    try:
        with closing(Crew(name, places(device, workers), modules)) as crew:
            crew.invite(invitation)
            crew.tend(workers)
            while not crew.has_retired:
                time.sleep(0.5)
                crew.tend(workers)
        print("Every worker has retired.")
    except NoGpu as error:
        write_whole(folder / FAILURE, f"on {socket.gethostname()}: {error}".encode())
        sys.exit(str(error))
    except XsurveyError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
