"""Tensors between processes at memory speed, and checkpoints that real frameworks open."""

from pinbell._arrays import Framework, Spec
from pinbell._callbacks import Registration, register_callback, serve_slices
from pinbell._checkpoints import Builder, Reader, load, save
from pinbell._core import BadCheckpoint, GroupChanged, Resources, Role, Roster, Unavailable
from pinbell._core import version as __version__
from pinbell._groups import Group
from pinbell._slices import Client, Draft, Selector, Server, Snapshot

__all__ = [
    "BadCheckpoint",
    "Builder",
    "Client",
    "Draft",
    "Framework",
    "Group",
    "GroupChanged",
    "Reader",
    "Registration",
    "Resources",
    "Role",
    "Roster",
    "Selector",
    "Server",
    "Snapshot",
    "Spec",
    "Unavailable",
    "__version__",
    "load",
    "register_callback",
    "save",
    "serve_slices",
]
