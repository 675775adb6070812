"""`python -m fastload`, which is also how torchrun starts it."""

import sys

from fastload._tools.cli import main

sys.exit(main())
