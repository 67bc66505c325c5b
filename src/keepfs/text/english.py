"""What keepfs knows of English. Other languages have no stop words here, and `stemmers.py` has their stems."""

STOP_WORDS = frozenset(
    """
    a about above after again all also am an and any are aren't as at be because been before being below
    between both but by can can't could couldn't d did didn't do does doesn't doing don't done down during each
    either else ever few for from further had hadn't has hasn't have haven't having he her here hers herself
    him himself his how i if in into is isn't it its itself just ll m many me might more most much must my
    myself no nor not now of off on once only or other our ours ourselves out over own please re s same shall
    she should shouldn't so some such t than that the their theirs them themselves then there these they this
    those through to too under until up us ve very was wasn't we were weren't what when where whether which
    while who whom whose why will with won't would wouldn't you your yours yourself yourselves
    """.split()  # noqa: SIM905
)

# The stop words that are seldom words of another language too.
TELLTALES = frozenset(word for word in STOP_WORDS if len(word) > 2).difference(
    ["all", "also", "are", "been", "can", "for", "had", "has", "her", "most", "not", "out", "over", "was", "will"]
)

# Irregular forms, each after its base. The stemmer only strips suffixes, so it cannot find these.
# Forms that are also common words of their own (left, bit) are not listed.
_IRREGULAR = """
    become became; begin began begun; break broke broken; bring brought; build built; buy bought; catch caught;
    child children; choose chose chosen; come came; draw drew drawn; drink drank; drive drove driven;
    eat ate eaten; fall fell fallen; feel felt; fight fought; find found; fly flew flown; foot feet;
    forget forgot forgotten; freeze froze frozen; get got gotten; give gave given; go went gone goes;
    grow grew grown; hear heard; hide hid hidden; hold held; index indices; keep kept; know knew known;
    lead led; learn learnt; lose lost; make made; man men; mean meant; meet met; pay paid; person people;
    ride rode ridden; run ran; say said; see saw seen; sell sold; send sent; shoot shot; show shown;
    sing sang sung; sit sat; sleep slept; speak spoke spoken; spend spent; stand stood; steal stole stolen;
    swim swam; take took taken; teach taught; tell told; think thought; throw threw thrown;
    understand understood; wake woke; wear wore worn; win won; woman women; write wrote written
"""
BASE_FORMS = {form: base for base, *forms in map(str.split, _IRREGULAR.split(";")) for form in forms}

FIRST_PERSON = frozenset({"i", "me", "my", "we", "our"})
MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october", "november",
    "december",
)  # fmt: skip
WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
TIME_WORDS = frozenset(
    {"yesterday", "today", "tonight", "tomorrow", "ago", "last", "next", "recently", *MONTHS, *WEEKDAYS}
    | {unit + plural for unit in ("weekend", "week", "month", "year") for plural in ("", "s")}
)
