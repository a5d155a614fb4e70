"""However often an async run is cancelled, no write of its lands after it has ended."""

import asyncio
import threading

import pytest

from durability.support import T
from stepgraph._effects import shield
from stepgraph.checkpoint.sqlite import SqliteSaver
from stepgraph.func import entrypoint, task
from stepgraph_plugins.checkpointers.sqlite import _tables


class Subclassed(SqliteSaver):
    def write(self, *args):
        super().write(*args)


class Held:
    """Holds the write with that number until it is released."""

    def __init__(self, monkeypatch, number):
        self.log, self.reached, self.released = [], threading.Event(), threading.Event()
        write = _tables.write

        def held(*args):
            if len(self.log) == number:
                self.reached.set()
                assert self.released.wait(60)
            write(*args)
            self.log.append("write")

        monkeypatch.setattr(_tables, "write", held)

    async def cancelling(self, call):
        """Cancel a call again and again while its write is held. Whether it ended meanwhile, and as cancelled."""
        run = asyncio.create_task(call)
        await asyncio.to_thread(self.reached.wait, 60)
        for _ in range(30):
            run.cancel()
            await asyncio.sleep(0)
        ended_early = run.done()
        self.released.set()
        await asyncio.wait([run])
        return ended_early, run.cancelled()


@pytest.mark.parametrize("saver_class", [SqliteSaver, Subclassed])
@pytest.mark.parametrize("number", range(3), ids=["the input", "a call's result", "the last step"])
def test_a_run_waits_for_its_write(saver_class, number, tmp_path, monkeypatch):
    monkeypatch.setattr(shield, "PATIENCE", 60)
    held = Held(monkeypatch, number)

    @task
    async def pay():
        return "paid"

    async def main(saver):
        @entrypoint(checkpointer=saver)
        async def flow(_):
            return await pay()

        return await held.cancelling(flow.ainvoke(1, T))

    with saver_class.from_conn_string(tmp_path / "runs.db") as saver:
        assert asyncio.run(main(saver)) == (False, True)
    assert len(held.log) > number


@pytest.mark.parametrize("saver_class", [SqliteSaver, Subclassed])
def test_a_write_that_has_begun_is_waited_for_when_patience_has_run_out(saver_class, tmp_path, monkeypatch):
    monkeypatch.setattr(shield, "PATIENCE", 0)
    held = Held(monkeypatch, 0)

    with saver_class.from_conn_string(tmp_path / "runs.db") as saver:
        flow = entrypoint(checkpointer=saver)(lambda _: 1)
        assert asyncio.run(held.cancelling(flow.ainvoke(1, T))) == (False, True)
