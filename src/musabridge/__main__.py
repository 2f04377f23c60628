"""`python -m musabridge`."""

import sys

from musabridge.cli import main

sys.exit(main())
