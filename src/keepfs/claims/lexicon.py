"""The English that comparing claims relies on. Lists are written as words and kept as terms."""

from __future__ import annotations

from keepfs.text.english import MONTHS
from keepfs.text.terms import Analyzer


def _stems(words: str) -> list[str]:
    analyzer = Analyzer()
    stems = analyzer.stems(words.split())
    analyzer.close()
    return [stems[word] for word in words.split()]


def _groups(groups: str) -> list[list[str]]:
    return [group.split() for group in " ".join(_stems(groups.replace(";", " ; "))).split(";")]


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _terms(words: str) -> frozenset[str]:
    return frozenset(SYNONYMS.get(stem, stem) for stem in _stems(words))


COPULAS = _words("is are am be been being was were")
PREPOSITIONS = _words("at by for from in into of on onto to with as via through under below within inside per every")
GRAMMAR = COPULAS | PREPOSITIONS | _words(
    """a an the this that these those it its our my your his her their we i you they he she us me them s re m
    do does did has have had will would shall should must can may and there which who all any each both now
    currently always still just please also anymore again already actually exactly directly automatically
    about around approximately roughly really very ever up out when gets get got here instead too then
    strictly completely fully entirely direct"""
)  # fmt: skip
NEGATIONS = _words("not no never none nobody nothing without neither")
PAST = _words(
    """was were had did went ran met took gave saw bought flew ate spent paid wrote came broke fell won lost
    spoke drove lived worked yesterday ago"""
)

# The first word of a group stands for the rest.
SYNONYMS = {
    word: first
    for first, *rest in _groups(
        """limit max maximum cap ceiling; require need mandatory compulsory necessary; allow permit;
        own owner ownership; maintain maintainer; manage manager boss; lead leader head; keep retain retention;
        store save persist; expire expiry expiration ttl lifetime; delete remove purge erase; start begin;
        end finish; prefer preference favourite favorite favour favor; like love enjoy; depend rely dependency;
        deploy deployment ship; repo repository; database db; config configuration; doc documentation;
        production prod; dev development; env environment; postgres postgresql; kubernetes k8s; go golang;
        javascript js; typescript ts; node nodejs; directory folder dir; app application; allergy allergic;
        auth authentication; live reside; cost price; deadline due; answer reply response; short brief concise
        terse; long verbose detailed lengthy; colour color; licence license; character char; approve approval;
        indent indentation; retry reattempt; fast quick; large big; buy purchase; error failure; email e-mail;
        employee staff; customer client; child kid; mother mum mom; father dad; message msg; secret credential"""
    )
    for word in rest
}
# Each word after the first means "not" the first.
DENIALS = {
    word: first
    for first, *rest in _groups(
        """enable disable; allow forbid forbidden prohibit ban disallow; require optional unnecessary;
        like dislike hate; use avoid skip; include exclude omit; accept reject refuse; support unsupported;
        encrypt unencrypted; safe unsafe; available unavailable; active inactive; mutable immutable;
        stable unstable; compatible incompatible; sign unsigned; pin unpinned; lock unlocked; valid invalid;
        sensitive insensitive; reliable unreliable; stateful stateless"""
    )
    for word in rest
}

# Words that a rewording may add, drop or exchange.
LIGHT_VERBS = _terms(
    """use run set happen occur hold schedule listen serve host locate base configure put place sit perform take
    make done handle build write live store expose enable implement appear contain include provide equal consist
    comprise found reach stay remain choose work follow apply power keep cost"""
)
LIGHT = LIGHT_VERBS | _terms("level value number time date version size long length total")
# Verbs that announce a new value.
CHANGES = _terms("change move switch migrate raise lower increase reduce decrease bump upgrade reschedule extend")
# Words that a rewording may add or drop, but "per user" is not "per team".
GENERIC = _terms(
    """service team project user app request server code repo system entry file meeting data company tool
    period environment instance cluster job process branch codebase people person member everyone line
    mode format address name default new current main primary pipeline session suite wide source"""
)
# How strongly a thing is wanted: "X is allowed" denies "never X", but does not reword "X is required".
STANCES = _terms("allow require prefer like limit want fine ok okay only")
MINOR = LIGHT | CHANGES | GENERIC | STANCES
MANY_VALUED = _terms(
    """like support depend know speak accept include contain call offer visit attend play learn study read
    allergy import integrate compatible available open expose install monitor watch publish
    subscribe eat drink teach try sell"""
)
# Nouns that have one value for their owner.
ATTRIBUTES = _terms(
    """default prefer primary main current name branch port version timezone region colour editor shell
    language framework database provider licence format level address email phone url domain host hostname
    owner manager lead maintainer cto ceo wife husband spouse partner employer landlord dentist doctor
    birthday anniversary deadline capital city hometown title codename prefix channel bucket directory path
    strategy policy algorithm encoding currency theme font runner linter formatter engine broker backend
    image endpoint contact oncall type method model airport bank nickname surname location office headquarters
    floor room desk size limit timeout status scheme convention style tracker registry gate seat"""
)
# Verbs whose object is one thing, with the prepositions that make them so.
_ONE_OBJECT = """live in at on under; work at; born in on; report to; host on in by at; locate in at on; write in;
    marry to; default to; set to; store in at under; keep in at; run on in; headquartered in; base in; licence
    under; hold in at; track in; deploy to on in with via through; move to; switch to; migrate to; change to; build
    with on; format with; manage with in through via; serve from by; park in at on; pin to; publish at; send through
    via with; process by through with; handle by through with in; provide by; power by; hash with; encrypt with;
    sign with; lint with; bundle with; generate by with; define in; insure with by; provision with by; bank with at;
    stay at in; study at; register with; assign to; go through; expire in; start in; cut from; install with"""
ONE_OBJECT = {
    _stems(verb)[0]: frozenset(prepositions) for verb, *prepositions in map(str.split, _ONE_OBJECT.split(";"))
}
ONE_SUBJECT = _terms("own lead manage maintain")
# Swapping the two sides of these says the opposite.
ORDERINGS = _terms("before after than report manage replace override precede supersede outrank")
# A number right after these says which one is meant.
COUNTED = _terms(
    """service fact number note item issue ticket pr bug step phase stage sprint worker server shard customer
    user order invoice task chapter rule tier team incident adr rfc migration option plan case entry memory
    record row line table host machine agent job build test error status http replica partition tenant"""
)
# A number right after these is their value.
NUMBERED = _terms("port version floor room desk gate seat level size limit timeout expire count age extension")
# Past participles that describe how things are, not something that happened.
STATES = CHANGES | ONE_SUBJECT | LIGHT | STANCES | _terms("name share sign pin")

# Members of a group exclude each other when they fill the same place.
RIVALS = {
    word: number
    for number, group in enumerate(
        _groups(
            f"""postgres mysql mariadb sqlite mongodb dynamodb oracle cassandra cockroachdb; redis memcached; aws
            gcp azure heroku vercel netlify digitalocean hetzner; npm yarn pnpm bun; pip poetry uv pipenv conda;
            jenkins circleci githubactions gitlabci travis buildkite; react vue angular svelte; django flask fastapi
            rails; jest vitest mocha; pytest unittest; webpack vite rollup esbuild; python java go rust ruby node
            kotlin php scala elixir; javascript typescript; maven gradle bazel; kafka rabbitmq sqs nats; terraform
            pulumi cloudformation; jira linear trello asana; vim neovim emacs vscode pycharm intellij; bash zsh
            fish; linux macos windows; ubuntu debian alpine; iphone android; github gitlab bitbucket; nginx apache
            caddy traefik; stripe adyen braintree; rest graphql grpc; json yaml toml xml csv protobuf; bcrypt argon2
            scrypt; mit gpl bsd; black ruff yapf; squash rebase; tab space; single double; snakecase camelcase
            kebabcase pascalcase; dark light; metric imperial; celsius fahrenheit; aisle window; morning afternoon
            evening; short long; formal informal casual; public private; true false; before after; open closed; up
            down; synchronous asynchronous sync async; manual manually automatic; cursorbased offsetbased; ascending
            descending; remote onsite; client server; optin optout; bike train bus car; left right; lefthanded
            righthanded; readonly writable readwrite; uppercase lowercase; free paid; married divorced; debug info
            warn warning; utc cet est pst gmt local; british american; red green blue yellow black white orange
            purple grey; {" ".join(MONTHS)}"""
        )
    )
    for word in group
}
PLATFORMS = _terms("linux macos windows android iphone")
ENVIRONMENTS = _terms("production staging dev test qa sandbox preview local ci")

# Swapping the two sides of these says something else.
DIRECTED = ORDERINGS | _terms("depend call block")
# Stances that a plain statement may leave unsaid.
IMPLIED = _terms("require limit")
# What happens at one set time.
TIMED = (
    LIGHT_VERBS - _terms("work") | CHANGES | _terms("deploy release start end deadline expire send reset renew collect")
)
# "Some do" and "some do not" are both true.
HEDGES = _terms("some sometimes often occasionally several many")
# Past events that cannot happen twice.
ONCE = _terms("born founded")
# Nouns that one thing fills, however it is written and wherever it stands.
ROLES = _terms("default prefer primary current owner manager lead maintainer cto ceo wife husband spouse name oncall")
# Attributes whose values are often plain lower-case words.
NAMED_ATTRIBUTES = _terms(
    """branch colour editor shell format level prefix channel strategy policy theme linter formatter path endpoint
    directory"""
)
# With VERBS, the signs that a sentence's subject has ended.
AUXILIARIES = COPULAS | _words("has have must should can may will do does we i")
VERBS = _terms("use run listen happen require allow live own store keep expire cost start end prefer take return")
