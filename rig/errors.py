"""Exceptions that the command line reports as a message and an exit status, without a traceback."""

from importlib.util import find_spec


class Error(Exception):
    """Base class of the errors that have a user-facing message and an exit status."""

    exit_status: int


class InputError(Error, ValueError):
    """A file, option or argument is invalid. Nothing was played or overwritten."""

    exit_status = 2


class RigError(Error):
    """A link, instrument, emulator or disk failed. This is not a failure of the relay under test."""

    exit_status = 4


def require_extra(module: str, extra: str, purpose: str) -> None:
    """Raise InputError, with the command that installs `extra`, if the optional `module` is missing."""
    if find_spec(module) is None:
        raise InputError(f'{purpose} needs the "{extra}" extra. {_format_install_instruction(extra)}')


def _format_install_instruction(extra: str) -> str:
    """Return how to install `extra` from the source of this installation, which `direct_url.json` records."""
    import json
    from importlib.metadata import PackageNotFoundError, distribution

    clone_instruction = f'In your clone of rig, run: pip install ".[{extra}]"'
    try:
        direct_url_text = distribution("relay-rig").read_text("direct_url.json")
    except PackageNotFoundError:
        return clone_instruction
    match json.loads(direct_url_text or "{}"):
        case {"dir_info": _}:
            return clone_instruction
        case {"url": url, "vcs_info": {"vcs": vcs, "commit_id": commit_id}}:
            source = f" @ {vcs}+{url}@{commit_id}"
        case {"url": url}:
            source = f" @ {url}"
        case _:  # An installation from a package index has no direct URL.
            source = ""
    return f'Run: pip install "relay-rig[{extra}]{source}"'
