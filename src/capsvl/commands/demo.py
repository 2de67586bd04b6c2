"""`capsvl demo`: the page, on loopback only."""

import os
from argparse import Namespace
from importlib.util import find_spec

from ..errors import InputError


def run(args: Namespace) -> int:
    if find_spec("gradio") is None:
        raise InputError('the page needs Gradio: in the checkout, run pip install ".[demo]"')
    os.environ |= {"GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_DISABLE_TELEMETRY": "1"}  # read on import
    from ..demo import LAUNCH_OPTIONS, build_page
    from .loading import load_predictor

    build_page(load_predictor(args)).launch(server_name="127.0.0.1", server_port=args.port, **LAUNCH_OPTIONS)
    return 0
