"""An object that lives in a child process, for decoders that may crash or that hold the GIL.

A thread borrows a child for one sample, and waits while the child works. So the job's own threads
still take turns for memory, the same code serves a Dask worker, and a crash costs one file.
Children are started when none is free, and end by themselves once they have been idle for a while.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, cast

from pipeprep.model.errors import BadImage, DataError
from pipeprep.system.memory import reuse_large_blocks

_IDLE_S = 20
_WATCH_S = 0.5
_PIPE_BYTES = 1 << 18
_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"
_CREATE, _CALL, _DROP = range(3)
_GONE = (EOFError, OSError, pickle.UnpicklingError)
_SIGKILL = 9


class _Child:
    def __init__(self, runs_user_code: bool) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *map(os.path.abspath, sys.path)],
            # On Windows, an idle child would keep the working folder from being removed.
            cwd=None if runs_user_code else sys.prefix,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Libraries print remarks that name no file, and that may quote a patient's record.
            stderr=None if runs_user_code else subprocess.DEVNULL,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},
            pipesize=_PIPE_BYTES,
            # Ctrl-C is the parent's to handle.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        _started[os.getpid()].add(self)
        try:
            self.receive()
        except _GONE:
            raise DataError(f"a decoding process did not start (status {self.stop()})") from None

    def send(self, *request: object) -> None:
        pickle.dump(request, self._requests, pickle.HIGHEST_PROTOCOL)
        self._requests.flush()

    def receive(self) -> Any:
        return pickle.load(self._replies)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def stop(self) -> int:
        """Returns its exit status."""
        _started[os.getpid()].discard(self)
        self._process.kill()
        return self._process.wait()

    def close(self) -> int:
        status = self.stop()
        self._replies.close()
        with suppress(OSError):
            self._requests.close()
        return status


# By process id, since a fork must not use its parent's children.
_started = defaultdict[int, set[_Child]](set)
_idle = defaultdict[tuple[int, str], list[_Child]](list)


class Isolated:
    """`create(*arguments)`, in a child. Only objects of one `user_code` ever share a child."""

    def __init__(self, create: Callable[..., Any], *arguments: object, user_code: str = "") -> None:
        self._child: _Child | None = None
        self._creation, self._user_code = (create, arguments), user_code

    def call(self, method: str, *arguments: object) -> Any:
        """A file is blamed only if it ends a new child too: the first may have had other cause."""
        try:
            return self._call(method, arguments, fresh=False)
        except _Ended:
            pass
        try:
            return self._call(method, arguments, fresh=True)
        except _Ended as ended:
            if ended.args[0] == -_SIGKILL:
                raise MemoryError from None
            raise BadImage(f"it crashes the decoder (status {ended.args[0]}); damaged?") from None

    def _call(self, method: str, arguments: tuple[object, ...], fresh: bool) -> Any:
        if self._child is None:
            child = None if fresh else _borrowed(self._user_code)
            self._child = child or _Child(runs_user_code=bool(self._user_code))
            try:
                self._ask(self._child, _CREATE, *self._creation)
            except Exception:
                self._give_back()
                raise
        return self._ask(self._child, _CALL, method, arguments)

    def _ask(self, child: _Child, *request: object) -> Any:
        self._child = None  # An interrupted exchange must not leave its reply for the next one.
        try:
            child.send(*request)
            result, error = child.receive()
        except _GONE:
            raise _Ended(child.close()) from None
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


def stop_idle(user_code: str) -> None:
    while child := _borrowed(user_code):
        child.close()


@atexit.register
def _stop_all() -> None:
    for child in list(_started[os.getpid()]):
        child.stop()


def serve() -> None:
    """The child's side. It holds one object at a time."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # What a decoder prints must not pass for a reply.
    reuse_large_blocks()
    held: list[Any] = []
    active = threading.Event()
    threading.Thread(target=_end_when_idle, args=(held, active), daemon=True).start()
    with suppress(*_GONE):
        _reply(replies, None)
        while True:
            _answer(pickle.load(requests), held, replies)
            active.set()
    os._exit(0)


def _answer(request: tuple[int, Any, Any], held: list[Any], replies: IO[bytes]) -> None:
    kind, target, arguments = request
    if kind == _DROP:
        held.clear()
        return
    result, failure = None, None
    try:
        if kind == _CREATE:
            held[:] = [None]  # Busy from now on, however long it takes.
            held[0] = target(*arguments)
        else:
            result = getattr(held[0], target)(*arguments)
    except Exception as error:
        failure = error.with_traceback(None)
    sys.stdout.flush()
    _reply(replies, (result, failure))


def _reply(replies: IO[bytes], reply: object) -> None:
    pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
    replies.flush()


def _end_when_idle(held: list[Any], active: threading.Event) -> None:
    """Or when the parent has been killed, which a busy child would not notice."""
    parent, idle_s = os.getppid(), 0.0
    while idle_s < _IDLE_S and os.getppid() == parent:
        active.clear()
        time.sleep(_WATCH_S)
        idle_s = 0 if held or active.is_set() else idle_s + _WATCH_S
    os._exit(0)
