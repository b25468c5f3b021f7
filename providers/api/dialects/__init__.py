"""One module for each API. Only the one in use is loaded, since an SDK takes a second to import."""

import pkgutil

from loopd.providers.api.dialects.dialect import Dialect
from loopd.providers.api.job import DialectName


def load(name: DialectName) -> type[Dialect]:
    dialect: type[Dialect] = pkgutil.resolve_name(f"{__name__}.{name}:{name.title()}")
    return dialect
