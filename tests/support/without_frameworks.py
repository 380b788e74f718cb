"""A pytest plugin that makes an environment look as if no framework were installed."""

import sys

sys.modules.update(tensorflow=None, torch=None)
