"""Bayesian A/B tests with the prior on the lift."""

import lazy_loader

from bettest import views as display
from bettest.tasks.result import Result
from bettest.values.version import VERSION

__version__ = VERSION

# The public names are listed in __init__.pyi, and each is imported when first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

Result.display = display
