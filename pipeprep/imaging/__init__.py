"""Bytes to pixels to bytes, under a frozen Recipe. Nothing here touches a file."""
