"""Selects a session's model and effort, out of what the agent offers."""

from acp import AGENT_METHODS, RequestError
from acp.connection import Connection

from loopd.providers.acp.job import ClientJob
from loopd.providers.jsonlines import Fields, table, tables, text
from loopd.providers.report import emit

# Agents had this method before the protocol got its options, and many still have only this.
_SET_MODEL = "session/set_model"
_MOST_NAMED = 20


class OptionError(Exception):
    """The agent does not have the model or the effort that the config names."""


async def select(connection: Connection, session_id: str, session: Fields, job: ClientJob) -> None:
    """Apply the job's choices, and print the model. `session` is the reply that has opened it."""
    option, models = _option(session, "model"), table(session.get("models"))
    model = text(option.get("currentValue")) or text(models.get("currentModelId"))
    if job.model and option:
        model, reply = await _set_option(connection, session_id, option, "model", job.model)
        session = session | reply  # the efforts depend on the model
    elif job.model and models:
        offered = _names(tables(models.get("availableModels")), "modelId")
        model = _match(job.model, offered)
        request = {"sessionId": session_id, "modelId": model}
        await _send(connection, _SET_MODEL, request, f"the model {job.model!r}", offered)
    elif job.model:
        raise _not_offered("model")
    if model:
        emit("model", id=model)
    if job.effort:
        option = _option(session, "thought_level")
        if not option:
            raise _not_offered("effort")
        await _set_option(connection, session_id, option, "effort", job.effort)


def _option(session: Fields, category: str) -> Fields:
    options = tables(session.get("configOptions"))
    return next(
        (each for each in options if category in (each.get("category"), each.get("id"))), {}
    )


def _names(choices: list[Fields], key: str) -> dict[str, str]:
    """Return the name of each choice by its id. Choices may come in groups."""
    flat = [each for choice in choices for each in tables(choice.get("options")) or [choice]]
    return {text(each.get(key)): text(each.get("name")) for each in flat}


def _match(wanted: str, offered: dict[str, str]) -> str:
    """Return the id that a user means. An agent may accept one that it does not list."""
    found = [key for key, name in offered.items() if wanted in (name, key.partition("/")[2])]
    return found[0] if len(found) == 1 and wanted not in offered else wanted


async def _set_option(
    connection: Connection, session_id: str, option: Fields, what: str, wanted: str
) -> tuple[str, Fields]:
    offered = _names(tables(option.get("options")), "value")
    value = _match(wanted, offered)
    if value == option.get("currentValue"):
        return value, {}
    request = {"sessionId": session_id, "configId": option.get("id"), "value": value}
    method = AGENT_METHODS["session_set_config_option"]
    return value, await _send(connection, method, request, f"the {what} {wanted!r}", offered)


async def _send(
    connection: Connection, method: str, request: Fields, choice: str, offered: dict[str, str]
) -> Fields:
    try:
        return table(await connection.send_request(method, request))
    except RequestError as error:
        if request.get("value", request.get("modelId")) in offered:
            raise  # the choice is right, so the cause is another, such as a login
        names = [*list(offered)[:_MOST_NAMED], *(["..."] if len(offered) > _MOST_NAMED else [])]
        advice = f" Choose from: {', '.join(names)}." if names else ""
        raise OptionError(f"it refuses {choice} ({error}).{advice}") from error


def _not_offered(what: str) -> OptionError:
    return OptionError(
        f"it offers no choice of {what} through the protocol. Leave `{what}` out, or pass it with "
        f"{{{what}}} in the adapter's `command`."
    )
