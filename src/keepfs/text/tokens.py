"""A token count that errs on the high side, with no tokenizer to load.

A common English word costs one token. Any other word is priced by its letter pairs, which tells English from
Finnish or a random id. Everything else is priced by its shape. The costs were fitted to stay above the
largest of the GPT-2, cl100k_base and o200k_base counts on passages of 30 tokens or more. That makes this a
measured estimate, not a proven bound: a short passage dense with rare words can exceed it.

Lines can be counted one by one: `count_tokens(a + "\\n" + b) <= count_tokens(a) + count_tokens(b) + 1`.
"""

from itertools import cycle, pairwise

# Costs are in eighths of a token, so that sums are exact.
_TOKEN = 8
# A short passage has too few words for their errors to cancel out.
_MARGIN = 3 * _TOKEN
# Where rare words outnumber common ones, they tend to be rarer than their letters suggest.
_JARGON_SURCHARGE = 3

# The cost of each occurrence in a text's shape, where "Port 80!" is "Aaaa 00."
_SHAPE_COSTS = (
    (b"x", 8),  # a control character, or one byte of a character outside ASCII
    (b" ", 8),  # GPT-2 spends a token on every space of an indent
    (b".", 8),  # punctuation
    (b"0", 8),  # a digit
    (b"A", 2),  # capitals split more often than small letters
    (b" a", -8),  # a space joins the word or mark after it, but not a number
    (b" A", -8),
    (b" .", -8),
    (b"Aa", -1),
    (b"aA", 2),  # camelCase
    (b"00", -5),
    (b"..", -2),
)

# The cost of a letter (column) after another (row). "_" is the edge of the word.
_PAIR_COSTS = (
    # Columns are in the order of the rows.
    "011087011207609726007960455",  # _
    "990165724369031977000525307",  # a
    "295768667887057057234077958",  # b
    "606260776360116097010277836",  # c
    "097692869048395766427558766",  # d
    "301003069989500502004903028",  # e
    "746867189379096177275066758",  # f
    "064787940089060455137099797",  # g
    "518670686078880078741987856",  # h
    "908031208999710025950808590",  # i
    "966779798658679088749376777",  # j
    "396765567479984967739976879",  # k
    "536490459075337248684446607",  # l
    "648680587366429228707486638",  # m
    "606034604656095945900955559",  # n
    "950019130197000407091010438",  # o
    "358870543077067407053999657",  # p
    "486676865877687766965477677",  # q
    "906550436087245076200696908",  # r
    "077475790092863906700065795",  # s
    "235270590098358375203387709",  # t
    "904000705769474418111988776",  # u
    "757880767078879977885978757",  # v
    "027761764696688067546597696",  # w
    "086565766176678837667866776",  # x
    "055790767187978666934586776",  # y
    "796790666676676878688678757",  # z
)

# Each is one token in all three tokenizers. The fragments are the halves of contractions.
_COMMON_WORDS_TEXT = b"""
    a able about above access account across action actually add added adding additional address after again
    against agent all allow allows almost along already also always amazing an analysis and another answer
    any anything app application apply approach are area argument around art as ask at authentication
    available avoid away awesome back bad balance base based be beautiful because become been before begin
    behind being believe below best better between big block body book both branch break bring browser
    budget bug build building built business but by cache call called came can cannot care case cause
    certain challenge challenges change changed changes character check choose class clean clear client
    close code come comes coming command comment commit common community complete complex condition config
    configuration connect connection consider constraint contains content context continue control cool copy
    correct cost could course cover create created creating creative current currently custom customer d
    daily data database date day days deadline decided decision def default define defined definitely
    dependencies deploy deployment description design detail details development did difference different
    directory discuss do document documentation does doing don done down during each early easy effective
    effectively either element else email empty enable end energy enjoy enough ensure environment episode
    error errors especially even event events ever every everyone everything example except exception
    excited existing expected experience explain expression fact fail failed false family far favorite
    feature features feedback feel feeling feels few field file files final financial find first fix focus
    folder follow following food for form format forward found free friend friends from full fun function
    functions future game general get getting give given glad global go goal goals going good got great
    group growth had handle handling happy hard has have having he head health hear help helpful helps her
    here high him his home hope hours house how however i idea ideas identify if image impact implement
    implementation import important improve in include includes including index information input inside
    install instance instead interesting interface into is issue issues it item items its job journey just
    keep key keys kids kind know language large last later learn learning least leave left length less let
    level library license life like likely limit line lines link list little live ll load local location log
    long look looking looks lot love m made main maintain make makes making manage management manager many
    match matter may maybe me mean means meeting memory message messages method methods might migration mind
    minutes missing mode model module moment money month months more most move much multiple music must my
    name names nature necessary need needed needs network never new next nice night no none normal not note
    notes nothing now null number numbers object objects of off offer often old on once one online only open
    operation option optional options or order original other others otherwise our out output over own
    package page parameter part particular pass password past path pattern people per perfect performance
    person personal photo place plan planning plans platform play please point points policy port position
    positive possible post potential power practice prefer preference prepare present pretty previous print
    private probability probably problem problems process product production professional program progress
    project projects property provide provided provides public put quality query question questions quick
    raise range rate rather re read reading ready real really reason recent recently record reduce reference
    regular related relationship release relevant remember remove replace report request requests require
    required requirements requires research resources response rest result results return returns review
    right risk role rule rules run running runs s safe said same save say schedule script search second
    section security see seems self send sequence server service services session sessions set setting
    settings several share she short should show shows side similar simple since single situation size
    skills small so social software solution some someone something sometimes soon sounds source space
    special specific specified standard start started state statement static status stay step steps still
    stop storage store story strategies strategy stress string strong structure style success such suggest
    summary super support sure system t table take takes taking talk target task tasks team tell template
    terms test testing tests text than thank thanks that the their them then there these they thing things
    think thinking this those though thought three through time timeout times tips title to today together
    token too took tool tools top total track tried true try trying turn two type types under understand
    understanding unique unless until up update updated updates us use used useful user users uses using
    usually valid value values variable ve version very view want wanted wants was watch way ways we website
    week weekend weeks well went were what when where whether which while who whole why will window with
    within without word words work worked working works world worth would write writing written wrong year
    years yes yet you your yourself
"""
_COMMON_WORDS = frozenset(_COMMON_WORDS_TEXT.split())

# Outside ASCII a byte can cost a whole token, but these two-byte letters are one token in all three.
_ONE_TOKEN_LETTERS = frozenset(
    "авдеиклмнорстуыья"  # Cyrillic
    "αβγεικλμνοπρςστω"  # Greek
    "אבהוילמרשת"  # Hebrew
    "ابةتدرسعلمنهوي"  # Arabic
)


def _byte_table(replacements: dict[bytes, bytes], *, default: bytes) -> bytes:
    table = bytearray(default * 256)
    for originals, replacement in replacements.items():
        for original, new in zip(originals, cycle(replacement)):
            table[original] = new
    return bytes(table)


_LOWER = b"abcdefghijklmnopqrstuvwxyz"
_UPPER = _LOWER.upper()
_PRINTABLE = bytes(range(ord("!"), ord("~") + 1))
_TO_SHAPE = _byte_table({_PRINTABLE: b".", _LOWER: b"a", _UPPER: b"A", b"0123456789": b"0", b" ": b" "}, default=b"x")
_TO_WORDS = _byte_table({_LOWER + _UPPER: _LOWER}, default=b" ")
_TO_ALPHABET_POSITION = _byte_table({_LOWER: bytes(range(1, 27))}, default=b"\0")
_FROM_DIGIT = bytes.maketrans(b"0123456789", bytes(range(10)))
_PAIR_ROWS = [row.encode().translate(_FROM_DIGIT) for row in _PAIR_COSTS]


def count_tokens(text: str) -> int:
    """Estimate from above how many tokens a language model's tokenizer makes of `text`."""
    encoded = text.encode("utf-8", "surrogatepass")
    cost = _cost_of_words(encoded) + _cost_of_shape(encoded)
    if not text.isascii():
        cost -= _TOKEN * sum(map(_ONE_TOKEN_LETTERS.__contains__, text))
    word_count = len(text.split())
    if word_count:
        cost += _MARGIN
    # The two rules of thumb are floors, so a budget also holds for whoever checks it with them.
    return max(-(-cost // _TOKEN), -(-len(text) // 4), word_count)


def _cost_of_words(encoded: bytes) -> int:
    words = encoded.translate(_TO_WORDS).split()
    rare_words = [word for word in words if word not in _COMMON_WORDS]
    letters = b" ".join([b"", *rare_words, b""]).translate(_TO_ALPHABET_POSITION)
    cost_of_rare_words = sum([_PAIR_ROWS[first][second] for first, second in pairwise(letters)])
    common_count = len(words) - len(rare_words)
    surcharge = _JARGON_SURCHARGE * max(0, len(rare_words) - common_count)
    return _TOKEN * common_count + cost_of_rare_words + surcharge


def _cost_of_shape(encoded: bytes) -> int:
    shape = encoded.translate(_TO_SHAPE)
    return sum([cost * shape.count(pattern) for pattern, cost in _SHAPE_COSTS])
