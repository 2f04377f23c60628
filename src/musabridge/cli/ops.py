"""List the route that each ATen operator takes.

  torch_musa a kernel of torch_musa's
  mudnn      a kernel of musabridge's backend, which calls muDNN or muRAND
  kernel     one of musabridge's own device kernels, or a call of muBLAS, muFFT or muSOLVER
  composed   made on the device from other operators, by torch or by musabridge
  runtime    memory and views, which need only the runtime
  fallback   copied to the host, run there and copied back
  missing    has no kernel here, and none on the host

An operator still takes a later route for a dtype or argument that it lacks.
The JSON lists them all, in order, under `routes`.
"""

import argparse
import json

from musabridge.core.provider import AUTO


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the list as JSON")


def execute(args: argparse.Namespace) -> int:
    import musabridge

    musabridge.activate(AUTO)
    if musabridge.status()["provider"] in ("sdk", "emulator"):
        from musabridge.backend.routes import routes
    else:
        from musabridge.supplement.routes import routes

    operators = routes()
    if args.json:
        print(json.dumps({"operators": operators}, indent=2))
    else:
        for entry in operators:
            print(f"{entry['name']:<64} {entry['route']:<10} {' '.join(entry.get('dtypes', ()))}".rstrip())
    return 0
