"""Which memories their authors keep from other agents."""

from collections.abc import Iterable, Mapping

from keepfs.model.record import RESTRICTED, Event


def readers_of(events: Iterable[Event]) -> dict[str, tuple[str, ...]]:
    """For each memory that only some agents may read: which. Its latest restriction holds."""
    in_order = sorted((event for event in events if event.action == RESTRICTED), key=lambda event: event.at)
    latest = {event.memory: event.names for event in in_order}
    return {memory_id: readers for memory_id, readers in latest.items() if readers}


def hidden_from(agent: str, readers: Mapping[str, tuple[str, ...]]) -> list[str]:
    return [memory_id for memory_id, named in readers.items() if agent not in named]
