"""One module for each API. Only the one in use is loaded, since an SDK takes a second to import."""

from loopd.providers.api.dialects.dialect import Dialect
from loopd.providers.api.dialects.lazy import import_sparingly
from loopd.providers.api.job import DialectName

_SDKS = {"messages": "anthropic", "responses": "openai", "chat": "openai"}


def load(name: DialectName) -> type[Dialect]:
    module = import_sparingly(f"{__name__}.{name}", _SDKS[name])
    found: type[Dialect] = getattr(module, name.title())
    return found
