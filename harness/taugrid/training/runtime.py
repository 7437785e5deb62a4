"""What the environments of one plan share: a tool server, connections and an event loop."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import AsyncExitStack, suppress
from typing import Any, TypeVar

from taugrid.runner.episode import EpisodeRunner
from taugrid.runner.plan import RunPlan
from taugrid.runner.resources import open_episode_runner

Value = TypeVar("Value")

_RELEASE_TIMEOUT_SECONDS = 2

# Re-entrant, since the garbage collector may close an environment at any point.
_lock = threading.RLock()
_runtimes_by_plan: dict[RunPlan, "BackgroundRuntime"] = {}
_running_runtimes: set["BackgroundRuntime"] = set()
_inherited_runtimes: list["BackgroundRuntime"] = []


def _has_failed(task: asyncio.Task[Any]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)


class BackgroundRuntime:
    """An event loop on its own thread, so the caller may have a running loop or none, and may block."""

    def __init__(self, plan: RunPlan) -> None:
        self._plan = plan
        self._reference_count = 0
        self._loop = asyncio.new_event_loop()
        self._stack = AsyncExitStack()
        self._start_task: asyncio.Task[EpisodeRunner] | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._stop_requested = asyncio.Event()
        self._stopped: Future[None] = Future()
        self._stopped.set_running_or_notify_cancel()
        self._thread = threading.Thread(target=self._run_loop, name="taugrid-runtime", daemon=True)
        _running_runtimes.add(self)
        self._thread.start()

    @classmethod
    def acquire_shared(cls, plan: RunPlan) -> "BackgroundRuntime":
        with _lock:
            runtime = _runtimes_by_plan[plan] = _runtimes_by_plan.get(plan) or cls(plan)
            runtime._reference_count += 1
            return runtime

    @property
    def running(self) -> bool:
        """False in a forked process, which has no copy of the thread."""
        return self in _running_runtimes

    def release_shared(self, cleanup: Coroutine[Any, Any, None]) -> Future[None]:
        """Run `cleanup`, and release one reference. Releasing the last one shuts the runtime down."""

        async def run_cleanup() -> bool:
            try:
                # A frozen tool server would delay it through every retry. The shutdown cancels what remains.
                with suppress(TimeoutError):
                    await asyncio.wait_for(cleanup, _RELEASE_TIMEOUT_SECONDS)
            finally:
                with _lock:
                    self._reference_count -= 1
                    if is_last := not self._reference_count:
                        _runtimes_by_plan.pop(self._plan, None)
            return is_last

        def complete_release(cleanup_result: Future[bool]) -> None:
            if cleanup_result.cancelled() or cleanup_result.exception() or not cleanup_result.result():
                released.set_result(None)
            else:
                self._stopped.add_done_callback(lambda _: released.set_result(None))
                self._request_stop()

        released: Future[None] = Future()
        released.set_running_or_notify_cancel()
        self.submit_coroutine(run_cleanup()).add_done_callback(complete_release)
        return released

    def submit_coroutine(self, coroutine: Coroutine[Any, Any, Value]) -> Future[Value]:
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def create_task(self, coroutine: Coroutine[Any, Any, Value]) -> asyncio.Task[Value]:
        """Create a task that is cancelled before the connections close."""
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        if self._stop_requested.is_set():
            task.cancel()
        return task

    async def get_episode_runner(self) -> EpisodeRunner:
        """Concurrent callers share one start-up. After a failure, the next call retries it."""
        if self._start_task is None or _has_failed(self._start_task):
            self._start_task = self.create_task(
                self._stack.enter_async_context(open_episode_runner(self._plan))
            )
            self._start_task.add_done_callback(_has_failed)  # Every caller may have been cancelled.
        return await asyncio.shield(self._start_task)

    async def _serve_until_stopped(self) -> None:
        async with self._stack:
            await self._stop_requested.wait()
            # Not all tasks: a subprocess that is starting never ends if asyncio's task for it is cancelled.
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _run_loop(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._serve_until_stopped())
        finally:
            _running_runtimes.discard(self)
            self._stopped.set_result(None)

    def _shut_down(self) -> None:
        _running_runtimes.discard(self)  # So that nothing more is submitted.
        self._request_stop()
        self._thread.join()

    def _request_stop(self) -> None:
        with suppress(RuntimeError):  # Its loop is closed already.
            self._loop.call_soon_threadsafe(self._stop_requested.set)


@atexit.register
def _shut_down_all() -> None:
    _runtimes_by_plan.clear()
    for runtime in list(_running_runtimes):
        runtime._shut_down()


def _reset_after_fork() -> None:
    global _lock
    _lock = threading.RLock()
    # Kept, since collecting one would finalize the parent's episodes and its server.
    _inherited_runtimes.extend(_running_runtimes)
    _running_runtimes.clear()
    _runtimes_by_plan.clear()


os.register_at_fork(after_in_child=_reset_after_fork)
