"""Deflate and CRC32C from the fastest libraries, or stand-ins on Windows for ARM.

ISA-L and google-crc32c have no wheels there. What is read is the same either way.
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

__all__ = ["crc32c", "gzip", "inflater", "zlib"]

if TYPE_CHECKING or find_spec("isal"):
    from isal import igzip as gzip
    from isal import igzip_lib
    from isal import isal_zlib as zlib

    def inflater() -> Any:
        """Like `zlib.decompressobj`, and quicker for one large call."""
        return igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
else:
    import gzip
    import zlib

    inflater = zlib.decompressobj

if find_spec("google_crc32c"):
    from google_crc32c import extend as crc32c
else:
    from fastcrc.crc32 import iscsi

    def crc32c(so_far: int, data: bytes) -> int:
        return int(iscsi(data, so_far))
