"""What every sandbox gets, whatever it starts from: its variables, and the files of `inside/`."""

import asyncio
import functools
from importlib.resources import files
from pathlib import Path

from sandloop.sandbox import cache
from sandloop.sandbox.network.gate import PORT
from sandloop.sandbox.network.registries import Registries
from sandloop.sandbox.plan import Plan
from sandloop.sandbox.supervisor import KIT, exports, quote

VENV = "/opt/venv"
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

_VARIABLES = {
    "HOME": "/root",
    "USER": "root",
    "LANG": "C.UTF-8",
    "TERM": "dumb",
    # Nothing may wait for a keyboard or a screen.
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "DEBIAN_FRONTEND": "noninteractive",
    "MPLBACKEND": "Agg",
    "PYTHONUNBUFFERED": "1",
    "PIP_BREAK_SYSTEM_PACKAGES": "1",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_ROOT_USER_ACTION": "ignore",
    "PIP_PROGRESS_BAR": "off",
    "GIT_CONFIG_SYSTEM": f"{KIT}/gitconfig",
    "APT_CONFIG": f"{KIT}/apt.conf",
}
_CERTIFICATE_VARIABLES = (
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
)
_APT = f"""
APT::Sandbox::User "root";
APT::Get::Assume-Yes "true";
Acquire::http::Pipeline-Depth "0";
Dpkg::Use-Pty "false";
Dpkg::Options:: "--force-unsafe-io";
Dpkg::Options:: "--force-confold";
Dpkg::Pre-Install-Pkgs:: "{KIT}/adopt";
"""


@functools.cache
def _scripts() -> dict[str, str]:
    return {path.name: path.read_text() for path in files("sandloop.sandbox").joinpath("inside").iterdir()}


async def kit_folder() -> Path:
    """The host folder that is mounted at `KIT`."""
    registries = Registries.current()

    def write(folder: Path) -> None:
        apt = _APT + registries.apt_options()
        if certificates := registries.certificates():
            apt += f'Acquire::https::CaInfo "{KIT}/ca.pem";\n'
        for name, text in {**_scripts(), "apt.conf": apt, "ca.pem": certificates}.items():
            (folder / name).write_text(text)
            (folder / name).chmod(0o755 if text.startswith("#!") else 0o644)

    key = cache.digest(_scripts(), _APT, registries.version)
    return await cache.layer(f"kit-{key}", lambda folder: asyncio.to_thread(write, folder), lambda: None)


def preamble(plan: Plan) -> str:
    """Bash that gives a process the sandbox's variables, limits on files and working folder."""
    registries = Registries.current()
    proxy, local = f"http://127.0.0.1:{PORT}", ",".join(plan.rules.own_hosts)
    network = {"http_proxy": proxy, "https_proxy": proxy, "no_proxy": local}
    variables = _VARIABLES | network | {name.upper(): value for name, value in network.items()} | registries.variables
    if registries.bundles:
        variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, f"{KIT}/ca.pem")
    variables |= plan.variables
    # The user's PATH only adds to ours, which the editor and the answer depend on.
    first = quote(f"{variables.pop('PATH')}:") if "PATH" in variables else ""
    path = f"export PATH={first}{KIT}:{VENV}/bin:$PATH:/root/.local/bin\n"
    limits = f"umask 022; ulimit -c 0; ulimit -f {plan.allowance.disk // 1024}\n"
    return f"{path}{exports(variables)}{limits}cd {quote(plan.folders.working_dir)}\n"
