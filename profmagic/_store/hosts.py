"""Colab, Google Drive and Kaggle."""

from __future__ import annotations

import os
import sys
from pathlib import Path

HOW_TO_MOUNT = "from google.colab import drive; drive.mount('/content/drive')"

_USUAL_MOUNT_POINTS = (Path("/content/drive"), Path("/content/gdrive"))
_DRIVE_FOLDERS = ("MyDrive", "My Drive", "Shareddrives", "Shared drives")


def on_kaggle() -> bool:
    return "KAGGLE_KERNEL_RUN_TYPE" in os.environ


def on_colab() -> bool:
    """Kaggle builds on Colab's image, so Colab's variables and package prove nothing."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    classes = type(shell).__mro__
    return not on_kaggle() and any(each.__module__.startswith("google.colab") for each in classes)


def drive_mounts() -> list[Path]:
    """From the mount table: a folder called MyDrive is no proof."""
    if sys.platform != "linux":
        return []
    import psutil  # Slow to import, and opening a file by its full path does not need it.

    partitions = psutil.disk_partitions(all=True)
    return [Path(each.mountpoint) for each in partitions if each.fstype == "fuse.drive"]


def is_on_drive(path: Path) -> bool:
    return any(path.is_relative_to(mount) for mount in drive_mounts())


def is_under_unmounted_drive(path: Path) -> bool:
    """Anything made there would block mounting, and sit on the disposable disk."""
    usual = any(path.is_relative_to(mount) for mount in _USUAL_MOUNT_POINTS)
    looks_like_drive = usual or (on_colab() and any(part in _DRIVE_FOLDERS for part in path.parts))
    return looks_like_drive and not is_on_drive(path)
