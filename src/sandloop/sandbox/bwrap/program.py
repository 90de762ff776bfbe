"""Finding a bubblewrap that works here, or the reason why there is none."""

import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import platformdirs

from sandloop.sandbox.bwrap import launcher
from sandloop.sandbox.machine import UnavailableError
from sandloop.sandbox.pipes import Tap, Transcript
from sandloop.sandbox.seccomp import ARCHITECTURES

OLDEST = (0, 11)  # The first with overlays.
SYSTEM_TREES = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32")
_INSTALL = "install bubblewrap 0.11 or later (scripts/setup-bwrap does, or conda-forge's package)"
_SWITCHES = {
    "kernel/apparmor_restrict_unprivileged_userns": (
        "1",
        "AppArmor forbids it user namespaces; give it a profile with `sudo scripts/setup-bwrap`, or run "
        "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`",
    ),
    "kernel/unprivileged_userns_clone": ("0", "run `sudo sysctl kernel.unprivileged_userns_clone=1`"),
    "user/max_user_namespaces": ("0", "run `sudo sysctl user.max_user_namespaces=15000`"),
}


def find() -> str:
    """The path of a bubblewrap that is new enough."""
    return _find(os.environ.get("PATH", os.defpath))


@cache
def _find(search_path: str) -> str:
    if sys.platform != "linux" or platform.machine() not in ARCHITECTURES:
        raise UnavailableError("bubblewrap needs Linux on x86-64 or 64-bit Arm", "use Docker or Podman")
    places = [*search_path.split(":"), str(platformdirs.user_data_path("sandloop") / "bin")]
    found = list(dict.fromkeys(filter(None, (shutil.which("bwrap", path=place) for place in places))))
    for path in found:
        if version(path) >= OLDEST:
            return os.path.realpath(path)
    if found:
        raise UnavailableError(f"{found[0]} is too old to mount overlays", _INSTALL)
    raise UnavailableError("bubblewrap is not installed", _INSTALL)


@cache
def version(path: str) -> tuple[int, ...]:
    text = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
    return tuple(map(int, re.findall(r"\d+", text)))


def unavailable(complaint: str) -> UnavailableError:
    """Explain what bubblewrap said when it failed to start."""
    problem = f"bubblewrap cannot start a sandbox ({complaint.removeprefix('bwrap: ')})"
    if re.search("overlay|source path", complaint):
        cure = (
            "it needs Linux 5.14 or later, and SANDLOOP_CACHE_DIR on a local disk (ext4, XFS, Btrfs), not under /root"
        )
        return UnavailableError(problem, cure)
    for name, (forbidding, cure) in _SWITCHES.items():
        switch = Path("/proc/sys", name)
        if switch.exists() and switch.read_text().strip() == forbidding:
            return UnavailableError(problem, cure)
    return UnavailableError(problem, "allow user namespaces (in a container: --privileged), or use Docker or Podman")


async def chore(script: str, *mounts: str) -> str:
    """Run the host's own tools on a sandbox's files, with nothing else in their reach. Gives what they print."""
    argv = [find(), "--unshare-all", "--unshare-user", "--die-with-parent", "--uid", "0", "--cap-add", "ALL"]
    for name in SYSTEM_TREES:
        argv += ["--ro-bind-try", f"/{name}", f"/{name}"]
    argv += [*mounts, "--proc", "/proc", "--setenv", "PATH", "/usr/bin:/bin", "sh", "-c", script]
    said, (reading, writing) = Transcript(), os.pipe()
    tap = Tap(reading, said.add)
    try:
        with open(os.devnull) as nothing, open(writing, "wb"):
            await launcher.start(argv, [nothing.fileno(), writing, writing])
        await tap.ended
    finally:
        tap.close()
    return said.text().strip()
