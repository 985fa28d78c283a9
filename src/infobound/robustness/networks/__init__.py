"""Everything that needs torch. Importing any of it without the extra says how to install it."""

from infobound.errors import import_extra

import_extra("torch", "torch")
