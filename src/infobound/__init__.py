"""How good can any model get on your data, and how far is yours from that?"""

import lazy_loader

from infobound.interrupts import deferred as _deferred
from infobound.version import __version__ as __version__

# The public names are listed in __init__.pyi. Each loads on first use, which keeps start-up short.
_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _deferred()(_load)
