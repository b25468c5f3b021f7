"""The base of every value that the journal stores."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, PlainSerializer, SerializationInfo

from loopd.common.redaction import Secrets


class Record(BaseModel):
    """An immutable value. A field added later needs a default, so that old journals still load.

    Stored names never change. A field that is renamed keeps its stored name as its alias.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def replace(self, **changes: Any) -> Self:
        """Return a copy with some fields changed."""
        unknown = changes.keys() - self.__dict__.keys()
        if unknown:
            raise TypeError(f"{type(self).__name__} has no field {min(unknown)}")
        return self.model_copy(update=changes)

    def masked(self, secrets: Secrets) -> Self:
        """Return the value as the journal would give it back."""
        return self.model_validate(self.model_dump(context=secrets))


def storable(text: str) -> str:
    """Replace lone surrogates, which undecodable arguments and JSON escapes can bring in."""
    return text.encode("utf-8", "replace").decode()


def _masked(value: Any, info: SerializationInfo) -> Any:
    if isinstance(value, str):
        return storable(info.context.mask(value) if isinstance(info.context, Secrets) else value)
    if isinstance(value, dict):
        return {key: _masked(item, info) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_masked(item, info) for item in value]
    return value


# Text from people, agents or programs. The journal masks secrets in fields of these types, and
# leaves loopd's own names, paths and hashes alone, since masking would break those. Such text is
# only shown. A path that a decision depends on is a `MaskedPath`.
MaskedText = Annotated[str, PlainSerializer(_masked)]
MaskedTable = Annotated[dict[str, Any], PlainSerializer(_masked)]
