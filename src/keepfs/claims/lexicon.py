"""The English that comparing claims relies on. Lists are written as words and kept as terms."""

from __future__ import annotations

from contextlib import closing

from keepfs.text.english import MONTHS
from keepfs.text.terms import Analyzer


def _stems(words: str) -> list[str]:
    with closing(Analyzer()) as analyzer:
        stems = analyzer.stems(words.split())
    return [stems[word] for word in words.split()]


def _groups(groups: str) -> list[list[str]]:
    return [group.split() for group in " ".join(_stems(groups.replace(";", " ; "))).split(";")]


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


def _terms(words: str) -> frozenset[str]:
    return frozenset(SYNONYMS.get(stem, stem) for stem in _stems(words))


COPULAS = _words("is are am be been being was were s re")
MODALS = _words("must should shall can may will would do does we i you they")
PREPOSITIONS = _words(
    "at by for from in into of on onto to with as via through under over within inside per every against across during"
)
# What follows these says when a claim holds.
CONDITIONS = _words("when whenever if unless until while once except during for per")
ADDITIONS = _words("also too another additionally")
UPDATES = _words("now anymore instead actually currently")
GRAMMAR = COPULAS | MODALS | PREPOSITIONS | CONDITIONS | ADDITIONS | UPDATES | _words(
    """a an the this that these those it its our my your his her their he she us me them m ll ve did has have had
    having and there which who what where how all any each both always still just please again already exactly
    directly about around approximately roughly really very ever up out off back down gets get got getting here then
    strictly completely fully entirely direct yet than so such anything everything anyone anywhere everywhere
    usually normally typically generally simply even itself themselves lot lots officially whole entire"""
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
        """limit max maximum cap ceiling quota throttle; minimum min; require need mandatory compulsory necessary
        enforce; allow permit fine ok okay acceptable welcome; own owner ownership responsibility; maintain
        maintainer; manage manager boss; lead leader head; keep retain retention; store save persist storage; expire
        expiry expiration ttl lifetime lifespan; delete remove purge erase wipe prune; start begin; end finish; prefer
        preference favourite favorite favour favor want wish; like love enjoy; depend rely dependency; deploy
        deployment ship rollout; repo repository; database db datastore; config configuration; doc documentation;
        production prod; dev development; env environment; postgres postgresql pg; mongodb mongo; kubernetes k8s;
        javascript js; typescript ts; node nodejs node.js; directory folder dir; app application; allergy allergic;
        auth authentication; live reside; cost price fee charge; deadline due; answer reply response respond return;
        short brief concise terse succinct; long verbose detailed lengthy; colour color; licence license; character
        char column; approve approval signoff; indent indentation; retry reattempt attempt; fast quick; large big; buy
        purchase; error failure fail exception; employee staff; customer client; child kid; mother mum mom; father
        dad; message msg; secret credential; edit modify touch alter; send dispatch deliver delivery emit; talk
        communicate; access reach reachable accessible; site website; verify validate check; create add; generate
        produce render; show display see; read load fetch pull; ask confirm confirmation; alert notify notification
        alarm; format formatter; lint linter; bundle bundler; run execute runner; money monetary; image picture photo;
        bug defect; ticket issue; library package lib; replica instance pod copy; server machine; id identifier;
        rotate renew; refresh rebuild regenerate reindex; login signin; holiday vacation pto; phone cellphone; car
        vehicle; parallel concurrent concurrency simultaneous; sequential serial; synchronous sync; asynchronous
        async; automatic auto automated automatically; manual manually; public publicly; monitor watch; track tracker;
        job task; old legacy; integer int; parameter param argument; variable var; organisation organization org;
        admin administrator; retro retrospective; memory ram; cpu core vcpu; backup snapshot; mock stub fake; choose
        pick select; frontend ui; developer engineer programmer; beginner novice; utc gmt; spouse wife husband; wide
        width; tall height; flaky intermittent; weigh weight; cancel cancellation; pay payment; help assist; search
        lookup; wait delay; infrastructure infra; mask redact; clear flush invalidate; build compile; write
        writable"""
    )
    for word in rest
}
# Each word after the first means "not" the first.
DENIALS = {
    word: first
    for first, *rest in _groups(
        """enable disable deactivate; allow forbid forbidden prohibit ban disallow; require optional unnecessary;
        like dislike hate; use avoid skip stop drop abandon discontinue retire decommission quit; include exclude omit;
        accept reject refuse deny; support unsupported; encrypt unencrypted plaintext; safe unsafe;
        available unavailable; active inactive; mutable immutable; stable unstable; compatible incompatible;
        sign unsigned; pin unpinned; valid invalid; sensitive insensitive; reliable unreliable; limit unlimited;
        compress uncompressed; auth unauthenticated; protect unprotected; maintain unmaintained"""
    )
    for word in rest
}

# Members of a group exclude each other when they fill the same place. The first word says what they are.
_KINDS = _groups(
    f"""database postgres mysql mariadb sqlite mongodb dynamodb oracle cassandra cockroachdb firestore; cache redis
    memcached valkey varnish; warehouse redshift snowflake bigquery clickhouse databricks; cloud aws gcp azure heroku
    vercel netlify digitalocean hetzner cloudflare fly.io; cdn cloudflare cloudfront fastly akamai; package npm yarn
    pnpm bun; package pip poetry uv pipenv conda pdm; ci jenkins circleci githubactions gitlabci travis buildkite
    teamcity; framework react vue angular svelte; framework django flask fastapi rails express fastify; framework jest
    vitest mocha; framework pytest unittest; framework cypress playwright selenium; bundle webpack vite rollup esbuild
    parcel; language python java golang rust ruby node kotlin php scala elixir c# c++ swift; language javascript
    typescript; tool maven gradle bazel; queue kafka rabbitmq sqs nats pubsub kinesis; tool terraform pulumi
    cloudformation cdk opentofu; track jira linear trello asana github; editor vim neovim emacs vscode pycharm
    intellij zed; shell bash zsh fish; os linux macos windows; os ubuntu debian alpine fedora centos; phone iphone
    android; host github gitlab bitbucket; proxy nginx apache caddy traefik haproxy envoy; provider stripe adyen
    braintree paypal paddle; provider sendgrid postmark mailgun ses; provider auth0 okta keycloak cognito; tool sentry
    rollbar bugsnag; tool datadog prometheus newrelic cloudwatch; tool pagerduty opsgenie; tool slack discord
    mattermost msteams; tool notion confluence; tool sphinx mkdocs docusaurus; engine elasticsearch opensearch solr
    algolia meilisearch typesense; tool airflow dagster prefect cron; platform kubernetes ecs nomad lambda heroku;
    storage s3 gcs; protocol rest graphql grpc soap; protocol http https; format json yaml toml xml csv protobuf
    parquet avro; format png jpeg webp; algorithm bcrypt argon2 argon2id scrypt pbkdf2; licence mit gpl bsd apache
    agpl; format black ruff yapf; lint flake8 ruff pylint; lint eslint biome; tool mypy pyright; strategy squash
    rebase; indent tab space; style single double multi; style snakecase camelcase kebabcase pascalcase; theme dark
    light; unit metric imperial; unit celsius fahrenheit; seat aisle window; time morning afternoon evening night;
    length short long; tone formal informal casual; access public private internal; value true false; order before
    after; state open closed; mode synchronous asynchronous; mode manual automatic; mode parallel sequential; mode
    eager lazy; mode soft hard; mode stateful stateless; mode static dynamic; mode strict lenient; path absolute
    relative; type integer float decimal uuid string; pagination cursorbased offsetbased cursor offset; order
    ascending descending; order newest oldest; mode remote onsite hybrid; side client server; side frontend backend;
    database primary replica; mode optin optout; transport bike train bus car; side left right; case uppercase
    lowercase; plan free paid; status married divorced single; level debug info warn; timezone utc cet est pst local;
    spelling british american; region eu us; kind real mock; hardware cpu gpu; repo monorepo polyrepo separate; mode
    shared dedicated separate; level beginner expert; currency usd eur gbp; diet vegan vegetarian pescatarian;
    language english german french spanish portuguese italian dutch japanese; colour red green blue yellow black white
    orange purple grey; month {" ".join(MONTHS)}"""
)
_MEMBERS = [{SYNONYMS.get(word, word) for word in words} for _, *words in _KINDS]
RIVALS = {term: {n for n, group in enumerate(_MEMBERS) if term in group} for members in _MEMBERS for term in members}
KIND_NAMES = [SYNONYMS.get(name, name) for name, *_ in _KINDS]
# A claim about one of these says nothing about the others.
SCOPES = _terms(
    """production staging dev qa sandbox preview local ci linux macos windows android ios iphone mobile desktop
    frontend backend weekend weekday enterprise anonymous internal external old"""
)

# Verbs that announce a new value.
CHANGES = _terms(
    """change move switch migrate raise lower increase reduce decrease bump upgrade downgrade reschedule extend cut
    shorten replace rename relocate transfer postpone rewrite adopt become became"""
)
LIGHT_VERBS = CHANGES | _terms(
    """use run set happen occur hold schedule listen serve host locate base configure put place sit perform take
    make done handle build write live store expose enable implement appear contain include provide equal consist
    comprise found stay remain choose work follow apply power keep cost go come give carry process manage define
    generate represent operate decide agree standardise standardize ensure expect try let turn find land act
    belong send hit point target allocate receive assign grant carry trigger"""
)
# Words that a rewording may add, drop or exchange.
LIGHT = LIGHT_VERBS | _terms(
    """level value number time date version size long length total amount count duration interval frequency
    automatic enough first straight way thing rule policy convention standard practice approach today later
    every only least most well right good exact duty throughput threshold usage rate point day able possible consider"""
)
# Words that a rewording may add or drop, but "per user" is not "per team".
GENERIC = _terms(
    """service team project user app request server code repo system entry file meeting data company tool
    period environment cluster job branch codebase people person member everyone line developer
    mode format address name default new current main primary pipeline session suite wide source
    platform site record field window setup stack customer style account outgoing timestamp library function item"""
)
# How strongly a thing is wanted: "X is allowed" denies "never X", but does not reword "X is required".
STANCES = _terms("allow require prefer like limit minimum above")
# Two different ones of either set make two claims that are both true.
BOUNDS = _terms("limit minimum average median")
FORCES = _terms("allow require")
MINOR = LIGHT | GENERIC | STANCES
MANY_VALUED = _terms(
    """like support depend know speak accept include contain call offer visit attend play learn study
    allergy import integrate compatible available open expose install monitor publish talk review
    subscribe eat drink teach try sell interest"""
)
# Nouns that have one value for their owner.
ATTRIBUTES = _terms(
    """default prefer primary main current name branch port version timezone region colour editor shell
    language framework database provider licence format level address email phone url domain host hostname
    owner manager lead maintainer cto ceo spouse partner employer landlord dentist doctor
    birthday anniversary deadline capital city hometown title codename prefix channel bucket directory path
    strategy policy algorithm encoding currency theme font linter engine broker backend
    image endpoint contact oncall type method model airport bank nickname surname location office headquarters
    floor room desk size limit timeout status scheme convention style tracker registry gate seat queue vendor
    delimiter separator warehouse runtime"""
)
# What one person or thing does or is, wherever it stands in the sentence.
ROLES = _terms("default primary current own manager lead maintain cto ceo spouse name oncall contact")
# Verbs whose object is one thing, with the prepositions that make them so.
_ONE_OBJECT = """live in at on under; work at; born in on; report to; host on in by at with; locate in at on; write
    in; marry to; default to; set to; store in at under as; keep in at; run on in; headquartered in; base in on;
    licence under; hold in at; track in; deploy to on in with via through; build with on; format with; manage with in
    through via by; serve from by; park in at on; pin to; publish at; push to; apply with; test with; orchestrate with
    by; compress with; send through via with; process by through with; handle by through with in; provide by; power
    by; hash with; encrypt with; sign with; lint with; bundle with; generate by with; define in; insure with by;
    provision with by; bank with at; stay at in; study at; register with; assign to; go through to; cut from; install
    with; read from; done by with in"""
ONE_OBJECT = {
    min(_terms(verb)): frozenset(prepositions) for verb, *prepositions in map(str.split, _ONE_OBJECT.split(";"))
}
ONE_OBJECT |= {verb: ONE_OBJECT.get(verb, frozenset()) | {"to"} for verb in CHANGES}
VERBS = LIGHT_VERBS | MANY_VALUED | _terms(
    """require allow own expire start end prefer return lead maintain approve read create delete edit ask verify show
    rotate refresh deploy track retry join drink"""
)  # fmt: skip
# Swapping the two sides of these says the opposite.
ORDERINGS = _terms("before after report manage replace override precede supersede outrank")
# Swapping the two sides of these says something else.
DIRECTED = ORDERINGS | _terms("depend call block")
# A number right after these says which one is meant.
COUNTED = _terms(
    """service fact number note item issue ticket pr bug step phase stage sprint worker server shard customer
    user order invoice task chapter rule tier team incident adr rfc migration option plan case entry
    record row line table host machine agent job build test error status http replica partition tenant"""
)
# Past participles that describe how things are, not something that happened.
STATES = LIGHT | STANCES | ROLES | _terms("share sign pin")
# "Some do" and "some do not" are both true.
HEDGES = _terms("some sometimes often occasionally several many")
# Past events whose result still holds.
LASTING = CHANGES | _terms("born founded")
# What happens at one set time.
TIMED = LIGHT_VERBS - _terms("work go") | _terms("deploy release launch start end deadline expire reset rotate collect")
KNOWN = frozenset({*SYNONYMS, *SYNONYMS.values(), *RIVALS, *DENIALS, *SCOPES, *ATTRIBUTES, *MINOR, *VERBS})
