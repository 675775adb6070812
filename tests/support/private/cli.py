from fastload._tools.cli import checks, contest, main
from fastload._tools.cli.photos import NATURAL_COLOUR, photo_like
