"""Whether a sentence, a bullet or a paragraph limits the one before it, so that neither may be shown alone.

Markup cannot tell this. A match only ever keeps more text together, so a wrong one costs a few words and no sense.
"""

from __future__ import annotations

import re
from functools import cache

# In each language: "but", "except", "otherwise" and "in that case".
_WORDS = (
    r"but|excepto?|exceptions?(?=[*_]*:| to )|(?:the|one) (?:\w+ )?exceptions? (?:is|are|to)"
    r"|unless|however|otherwise|instead|only (?:if|when|in)"
    r"|in (?:th(?:is|at|ese|ose)|such(?: a)?) (?:case|situation)s?|if (?:so|not)"
    r"|th(?:is|at)(?: rule)? (?:(?:only )?applies|does(?: not|n['’]t) apply)"
    r"|aber|außer|ausser|ausnahmen?|es sei denn|jedoch|allerdings|sonst|andernfalls|in diesem fall|maar|behalve|tenzij"
    r"|mais(?= )|sauf|à moins|cependant|toutefois|sinon|dans ce cas|tranne|eccetto|altrimenti|in (?:tal|questo) caso"
    r"|pero|salvo|excepci[oó]n\w*|a menos que|sin embargo|de lo contrario|en est?e caso"
    r"|mas|exceto|exceç\w+|porém|no entanto|caso contrário|nes[st]e caso|ale|chyba że|wyjąt\w+|z wyjątkiem"
    r"|но|але|кроме|крім|однако|проте|иначе|інакше|исключени\w|виняток|за исключением|в (?:этом|таком|противном) случае"
)
_UNSPACED = (
    "但|除非|除了|否则|否則|不过|不過|然而|例外|此时|此時|在?[这這][种種]情[况況]"
    "|ただし|しかし|[そこ]の場合|それ以外|단,|다만|하지만|그러나|예외|이 경우"
)


def limits_what_precedes(text: str, start: int = 0) -> bool:
    """Whether what begins at `start`, after any bullet or other marks, opens as an exception or a special case does."""
    return bool(_opening().match(text, start, start + 120))


@cache
def _opening() -> re.Pattern[str]:
    return re.compile(rf"(?i)(?>[^\w`#|]|_|\d+[.)]\s)*+(?:(?:{_WORDS})(?![\w-])|{_UNSPACED})")
