"""An object that lives in a child process, for decoders that may crash or that hold the GIL.

A thread borrows a child for one sample, and waits while the child works. So the job's own threads
still take turns for memory, the same code serves a Dask worker, and a crash costs one file.
Children are started when none is free, and end by themselves once they have been idle for a while.

loky's pool cannot do this. When one of its workers dies, it fails every pending task and cannot say
which file was the cause. It cannot end one stuck task, nor send several calls to one worker, which
keeps a large decoded image there between them.

A decoder that is stuck may hold the GIL, so whatever ends its child must work without Python.
"""

import atexit
import faulthandler
import os
import pickle
import re
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import IO, Any, cast

from pipeprep.model import limits
from pipeprep.model.errors import BadImage, DataError, UsageError
from pipeprep.system.memory import reuse_large_blocks

_IDLE_S = 20
_WATCH_S = 0.5
_PIPE_BYTES = 1 << 18
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve(%d, %d)"
_LIMIT_VARIABLE = "PIPEPREP_DECODE_SECONDS"
_CREATE, _CALL, _DROP = range(3)
_GONE = (EOFError, OSError, pickle.UnpicklingError)
_SIGKILL = 9


class _Child:
    def __init__(self, user_code: str) -> None:
        self.user_code, self.limit_s, self.was_stopped = user_code, _limit_s(), False
        lifeline, held_end = os.pipe()
        self._lifeline = open(held_end, "wb")  # noqa: SIM115
        start = _START % (self.limit_s, lifeline)
        self._process = subprocess.Popen(
            [sys.executable, "-c", start, *map(os.path.abspath, sys.path)],
            pass_fds=[lifeline] if sys.platform == "linux" else [],
            # On Windows, an idle child would keep the working folder from being removed.
            cwd=None if user_code else sys.prefix,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Libraries print remarks that name no file, and that may quote a patient's record.
            stderr=None if user_code else subprocess.DEVNULL,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            pipesize=_PIPE_BYTES,
            # Ctrl-C is the parent's to handle.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        os.close(lifeline)
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        _started[os.getpid()].add(self)
        try:
            self.receive()
        except _GONE:
            raise DataError(f"a decoding process did not start (status {self.close()})") from None

    def send(self, *request: object) -> None:
        pickle.dump(request, self._requests, pickle.HIGHEST_PROTOCOL)
        self._requests.flush()

    def receive(self) -> Any:
        return pickle.load(self._replies)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> int:
        """End it, and any program that its decoder started. Returns its exit status."""
        _started[os.getpid()].discard(self)
        if sys.platform != "win32" and not self.was_stopped:
            with suppress(OSError):
                os.killpg(self._process.pid, _SIGKILL)
        self.was_stopped = True
        self._process.kill()
        return self._process.wait()

    def close(self) -> int:
        status = self.stop()
        self._replies.close()
        self._lifeline.close()
        with suppress(OSError):
            self._requests.close()
        return status


def _limit_s() -> int:
    given = os.environ.get(_LIMIT_VARIABLE) or str(limits.DECODE_SECONDS)
    if not re.fullmatch("[1-9][0-9]{0,5}", given):
        raise UsageError(f"{_LIMIT_VARIABLE} takes a whole number from 1 to 999999, not {given!r}")
    return int(given)


def _past_limit() -> BadImage:
    return BadImage(
        f"the decoder did not finish in {_limit_s()} s; damaged? "
        f"To wait longer, set {_LIMIT_VARIABLE}"
    )


# By process id, since a fork must not use its parent's children.
_started = defaultdict[int, set[_Child]](set)
_idle = defaultdict[tuple[int, str], list[_Child]](list)
# A job may open one file for its depth, for its size and for each output, but waits only once.
_too_slow: set[int] = set()


class Isolated:
    """Stands for `create(files, *arguments)`, whose methods are called in a child.

    Only objects of one `user_code` share a child.
    """

    def __init__(
        self, create: Callable[..., Any], files: Sequence[bytes], *arguments: object, user_code: str
    ) -> None:
        self._child: _Child | None = None
        self._files, self._user_code = files, user_code
        self._creation = create, (files, *arguments)

    def _attempt(self) -> int:
        return hash((self._user_code, _limit_s(), *self._files))

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call_or_blame, method)

    def _call_or_blame(self, method: str, *arguments: object) -> Any:
        """A file is blamed only if it ends a new child too: the first may have had other cause."""
        with suppress(_Ended):
            return self._call(method, arguments, fresh=False)
        try:
            return self._call(method, arguments, fresh=True)
        except _Ended as ended:
            if ended.args[0] == -_SIGKILL:
                raise MemoryError from None
            raise BadImage(f"it crashes the decoder (status {ended.args[0]}); damaged?") from None

    def _call(self, method: str, arguments: tuple[object, ...], fresh: bool) -> Any:
        if _too_slow and self._attempt() in _too_slow:
            raise _past_limit()
        if self._child is None:
            child = None if fresh else _borrowed(self._user_code)
            self._child = child or _Child(self._user_code)
            try:
                self._ask(self._child, _CREATE, *self._creation)
            except Exception:
                self._give_back()
                raise
        return self._ask(self._child, _CALL, method, arguments)

    def _ask(self, child: _Child, *request: object) -> Any:
        self._child = None  # An interrupted exchange must not leave its reply for the next one.
        began = time.monotonic()
        try:
            child.send(*request)
            result, error = child.receive()
        except _GONE:
            was_stopped, status = child.was_stopped, child.close()
            if was_stopped:
                raise DataError("the job has ended") from None
            if time.monotonic() - began < child.limit_s:
                raise _Ended(status) from None
            _too_slow.add(self._attempt())
            raise _past_limit() from None
        self._child = child
        if error is not None:
            try:
                raise error
            finally:
                del error  # Or its traceback would keep this object, and the child, in a cycle.
        return result

    def _give_back(self) -> None:
        child, self._child = self._child, None
        if child:
            with suppress(OSError):
                child.send(_DROP, None, ())
            _idle[os.getpid(), self._user_code].append(child)

    def __del__(self) -> None:
        self._give_back()


class _Ended(Exception):
    """A child has ended, with this exit status."""


def _borrowed(user_code: str) -> _Child | None:
    with suppress(IndexError):
        while (child := _idle[os.getpid(), user_code].pop()).has_ended():
            child.close()
        return child
    return None


def stop_children(user_code: str) -> None:
    """A busy one is closed by the thread that waits for it."""
    while child := _borrowed(user_code):
        child.close()
    for child in list(_started[os.getpid()]):
        if child.user_code == user_code:
            child.stop()


@atexit.register
def _stop_all() -> None:
    for child in list(_started[os.getpid()]):
        child.stop()


def serve(limit_s: int, lifeline: int) -> None:
    """The child's side. It holds one object at a time."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(nowhere := os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)  # What a decoder prints must not pass for a reply.
    _end_when_closed(lifeline)
    reuse_large_blocks()
    server = _Server(replies)
    threading.Thread(target=server.watch, args=(limit_s, nowhere), daemon=True).start()
    with suppress(*_GONE):
        server.reply(None)
        while True:
            server.answer(*pickle.load(requests))
    os._exit(0)


def _end_when_closed(lifeline: int) -> None:
    """Have the kernel kill this process group once the parent's end of the pipe is gone."""
    if sys.platform == "linux" and lifeline > 2:  # A standard stream would have replaced it.
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, _SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


class _Server:
    def __init__(self, replies: IO[bytes]) -> None:
        self._replies = replies
        self._held: list[Any] = []
        self._is_busy, self._last_answer = False, time.monotonic()

    def answer(self, kind: int, target: Any, arguments: Any) -> None:
        if kind == _DROP:
            self._held.clear()
            return
        result, failure, self._is_busy = None, None, True
        try:
            if kind == _CREATE:
                self._held[:] = [None]  # In use from now on, however long it takes.
                self._held[0] = target(*arguments)
            else:
                result = getattr(self._held[0], target)(*arguments)
        except Exception as error:
            failure = error.with_traceback(None)
        self._is_busy, self._last_answer = False, time.monotonic()
        sys.stdout.flush()
        self.reply((result, failure))

    def reply(self, reply: object) -> None:
        pickle.dump(reply, self._replies, pickle.HIGHEST_PROTOCOL)
        self._replies.flush()

    def watch(self, limit_s: int, nowhere: int) -> None:
        """End the process when it has long been idle, has lost its parent, or is stuck.

        faulthandler's timer needs no GIL. It is put off at each look, unless one call is still on.
        """
        parent, seen = os.getppid(), None
        while os.getppid() == parent:
            if not self._held and time.monotonic() > self._last_answer + _IDLE_S:
                break
            if not self._is_busy or seen != self._last_answer:
                seen = self._last_answer
                faulthandler.dump_traceback_later(limit_s + 2 * _WATCH_S, file=nowhere, exit=True)
            time.sleep(_WATCH_S)
        os._exit(0)
