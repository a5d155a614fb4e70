"""Executors with one fault each, which the kit must find."""

import pickle
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count
from threading import Barrier, Semaphore, Thread

from stepgraph.executors import BaseExecutor
from stepgraph.testing import CheckpointerConformance, ExecutorConformance
from testing.rejection import laws, laws_proved, rejects

executor = partial(rejects, ExecutorConformance)


class OnTheSpot(BaseExecutor):
    def spawn(self, work):
        work()


class SmallPool(BaseExecutor):
    """Has fewer workers than it declares."""

    def __init__(self):
        self.workers = Semaphore(1)

    def spawn(self, work):
        def serve():
            with self.workers:
                work()

        super().spawn(serve)


class BlocksWhenFull(BaseExecutor):
    """Makes the caller wait for a free worker, even a caller that is the only worker."""

    def __init__(self):
        self.workers = Semaphore(1)

    def spawn(self, work):
        self.workers.acquire()
        super().spawn(lambda: (work(), self.workers.release()))


TestNoThread = executor("spawn_uses_another_thread", OnTheSpot, "caller's thread")
TestNoTimeout = executor("timeouts_fire", OnTheSpot, "should raise TimeoutError")
TestTooFewWorkers = executor("tasks_overlap_as_declared", SmallPool, "BrokenBarrierError|not ended", patience=0.5)
TestDeadlock = executor("nested_graphs_do_not_starve", BlocksWhenFull, "had not ended", patience=0.5)


class Remote(BaseExecutor):
    """Sound. Its workers are threads, which is enough to take the remote path."""

    remote = True

    def call(self, job, relay):
        return job.run(job.function, relay)

    def submit(self, job, relay):
        def serve():
            with suppress(InvalidStateError):  # it has been cancelled
                try:
                    future.set_result(self.call(job, relay))
                except Exception as error:
                    self.fail(future, error)

        future = Future()
        future.add_done_callback(lambda _: future.cancelled() and self.cancel(job))
        Thread(target=serve, daemon=True).start()
        return future

    def fail(self, future, error):
        future.set_exception(error)

    def cancel(self, job):
        job.cancel()


class TestTheSoundRemoteExecutorPasses(ExecutorConformance):
    def make(self):
        return Remote()


class DropsChunks(Remote):
    def call(self, job, relay):
        return super().call(job, lambda message: None)


class ReordersChunks(Remote):
    def call(self, job, relay):
        messages = []
        outcome = super().call(job, messages.append)
        for message in reversed(messages):
            relay(message)
        return outcome


class SendsCodeOnceByName(Remote):
    def __init__(self):
        self.functions = {}

    def call(self, job, relay):
        return job.run(self.functions.setdefault(job.node, job.function), relay)


class RemembersResults(Remote):
    """Takes every call of one node for the same job."""

    def __init__(self):
        self.futures = {}

    def submit(self, job, relay):
        return self.futures.setdefault(job.function, super().submit(job, relay))


class HasNoSubmit(BaseExecutor):
    remote = True


TestLostChunks = executor("chunks_arrive_in_order", DropsChunks, "The stream")
TestShuffledChunks = executor("chunks_arrive_in_order", ReordersChunks, r"The stream is \[49")
TestStaleCode = executor("each_node_runs_its_own_code", SendsCodeOnceByName, "'first'")
TestStaleResult = executor("each_node_runs_its_own_code", RemembersResults, "first one's result")
TestMixedRuns = executor("runs_at_once_stay_apart", RemembersResults, "The log")
TestMixedTasks = executor("fan_out_keeps_every_result_in_order", RemembersResults, "The log")
TestMixedAsyncTasks = executor("async_nodes_run", RemembersResults, "The result")
TestNoRetry = executor("retries", RemembersResults, "ConnectionError")
TestAnswerIgnored = executor("repeated_interrupts", RemembersResults, "open questions")
TestUnfinished = executor("async_nodes_run", HasNoSubmit, "must define submit")


class Pool(BaseExecutor):
    """Has room for all that it declares, twice over."""

    def __init__(self):
        self.pool = ThreadPoolExecutor(2 * self.concurrency)
        self.spawn, self.close = self.pool.submit, self.pool.shutdown


class RetriesFailedNodes(Remote):
    def call(self, job, relay):
        outcome = super().call(job, relay)
        return super().call(job, relay) if str(outcome).startswith("exception") else outcome


class RetriesCrashes(Remote):
    def call(self, job, relay):
        with suppress(Exception):
            return super().call(job, relay)
        return super().call(job, relay)


class ForgetsErrors(Remote):
    def fail(self, future, error):
        pass


class HidesErrors(Remote):
    def fail(self, future, error):
        future.set_result(None)


class ForgetsWhatCannotTravel(ForgetsErrors):
    def call(self, job, relay):
        return pickle.loads(pickle.dumps(super().call(job, relay)))


class NeverCancels(Remote):
    def cancel(self, job):
        pass


class HoldsMessages(Remote):
    def call(self, job, relay):
        messages = []
        outcome = super().call(job, messages.append)
        for message in messages:
            relay(message)
        return outcome


impatient = partial(executor, patience=4)

TestBoundedPool = impatient("work_may_wait_for_other_work", Pool, "no more started")
TestRunsAFailureAgain = executor("a_failed_node_runs_once", RetriesFailedNodes, "calls is 2")
TestRunsACrashAgain = executor("a_crashed_job_fails_its_future", RetriesCrashes, "run 2 times")
TestErrorDropped = impatient("a_crashed_job_fails_its_future", ForgetsErrors, "never completed")
TestErrorHidden = executor("a_crashed_job_fails_its_future", HidesErrors, "error was lost")
TestLostInTransit = impatient("what_cannot_travel_is_an_error", ForgetsWhatCannotTravel, "never completed")
TestNoCancel = impatient("cancelling_stops_the_job", NeverCancels, "went on")
TestHeldMessages = impatient("chunks_arrive_while_the_node_runs", HoldsMessages, "had not arrived")


class OverflowsItsQueue(Remote):
    def call(self, job, relay):
        sent = count()
        return super().call(job, lambda message: next(sent) < 1000 and relay(message))


class DropsLargeMessages(Remote):
    def call(self, job, relay):
        return super().call(job, lambda message: len(pickle.dumps(message)) < 1 << 20 and relay(message))


class KeepsOneRelay(Remote):
    """Passes every message to the relay of the latest job. Three jobs wait for each other, so that they overlap."""

    def __init__(self):
        self.everyone = Barrier(3)

    def call(self, job, relay):
        self.relay = relay
        self.everyone.wait()
        return super().call(job, self.relay)


TestOverflow = executor("no_message_is_too_large_or_too_many", OverflowsItsQueue, "has 1000 items")
TestTooLarge = executor("no_message_is_too_large_or_too_many", DropsLargeMessages, "has 1100 items")
TestCrossedWires = executor("streams_at_once_stay_apart", KeepsOneRelay, "three runs' streams")


def test_every_law_has_a_broken_plugin():
    """The laws of whole graphs are shared, and have their broken plugins among the checkpointers."""
    assert laws_proved(globals(), ExecutorConformance) >= laws(ExecutorConformance) - laws(CheckpointerConformance)
