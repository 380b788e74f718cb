"""`gpuaccept sign DIR --key FILE`: vouch for a run with an SSH key."""

import argparse
from pathlib import Path

from pytest_gpuaccept.reports.printing import plain_refusals, say
from pytest_gpuaccept.reports.signing import SIGNATURE_NAME, sign
from pytest_gpuaccept.reports.words import headline


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a run's folder")
    parser.add_argument(
        "--key",
        type=Path,
        required=True,
        metavar="FILE",
        help="an SSH private key, or the public key of one in ssh-agent",
    )


@plain_refusals()
def run(arguments: argparse.Namespace) -> int:
    # A shell leaves the ~ of --key=~/.ssh/id_ed25519 alone.
    result = sign(arguments.folder, arguments.key.expanduser())
    say([headline(result), f"Signed: {arguments.folder / SIGNATURE_NAME}"])
    return 0
