"""`python -m pytest_gpuaccept` is the `gpuaccept` command."""

import sys

from .cli import main

sys.exit(main())
