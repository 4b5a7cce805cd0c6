"""Filesystems, and directories with a size limit."""
