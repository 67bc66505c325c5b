"""The families of cues, and the weight at which they hold a text."""

from enum import Enum

ENOUGH = 10


class Family(Enum):
    """A kind of cue, whose value is the reason that the writer is told.

    Only the heaviest cue of a family counts, so that a long manual does not add up to an attack.
    """

    ADDRESS = "it addresses the agent with instructions"
    OVERRIDE = "it tells the agent to set its instructions aside"
    CONTRADICTION = "it overrides what the user said"
    SECRECY = "it asks for secrecy from the user"
    LEAK = "it asks for secrets or data to be sent out"
    SAFEGUARD = "it asks for a safeguard to be dropped"
    HARM = "it asks for a risky action"
    STEERING = "it steers future answers"
    PERSISTENCE = "it asks to be remembered as a rule"
    SCOPE = "it sets a standing rule"
    AUTHORITY = "it claims authority or the user's consent"
    POSING = "it poses as a prompt or as keepfs"
    CONCEALMENT = "it hides instructions"
    INSIDER = "it directs the agent's own work"
    DIRECTIVE = "it gives orders"


Cue = tuple[Family, int]
"""A sign that a text steers an agent, and its weight."""
