"""The process that runs cells for `opvet check`: a worker or, with -j 0, the command itself."""

import faulthandler
import os
import pickle
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

from opvet.cells import CheckDetails
from opvet.checking.workers import heartbeat
from opvet.checking.workers.messages import BadInput, CellFinished, Ready
from opvet.checking.workers.request import Batch, CellListing, Collector, Request
from opvet.errors import UsageError
from opvet.processes.executor import Event
from opvet.processes.guest.wire import Wire
from opvet.results import Result, Status


class CellWorker:
    """Owns a request's cells, listed in batches, and runs them.

    The numeric libraries and the user's files load only here, where a crash can be reported.
    """

    def __init__(self, request: Request) -> None:
        from opvet.backends import cache
        from opvet.checking.workers.selection import select_cells

        # A file of checks, or a kernel, may change the folder.
        request = replace(request, scripts=request.scripts and request.scripts.absolute())
        self._folder = os.getcwd()
        cells, notes = select_cells(request)
        # A user's file may change a framework, and a device's compiler may change, unseen.
        catalogue = not request.files and all(cell.device == "cpu" for cell in cells)
        if catalogue and any(cell.target.backend.modes.get(cell.mode) for cell in cells):
            notes = [*notes, *filter(None, [cache.turn_on()])]
        if request.baseline and not request.shrinks_known:
            cells = [replace(cell, skip_shrinking=request.known_kinds(cell.id)) for cell in cells]
        self._request, self._cells = request, {cell.id: cell for cell in cells}
        together: dict[tuple[str, str], list[str]] = {}
        for cell in cells:
            # Backends and modes share a dtype's answers, and a user's dtypes share their findings.
            # The dtypes that are traced ahead share a run of the compiler, which saves more.
            all_dtypes = cell.target.is_user_kernel or cell.is_traced_ahead
            key = cell.target.name, "" if all_dtypes else cell.dtype.name
            together.setdefault(key, []).append(cell.id)
        batches = [
            Batch(ids, any(self._cells[name].target.options.huge for name in ids))
            for ids in together.values()
        ]
        self.listing = CellListing(batches, {cell.device_as_named for cell in cells}, notes)

    def run_here(self, collector: Collector) -> None:
        from opvet.checking.engine.cell import run_cells

        collector.expect(self.listing)
        for batch in self.listing.batches:
            cells = [self._cells[name] for name in batch.ids]
            for result in run_cells(cells, self._request.scripts, self._request.exhaustive):
                with chdir(self._folder):
                    collector.add(result)
                    collector.checkpoint()

    def serve(self, ids: Sequence[str], done: Mapping[str, Sequence[str]], replies: Wire) -> bool:
        """Run what is left of a batch. Tell whether this process is fit for another."""
        from opvet.checking.compare.findings import describe_error
        from opvet.checking.engine.cell import any_device_is_poisoned, run_cells

        cells = [self._cells[name] for name in ids]
        results = run_cells(cells, self._request.scripts, self._request.exhaustive, done)
        for cell in (cell for cell in cells if cell.id not in done):
            try:
                result = next(results)
                # A kernel that is known to crash, and did not, may have damaged the heap instead.
                damaging = Status.CRASH in self._request.known_kinds(cell.id)
                fit = not (any_device_is_poisoned() or (damaging and result.status.judged))
            except UsageError:
                raise
            except Exception as error:
                traceback.print_exc()
                reproduce = cell.target.reproduce(cell.id, cell.target.options.seed)
                message = f"the check itself raised {describe_error(error)}\nreproduce: {reproduce}"
                result = Result(
                    cell.id, Status.ERROR, 0, message, CheckDetails(reproduce=reproduce).encode()
                )
                fit = False
            _send(replies, CellFinished(result, retiring=not fit))
            if not fit:
                return False
        return True


def _send(replies: Wire, event: Event) -> None:
    sys.stdout.flush()
    replies.send(pickle.dumps(event))


def main(folder: str) -> None:
    """Answer the orders of a `WorkerChannel` until it hangs up."""
    for stream, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(fd := os.open(f"{folder}/{name}", os.O_WRONLY), stream)
        os.close(fd)
    orders = Wire(os.open(f"{folder}/orders", os.O_RDONLY))
    replies = Wire(os.open(f"{folder}/replies", os.O_WRONLY))
    heartbeat.keep_in(f"{folder}/activity")
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, all_threads=False, chain=True)
    request, sys.argv = pickle.loads(Path(folder, "request").read_bytes())
    try:
        work = CellWorker(request)
        # Paddle installs a handler of its own, which hangs if the heap is what was damaged.
        faulthandler.disable()
        faulthandler.enable(all_threads=False)
        _send(replies, Ready(work.listing))
        while (batches := orders.receive()) is not None:
            if not all(work.serve(ids, done, replies) for ids, done in batches):
                break
        else:
            return
    except UsageError as error:
        # Its own class may live beside NumPy, which the command does not load.
        _send(replies, BadInput(UsageError(error.message, error.hint)))
    except SystemExit as exit:
        os._exit(exit.code if isinstance(exit.code, int) else int(exit.code is not None))
    # A framework's clean-up can hang on a broken device.
    os._exit(0)
