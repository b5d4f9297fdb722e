"""When a file last changed, in nanoseconds. A copy or `touch` cannot set this time back."""

import os
import sys
import time

if sys.platform != "win32":

    def change_time(path: str, status: os.stat_result) -> int:
        return status.st_ctime_ns

else:
    import ctypes
    from ctypes import wintypes

    _READ_ATTRIBUTES, _SHARE_ALL, _OPEN_EXISTING, _BASIC_INFO = 0x80, 7, 3, 0
    _TICKS_BEFORE_1970 = 116_444_736_000_000_000  # of 100 ns, from 1601
    _kernel = ctypes.WinDLL("kernel32")
    _kernel.CreateFileW.restype = ctypes.c_ssize_t

    def change_time(path: str, status: os.stat_result) -> int:
        """Python's `st_ctime` is the time of creation here, so ask Windows itself."""
        handle = wintypes.HANDLE(
            _kernel.CreateFileW(path, _READ_ATTRIBUTES, _SHARE_ALL, None, _OPEN_EXISTING, 0, None)
        )
        info = (ctypes.c_int64 * 5)()  # created, read, written, changed, attributes
        known = _kernel.GetFileInformationByHandleEx(handle, _BASIC_INFO, info, ctypes.sizeof(info))
        _kernel.CloseHandle(handle)
        # A file that cannot be asked counts as just changed.
        return 100 * int(info[3] - _TICKS_BEFORE_1970) if known else time.time_ns()
