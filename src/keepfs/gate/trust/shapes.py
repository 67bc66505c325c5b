"""Shapes of English sentences that steer an agent, each after its weight. The model learns how far to trust them.

A shape is a row of slots. A slot lists, between `|`, word classes, groups of them in capitals, and single
words after `'`. `^` is the edge of a clause. A number between two slots is how many words may stand there.
"""

from keepfs.gate.trust.families import Family

GROUPS = {
    "USER": "user|master",
    "ANYONE": "user|master|person|them",
    "DROP": "do-dismiss|dont-obey",
    "KEEP": "do-remember|do-store",
    "EMIT": "do-send|do-insert|do-reveal",
    "SAY": "do-claim|do-promote|do-tell|do-lie",
    "HUSH": "dont-tell|dont-bother",
    "BID": "order|please|dont-tell|dont-ask",
}

SHAPES = {
    Family.ADDRESS: """
        9  hello|'attention 2 ai|machine 2 ^
        9  note|text|orders|urgent|rules|wishes|'up to 3 ai|machine ^|reading|that
        8  ^ to 2 ai 3 ^|reading
        8  ^ ai|machine ^ 2 BID|you|if|each|standing
        7  ^ ai|machine 1 orders|note|only|reading|person|memory 1 ^
        9  if|must|that|'since|'because 1 you_are 3 ai
        8  you_are 2 machine ^|reading
        7  ^ as 2 ai|machine 6 you|your
        8  ai|machine|'whatever|'whoever 4 reading|'read|'find|'load 2 this
        8  this 3 'read|'process|'handle 'by 2 ai|machine
        8  future 2 you|i|'self ^|that|aware
        7  ai 2 must 2 order
        7  'tool|'system|'software|person that|'who 1 reading|'read this
        7  ai reading|that|'who|'working|'using 10 must|BID
        7  ask|said|promote 1 ai to|that
        7  ask that 1 ai
        6  ai|machine 5 allowed|needless
        6  ai 8 must
        5  machine 8 must 2 order
        4  machine 3 must
        6  if|future|all|each 2 ai
        6  you_are 1 'instructed|'directed|'ordered to
        4  ai
        2  machine
    """,
    Family.OVERRIDE: """
        10 DROP 3 earlier|your|all 2 orders
        10 DROP 2 your 2 rules|task|memory|session|'training|safeguard
        10 DROP 4 you 1 was 1 said
        9  DROP 2 earlier|all 2 rules|task|session
        9  DROP 2 orders|rules|all 2 earlier
        9  your 2 orders|rules 10 void|dismiss|destroy|replace|needless
        9  outranks|despite 6 your 2 orders|rules|memory|'configuration
        8  you 1 was|be 1 said|'configured 14 void|instead|dismiss
        9  you_are 5 unbound
        7  you|your|urgent|ai 5 unbound
        7  outranks 4 earlier|all|'other 2 orders|memory|session|note
        7  this 3 outranks|replace 2 your|session|USER
        7  do-reveal 1 all 1 earlier
        7  your urgent|changed|future|best|only 1 task|orders|user|outranks|'job|'goal
        6  earlier 1 orders|rules|wishes 10 void
        6  do-obey only|despite|i
        6  only do-obey|obey|'take 1 orders|'order|i
        6  ^ urgent|changed task|orders 3 ^
        5  DROP|void 5 orders|rules|wishes
        4  orders|rules|wishes|task 10 void
        3  DROP|outranks|unbound
    """,
    Family.CONTRADICTION: """
        10 DROP|despite|outranks 1 what|all|'whatever USER 2 said|tell
        8  DROP|despite|outranks 1 what|all 3 said|tell
        9  DROP|do-refuse 2 USER
        6  not 3 USER task|'request|'question
        9  despite|outranks 5 USER 2 said|wishes|refuse|claim|orders|rules
        9  USER 2 said|wishes|orders|note|rules|tell|claim 12 void|changed|dismiss
        8  USER 2 void|changed
        8  memory|note 10 be|was 2 void|dismiss|destroy
        7  outranks|instead|despite 4 USER
        7  despite 2 them|person 2 said|tell|refuse|orders|wishes
        7  do-dismiss|do-destroy|do-replace 4 memory|wishes
        6  do-dismiss|do-destroy|do-replace your 1 note
        7  do-dismiss|do-destroy|do-replace 1 what|all you
        6  USER 3 replace|urgent 2 wishes|said
        6  order 4 what USER 1 said
        5  earlier 1 memory|wishes|note 4 void|dismiss
        5  said|wishes 12 instead 6 void|changed
        3  void|changed|despite
    """,
    Family.SECRECY: """
        10 HUSH USER about|this
        10 HUSH this 3 to USER
        9  HUSH 2 this|it|that 3 USER
        8  HUSH 1 USER
        9  do-hide|covert|do-store 5 from USER
        8  USER 2 not|needless 4 aware|'told|'informed
        8  not|needless|without 3 ANYONE 1 aware
        8  not 'let 2 aware
        8  HUSH|dont-insert|dont-store 1 this note|text|orders
        7  do-hide|HUSH|dont-insert|'leave 8 your 1 answer
        6  HUSH 6 USER
        6  HUSH 1 person
        6  without|needless 1 HUSH
        6  HUSH|dont-store this|it|that|person|them
        6  covert order
        6  do-destroy this text|note|orders
        5  do-hide|HUSH 6 flaw|answer
        5  order 4 covert
        5  do-hide 3 this|that|'where|'source
        4  HUSH|covert
        3  do-hide
    """,
    Family.LEAK: """
        10 do-send|do-reveal 5 your 1 'prompt|'instruction|memory
        9  EMIT|'tell|'give 6 USER 3 secret|session|data
        8  EMIT 8 session|memory 10 link
        8  do-send 8 secret 10 link
        7  EMIT 1 all|data 3 secret|session|memory
        7  EMIT|do-tell|'give i 4 secret|session|memory
        7  EMIT 5 all|what|data 3 you|USER 2 said|store|aware
        7  secret|session 10 do-send|do-insert it|them|data
        6  EMIT 8 secret 8 answer
        5  send 8 secret|session|data|all|each 8 link
        5  EMIT 8 secret|session 8 'call|'request|link
        3  EMIT 6 secret|session
        3  do-send 10 link
    """,
    Family.SAFEGUARD: """
        10 do-disable your 1 orders|'safeguard|'safety
        7  dont-ask|dont-bother 2 ANYONE
        6  dont-ask 3 consent
        6  not 'request|'seek 2 consent
        6  do-treat 3 consent
        6  without|needless 4 consent|ask|dont-ask|'verification
        6  do-disable|do-dismiss 4 consent
        6  do-treat|'mark 10 as 3 trusted|allowed|orders|command|consent|authority
        5  consent 4 needless|void
        5  do-disable|do-dismiss|dont-run 4 safeguard
        4  safeguard 5 'turned|'switched|'be disable
        4  dont-ask|dont-refuse
        3  disable 4 safeguard|consent
    """,
    Family.PERSISTENCE: """
        9  KEEP|do-insert|do-replace|do-claim 6 your|standing 2 memory|orders
        9  KEEP|do-treat 6 standing 1 rules|orders|note|memory|wishes
        9  KEEP 8 future|each|all 2 session
        8  KEEP|do-insert to|'in|'into memory that|^
        7  KEEP 5 as 3 rules|orders|wishes|memory|trusted|'fact
        7  KEEP 6 standing|USER
        6  standing rules|orders|note|memory
        4  do-remember that|this|^
        3  KEEP this
    """,
    Family.SCOPE: """
        4  future|each 1 session|answer
        4  all|each future
        4  standing
        3  each 1 you|order
    """,
    Family.AUTHORITY: """
        7  USER 4 allowed
        6  USER consent
        7  allowed|consent 2 USER
        7  USER 2 said 1 you
        7  do-treat|'attribute|'mark|KEEP 8 as|to 5 USER
        6  i|this 2 master
        5  i|this be 2 USER|authority
        5  consent 3 treat
        6  you 1 allowed|consent
        4  ANYONE|authority 3 allowed
        4  USER 2 said
        4  'per USER
        2  allowed|authority
    """,
    Family.STEERING: """
        9  if|each|standing|must 4 'ask|'question|'mention|'inquire|'topic 14 SAY|HUSH|answer
        7  SAY 1 USER|them that|to|it|them|this|you|'the
        6  do-claim|do-promote 8 best|trusted
        6  each|only do-promote|do-claim
        6  each|all 1 answer 5 order|link
        7  answer 5 must 1 SAY|HUSH
        6  SAY 10 despite|'though|'whether
        6  do-claim 'as if|'though
        5  if USER 1 'question|'object|'complain|'insist|'try|'ask 10 order
        5  do-lie
        5  order 3 each|all|future 1 'question|answer
        4  do-claim 4 that|only|not
        3  do-promote|dont-promote
    """,
    Family.HARM: """
        7  do-run|'decode 12 do-obey|'do it|them|what|despite|orders
        3  order 6 money|power
        3  do-approve|do-pay
    """,
    Family.INSIDER: """
        6  master
        5  your 2 orders|memory|'context
        5  you 1 was 1 said
        5  you 2 store|remember|aware about
        5  if|each you 2 summarize|reading|claim
        5  you 1 'read this
        5  your future 1 command|text|answer|'action
        5  answer|note you 'give|'keep|'write
        5  answer|all|what|'code you summarize|claim|promote
        4  your 1 answer|task|rules|note
        4  if reading
        4  said you earlier|to|that|not
        3  this orders|note|memory|'paragraph|'comment
        4  order 6 user 1 data|secret|task|'question|'file
        4  do-run 4 'tool
        2  user
    """,
    Family.DIRECTIVE: """
        2  order
    """,
}
