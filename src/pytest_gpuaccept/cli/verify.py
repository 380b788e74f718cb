"""`gpuaccept verify DIR --signers FILE`: exit 0 only for a signed pass on real hardware."""

import argparse
from pathlib import Path

from pytest_gpuaccept.record.result import EXIT_CODES
from pytest_gpuaccept.reports.printing import plain_refusals, say
from pytest_gpuaccept.reports.signing import Rejected, verify
from pytest_gpuaccept.reports.words import headline


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a signed run's folder")
    parser.add_argument(
        "--signers",
        type=Path,
        required=True,
        metavar="FILE",
        help="whom you trust, in OpenSSH's allowed_signers format",
    )


@plain_refusals()
def run(arguments: argparse.Namespace) -> int:
    try:
        vouched = verify(arguments.folder, arguments.signers.expanduser())
    except Rejected as reason:
        say([f"REJECTED: {reason}."])
        return EXIT_CODES["fail"]
    result = vouched.result
    say([f"Signed by {vouched.signer}, and unchanged since. Of {result.hostname} it says:"])
    say([headline(result)])
    return result.exit_code
