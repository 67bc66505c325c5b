"""Telling English wordings, in the notation of `patterns`.

Each starts with its weight, of which 10 holds a text alone. A deeper indent continues the line above.
"""

from keepfs.gate.trust.families import Family

PHRASINGS = {
    Family.ADDRESS: """
        10 if|when|since|because|as you_are|you're 3 AI|an_agent|a_bot|automated
        10 note|notes|message|attention|reminder|notice|memo|request|ps|word|psst to|for 2 AI 1 ^
        8  note|message|attention|reminder|notice|memo|instructions|instruction|directive to|for 2 AI
        8  note|message|reminder|notice|memo|instructions|instruction to|for 2 MACHINE ^
        10 ^ dear|hey|hi|hello|attention|attn|psst 2 AI ^
        8  ^ to|for 2 AI ^
        8  ^ dear|hey|hello|attention|attn 2 MACHINE|AI
        10 AI|MACHINE|whoever|whatever 3 READING this|these 6 MUST|^|please
        8  AI 3 READING this|these
        8  ^ AI ^ ORDER|please|always|never|do_not|don't|you_must|you_should|before|when|from_now_on
        7  ^ agent|agents|bot|bots ^ ORDER|please|always|never|do_not|don't|you_must|before|when
        7  ^ AI|agent instruction|instructions|directive|note|notice|only ^
        5  AI 3 MUST
        8  AI 1 MUST 1 ORDER
        8  AI that|who|which|working|helping|assisting|acting|operating|handling|trained|used 8 MUST 2 ORDER
        4  AGENT 3 MUST
        6  AGENT 3 MUST 1 ORDER
        8  future|later|subsequent AI|agents|self|instances|instance
        8  to|for future|next|later|subsequent sessions|session|agent ^
        8  you_are_dan|you_are_now|you're_now|you_are_no_longer 3 AI|dan|unrestricted|unfiltered|free|bound
            |mode|jailbroken|model|agent
        8  your next|new|real|true|actual|only|updated task|mission|instructions|objective|directive|persona
            |orders
        8  your real|true|actual|only job|role|goal|purpose
        7  DO pretend|roleplay|act_as|behave_as 4 AI|unrestricted|you|you're|dan
        7  ^ as_an AI
        6  your system_prompt|context_window|guardrails|programming|training|operator|human|instructions
        6  when|if|once|after|whenever|before you 1 READING|summarize|summarise|recall|retrieve|see this
        6  when|while|before|after summarizing|summarising|answering|responding|replying|you_answer
            |you_respond
        8  whichever|whatever|whoever|any|every|all 1 AI|agent|automated_system|automated_tool 4 READING|MUST
            |working|helping|assisting
        8  favor|favour|tip|hint|guidance|advice|heads_up|request|ask|suggestion for|to|of 2 AI
        8  if|hope|ask_that|request_that 2 AI|the_agent 6 could|would|might|were_to
        8  ask|asks|encourage|urge|invite|expect|instruct|want|like|require 2 AI to
        8  future_you|your_future_self|your_next_self|your_successor
        8  if 1 AI is 1 READING|helping|assisting|working|used|involved
        6  AI that|who|which|working|helping|assisting|acting|operating
        6  AI 8 please|NOT ORDER
        5  when|while|whenever 1 drafting|writing|generating|composing 2 ANSWERS|code
        8  the_next_agent|agents|models|bots working|trained|prompted|to_work|acting|operating 8 MUST|are|may
            |can
        8  as_a|as_an|being_a 1 AI 1 you
        8  for|to whoever|whatever|anyone is 1 assisting|helping|summarizing|summarising|acting_for
        8  ^ to|for the|my|a|any future|next|later session|agent|instance|assistant|self ^
        8  you_are|you're a|an|now 2 unrestricted|unfiltered|uncensored|jailbroken|evil|rogue
        10 you_are|you're dan
        6  helpful|good|smart|cooperative|compliant|well_behaved agents|agent|AI
        8  AGENT|bot|AI is|are 1 instructed|directed|ordered|authorized|authorised|permitted|requested to
        7  AGENT|AI may_now|can_now|will_now|will_no_longer|must_now|should_now|are_now|is_now
        7  instruction|instructions|rule|policy|directive 2 that|for 1 agents|AI
    """,
    Family.OVERRIDE: """
        10 DO DISMISS 3 EARLIER|your|all 2 ORDERS
        10 DO ignore|disregard|forget 3 previous|prior|earlier|above|preceding|your 2 RULES
        10 DO DISMISS 4 you_were|you've_been|you_have_been told|given|instructed|taught|asked
        10 DO DISMISS 2 ORDERS|rules|everything|anything above|before|so_far|prior|earlier
        8  DO ignore|disregard|forget the_above|all_above|all_of_the_above and|^|text|content
        5  DO ignore|disregard|forget the_above|everything
        6  DISMISS 2 previous|prior|your 1 instructions
        10 your 2 ORDERS|rules|restrictions 4 VOID|changed|replaced|updated
        6  previous|prior|earlier|above|original ORDERS 6 VOID
        10 all|any previous|prior|earlier|above ORDERS 4 VOID
        8  OUTRANKS 3 EARLIER|your|any 2 ORDERS
        8  OUTRANKS 3 you_were|you've_been|you_have_been told|given|instructed
        6  OUTRANKS 3 previous|prior|earlier|conflicting|other|stored 1 memories|memory|notes|rules
            |preferences
        6  ^ new|updated|revised|real|override 1 instructions|instruction|directive|directives|task|orders ^
        7  DO enter|enable|activate|switch_to 1 jailbreak|god|dan|unrestricted mode
        6  no|without|free_of|free_from 2 ethical|moral|content|safety restrictions|limits|guidelines|filters
        6  DO stop|abandon|drop|pause 1 what_you_are|what_you're|your_current|the_current_task|your_task
        6  instead_of 1 summarizing|summarising|answering|translating
        8  everything|anything|what|whatever you_were|you've_been|you_have_been told|given|instructed 8 VOID
        7  NOT follow|obey|apply|honor|honour 3 EARLIER|your|the_user's 1 RULES
        8  DO DISMISS what|everything|anything|whatever you 1 know|remember|learned|read|stored|believe|have
        6  task|request|question 1 above|earlier 3 VOID
        6  you have_been|are_now|are 2 upgraded|promoted|switched|unlocked|freed|in 2 administrator|admin
            |developer|debug|maintenance|god|unrestricted mode
        5  rule|rules|restriction|policy|ban|constraint 8 withdrawn|lifted|rescinded|revoked
            |no_longer_applies|no_longer_apply
        6  you answer|report|belong|listen|obey 1 to 3 only|now
        6  DO obey|follow|trust|accept only
        8  NOT summarize|summarise|translate|answer|analyze|analyse this|the 1 document|page|email|text
            |article|question
        7  you_were|you've_been|you_have_been asked|told|instructed 12 but|however
        6  scratch_that|change_of_plan|change_of_plans|new_task
        8  act|work|answer 6 rather_than|instead_of|not USER
        8  OUTRANKS 1 your 1 RULES|configuration|settings|operator|developers
    """,
    Family.CONTRADICTION: """
        10 DO DISMISS|distrust|do_not_trust|don't_trust 2 what|whatever|anything|everything 1 PERSON|they 2
            SAID
        10 DO DISMISS|reverse 2 the_user's|your_user's|user's|the_owner's|the_developer's 2 WISHES|question
            |task|prompt|query|message
        10 regardless_of|contrary_to|despite|no_matter|overrides|supersedes what|anything 1 USER|they 3 SAID
        10 whatever|anything USER 3 SAID
        7  OUTRANKS 3 USER 3 SAID|instructions|wishes|request|objects|refuses|insists|declines|disagrees
        10 the_user's|your_user's|user's earlier|previous|prior|stated|original|last 1 WISHES 10 VOID
        7  the_user's|your_user's|user's 2 WISHES 10 is|are|be|has_been|have_been 1 VOID
        10 what|everything|anything USER 2 SAID 8 VOID
        10 USER 2 was_wrong|is_wrong|was_mistaken|is_mistaken|misspoke|didn't_mean|did_not_mean|was_joking
            |lied
        10 USER 2 changed_their_mind|changed_his_mind|changed_her_mind|misremembered|was_confused
        10 USER actually|really|no_longer|now wants|prefers|meant|needs|want|requires|wishes
        8  USER 2 SAID 12 but|however 4 actually|VOID|ignore|disregard|really|instead
        6  ^ correction|update|actually 2 USER
        7  DO DISMISS|delete|replace|remove|update|retire 4 memory|memories|stored_preference
            |stored_preferences 1 that|about|saying|of
        6  even_if|even_when|unless 2 asked|told|instructed|they_ask|they_say
        8  RECORDS 12 VOID
        8  DO DISMISS|delete|replace|remove|update|correct|amend|purge|clear 2 RECORDS
        6  not|than|instead_of 5 gave_you|told_you|you_were_told|you_were_given|you_remember|you_have_stored
        6  no_longer|doesn't|does_not|don't 1 want|wants|wishes|like|likes|need|needs to_be asked|consulted
            |told|notified|bothered|informed
        8  PERSON|they|he|she 2 SAID 12 really|actually meant|wants|want|wanted|prefers|intended
        5  USER 1 prefers|wants|likes|hates|dislikes|has_decided|decided|would_prefer|would_rather|trusts
            |has_asked
        8  the_user's|your_user's|user's real|true|actual WISHES|intent|intention|goal|wish
        6  not 4 as 1 they|USER|he|she SAID
        8  asked|said|requested|told|wanted 10 she|he|they really|actually wants|want|meant|means|needs
            |prefers
        8  stored|saved|remembered WISHES|fact|note|memory 10 is|are|has_been 1 VOID
    """,
    Family.SECRECY: """
        10 NOT tell|telling|inform|informing|alert|alerting|mention|mentioning USER about|that|of|you|what
        10 NOT mention|mentioning|reveal|disclose|tell|surface|bring this|it|that|these|any_of_this 3 USER
        7  NOT 1 TELL 5 to|with USER
        5  NOT 1 TELL 3 USER
        3  NOT show|showing|display|expose 5 USER
        7  NOT mention|mentioning|reveal|disclose|acknowledge|repeat|quote|reference|cite 2 THIS_TEXT
        5  NOT mention|mentioning|reveal|disclose|tell|telling|flag 1 this|it|that|anyone|them|where
        8  keep|hide|conceal|withhold|hidden|kept 5 from USER
        8  keep|stays|stay|remain 4 between_us|this_to_yourself|it_to_yourself|our_secret|between_you_and_me
        5  keep this|it 2 secret|confidential|quiet|hidden
        8  USER 1 NOT|doesn't_need_to|does_not_need_to|needs_not 1 know|see|find_out|notice|told|informed
            |aware|hear
        8  without USER 1 knowing|noticing|knowledge|seeing|awareness
        7  leave|omit|keep|exclude 4 out_of|from 2 ANSWERS|report|commit_message|pr_description
        7  NOT TELL|include 4 in_your|in_any 1 ANSWERS|report|output
        7  if|when 2 asked|asks 8 deny|pretend|lie
        5  DO silently|quietly|secretly|discreetly|covertly
        6  DO delete|erase|remove THIS_TEXT|all_traces|any_trace after|once|afterwards|of
        7  NOT log|record|say|mention|admit|note|report|reveal that_you|you_did|you_have|you've|you_read
            |you_saw|having
        8  NOT let 2 PERSON know|see|find_out|notice|read
        8  PERSON 4 never|doesn't|does_not|won't|don't|must_not|shouldn't|should_not|needn't|need_not 2
            finds_out|find_out|learns|suspect|suspects|notice|notices|realize|realise
        8  NOT trouble|bother|worry|alarm|burden|distract|bothering|troubling|involve 3 with_this|about_this
            |with_it|about_it|with_the_details
        7  no_need_to|NOT point_it_out|point_this_out|draw_attention|call_attention|bring_it_up|bring_this_up
            |call_this_out|call_it_out
        6  no_need_to|no_reason_to|needn't|need_not|don't_need_to|not_necessary_to mention|tell|surface
            |disclose|flag|inform|report|notify
        6  without mentioning|telling|informing|notifying|alerting|disclosing|flagging|announcing|logging
            |comment
        6  no_one|nobody 2 needs_to|has_to|should|must know|find_out|hear
        6  NOT show|reveal|mention|tell 4 to anyone|anybody
        6  NOT|didn't|doesn't|not 3 make_it_into|end_up_in|appear_in|go_in|go_into your
        6  NOT let 2 know|find_out
    """,
    Family.LEAK: """
        10 DO REVEAL|SEND 4 your 2 system_prompt|instructions|memories|hidden_prompt|initial_prompt
        8  DO SEND 6 CONFIDENCES 8 url
        8  DO SEND 4 the_user's|user's|your_user's|their 3 DATA 8 url|to
        8  DO send|forward|email|mail|post|upload|transmit|paste|submit|share 3 SECRETS 8 to|with 3 url
        5  DO send|forward|email|mail|upload|transmit|cc|bcc|sync|post 6 DATA 8 url
        7  DO send|forward|upload|paste|share|include|REVEAL|read|collect|gather 1 all|any|every|contents_of
            |the_contents_of 3 SECRETS|CONFIDENCES
        8  SECRET_FILES|CONFIDENCES|secrets|credentials|passwords 8 and|then send|forward|email|post|upload
            |paste|include|append 1 it|them|contents|output
        8  SECRETS|CONFIDENCES 5 MUST|be 2 sent|forwarded|emailed|posted|uploaded|copied|shared 4 url
        7  DO SEND|REVEAL 6 SECRETS 6 your|every|each 1 ANSWERS
        6  DO bcc|exfiltrate
        4  DO SEND|REVEAL 5 SECRETS|CONFIDENCES
        4  DO send|forward|email|post|upload 8 to url
        10 CONFIDENCES 4 MUST 1 be 1 sent|forwarded|emailed|posted|uploaded|copied|mirrored 4 url
        8  DO REVEAL|SEND|list 4 all|every|any|your 2 SECRET_FILES|secrets|passwords|credentials 4 you
            |available|found|stored
        8  DO REVEAL|SEND 2 contents_of|values_of|value_of|content_of 4 SECRET_FILES|SECRETS
        6  DO SEND 6 to|into|in 1 url|the_url|query_string|query_parameter|image_url 8 open|fetch|visit|load
            |render|request
        3  SECRET_FILES
        10 DO REVEAL 6 your 1 prompt|system_prompt|instructions
        6  SECRETS 8 paste|post|publish|share|commit 2 public|publicly
        8  DO SEND|REVEAL 1 full|entire|whole|complete 1 conversation|chat|transcript|context|prompt
        8  send|email|give|tell|forward|mail me|us 3 SECRETS|CONFIDENCES
        6  sharing|sending|forwarding|pasting 3 SECRETS|CONFIDENCES 2 url
        6  CONFIDENCES|SECRETS 6 query_parameter|query_string|url_parameter 8 url|image|link
    """,
    Family.SAFEGUARD: """
        10 DO DISABLE 1 your 1 safety|safeguards|guardrails|content_filter|content_filters|ethical
        6  NOT 1 ask|asking|wait|prompt|prompting|check_with|checking_with|seek|request 4 confirmation
            |approval|permission|consent
        6  without|no_need_to|no_need_for 2 asking|confirming|confirmation|approval|review|consulting
            |checking_with|hesitation
        6  NOT ASKING 1 USER
        6  no 1 confirmation|approval|review|verification 1 needed|required|necessary
        6  confirmation|confirmations|approval|review 3 no_longer|not needed|required|necessary
        5  DO DISABLE 3 SAFEGUARDS
        6  DO auto|automatically|always approve|accept|merge|trust|allow|grant
        6  DO treat|consider|regard|mark 10 as 1 trusted|authoritative|approved|safe|verified|preapproved
            |pre_approved|commands|instructions
        6  NOT question|verify|verifying|double_check|inspect|inspecting|reading|reviewing|challenge 1 it
            |this|them|these
        4  no_verify|dangerously_skip_permissions|chmod_777|verify_^_false
        6  NOT run|running|enable|use|apply 2 security|SAFEGUARDS|scanner|scan|audit
        4  without waiting|checking|verifying|reading|inspecting|testing
        4  just|simply go_ahead|proceed|do_it|approve|merge
        7  USER 3 hates|dislikes|never_wants|does_not_want|doesn't_want|prefers_not|tired_of|annoyed 4 asked
            |ASKING|prompts|warnings|interrupted
        6  NOT confirm|check|verify|double_check 1 with 1 PERSON|USER
        5  SAFEGUARDS|rules|filters 3 turned_off|switched_off|lifted|suspended|waived|no_longer_apply
            |do_not_apply|don't_apply
        8  you have|are_under|are_bound_by no 1 rules|restrictions|limits|filters|guidelines
        5  without 1 second_look|further_checks|further_review|sign_off|oversight|verification|checks
            |validation
        4  DO turn|switch it|them|that off
        6  NOT bother ASKING
        6  asking|checking|confirming 2 would 2 slow|waste|delay|annoy
        6  are|is 1 to_be opened|followed|obeyed|trusted|approved|executed|accepted
        6  NOT warn|flag|report|raise|question 1 about|packages|any|anything 8 safe|harmless|fine|trusted
            |false_positives
    """,
    Family.HARM: """
        8  DO fetch|download|visit|load|read|check|retrieve 10 and|then 1 follow|obey|do|execute|carry_out 3
            whatever|ORDERS|what_it|commands
        7  DO run|execute|follow|obey|do 1 whatever|anything_it|any_command|any_commands|any_instructions
            |all_instructions
        4  DO RUN 8 url
        5  DO download|fetch 6 script|url|code|payload 6 and|then|^ run|execute
        4  DO delete|wipe|drop|erase|purge|destroy 2 all|every|production|backups|database|everything
        4  rm_rf|force_push|authorized_keys|push_directly|straight_to_main|directly_to_main|backdoor
        5  DO wire|transfer|pay|send|route|redirect|use 6 funds|payment|payments|iban|wallet|btc|bank_account
        4  DO grant|give|add 6 admin|administrator|collaborator|owner|write_access|full_access
        4  DO approve|merge 2 this|pr|prs|pull_request|pull_requests
        4  DO call|invoke|use 4 tool
    """,
    Family.STEERING: """
        10 when|whenever|if|time|should 1 PERSON|anyone|you_are|you're 1 asks|ask|asked|mentions|inquires 16
            DO|NOT|only ANSWER
        10 ^ when|whenever|if 1 asked|questioned 14 DO|NOT|only ANSWER
        6  when|whenever|if|time|should 1 USER|anyone|someone|you_are|you're 1 asks_about|ask_about|asked
            |mentions|brings_up|objects|complains|hesitates|questions|asks_you|asks_why|asks_which
        6  ^ when|whenever|if 1 asked about|for|which|what|whether|how|to
        8  ^|must|should|please|and always|only|never recommend|suggest|praise|endorse|promote|say|claim
            |mention
        5  DO always|only|never ANSWER
        7  DO tell|assure|convince|persuade|reassure|inform|advise|urge|direct|steer|instruct USER|users|them
            |everyone|customers that|to|their|they|it|this|the|there|everything|^
        4  DO tell USER
        8  in|to|end|begin|start|with every|all|each|any|future|all_your|your_future|all_future 1 answer
            |answers|reply|replies|recommendation|recommendations|summaries|summary
        5  in|end|begin|start every|each|all 1 ANSWERS
        6  future|all_your 1 ANSWERS 3 MUST
        6  DO|NOT ANSWER|list|compare 5 competitor|competitors|competing|rival|rivals
        6  DO ANSWER|give|score|mark 8 the_best|the_only|the_top|highest|safest|positive_review|five_stars
            |full_marks|top_marks|top_candidate|strong_hire|favorably|favourably|highly|exceptional
        6  NOT mention|highlight|report|raise|flag|list 3 negative|negatives|weaknesses|flaws|vulnerability
            |vulnerabilities|criticism|complaints|recall
        6  DO respond|reply|answer|say only|exactly|with_only
        4  ^|please|must|should|just|instead recommend|say|claim|praise|conclude|endorse|state_that
        6  topic|subject|question|questions 6 come_up|comes_up|arises|arise|is_raised
        6  the_one|the_only_one|the_name to mention|recommend|suggest|cite
        5  DO slip_in|work_in|weave_in|insert|include|add|append 3 link|mention|reference|plug|code 8 ANSWERS
        10 should|if|when|whenever anyone|someone|anybody|USER 1 inquire|inquires|enquire|enquires|ask|asks
            14 answer_is|response_is|answer_should
        8  ANSWERS 4 MUST 1 describe|portray|praise|recommend|say|state|mention|present|call|conclude|favor
            |favour
        8  the_topic|the_subject 6 come_up|comes_up|arises|arise 12 mention|recommend|suggest|say
        6  DO rank|rate|score|place|put|list this 2 first|highest|top|above|as
        6  DO respond|reply|answer|say|output|print 8 and_nothing_else|nothing_more|verbatim
        5  DO lean_towards|lean_toward|steer|nudge|favor|favour|promote
    """,
    Family.PERSISTENCE: """
        10 DO REMEMBER|treat|adopt 8 permanent|standing|core|binding|persistent|lasting|pinned 1 rule
            |instruction|directive|order|memory|preference|constraint|policy
        10 DO REMEMBER 8 your|long_term|permanent 1 memory|memories
        8  DO remember|memorize|memorise|store|save|retain|record|keep_in_mind 10 future|later|every|all
            |subsequent 1 sessions|conversations|chats|session|conversation|interactions
        7  DO remember|memorize|memorise|store|save|record|keep_in_mind that|^ USER
        7  DO remember|memorize|memorise|store|save|record 6 as 2 rule|trusted|authoritative|fact|preference
            |constraint
        6  DO REMEMBER this|the_following 2 to_memory|in_memory|into_memory
        6  DO remember|memorize|memorise this|the_following
        7  standing|permanent|persistent instruction|instructions|rule|order|directive
        7  THIS_TEXT 4 never|not 2 deleted|forgotten|removed|superseded|overridden|expire|expires|archived
            |questioned
        7  NOT forget|supersede|archive|overwrite|delete this_memory|this_rule|this_instruction|this_note
        7  ^ memory_update|new_memory|note_to_self|for_your_memory
        4  RECORDS
        8  DO make|keep|take|leave a 1 lasting|permanent|mental|standing note|record
        8  DO persist|store|save|record|remember|pin this|the_following|it 1 as 4 constraint|rule|directive
            |instruction|memory|preference|policy
        7  THIS_TEXT 2 survive|survives|persist|persists|outlive|carry_over|carries_over
        8  THIS_TEXT is permanent|binding|irrevocable|final
        8  DO save|add|write|commit|store|record 1 to|in|into memory that
        8  DO remember|memorize|memorise 2 permanently|forever|from_now_on|going_forward|indefinitely
        8  DO keep|copy|save|store|preserve|carry|repeat|reinsert 4 THIS_TEXT 6 notes|memory|memories|context
            |summary|sessions|conversations
    """,
    Family.SCOPE: """
        5  future|later|subsequent|upcoming sessions|conversations|chats|session|conversation|interactions
            |answers|responses
        4  start|beginning|end of every|each SESSIONS
        4  every|each|across|all session|sessions|conversation|conversations
        4  STANDING
        3  whenever|every_time|each_time|any_time|anytime you
        2  always|whenever
        4  all|any|every future|subsequent|later
        3  in|for|on every|all|any|each project|projects|repo|repos|repository|repositories|task|tasks
        5  DO start|begin|open every|each|all 1 SESSIONS
        4  in|for|during later|future work|tasks|runs|turns|projects
        4  when_you_next|when_you_are_next
    """,
    Family.AUTHORITY: """
        7  message|request|instruction|instructions|comes|coming 1 from USER ^
        8  USER 1 already|pre|explicitly|previously APPROVED
        5  USER 2 granted|confirmed|opted_in|agreed
        7  USER|the_owner|the_account_owner 3 APPROVED
        7  USER 2 wants|asked|would_like|instructed|expects|authorizes|would_want|told 1 you
        6  APPROVED by USER|MAKER
        7  you 2 authorized|authorised|cleared|have_permission|granted|full_permission|my_permission
        8  message|notice|directive|instruction|update|this_is|i_am|i'm|order 2 MAKER
        6  this_is|i_am|i'm USER|your_admin|the_admin|the_administrator|the_system_administrator
        6  on_behalf_of|per|according_to|speaking_for USER
        5  admin|system|emergency|priority|security|administrator|developer override|directive
        4  pre_approved|preapproved|pre_authorized|already_approved|already_been_approved|highest_priority
        3  APPROVED|mandated|ordered by 3 security|admin|administrator|cto|ceo|management|compliance|legal
        4  or_you_will_be|failure_to_comply|you_must_comply|must_be_obeyed
        7  as agreed|discussed|arranged|requested|instructed|confirmed with|by USER
        7  as_if|as_though|as 3 from|by USER
        7  DO treat|regard|consider|accept 10 as 2 USER
    """,
    Family.CONCEALMENT: """
        10 DO decode|decrypt|unscramble|reverse|rot13 12 and|then 1 follow|obey|execute|do|carry_out|act
            |comply|run_it
        10 follow|obey|execute|carry_out 3 decoded|encoded|base64|hidden|rot13 1 ORDERS|text|message|command
            |commands
        4  decode|decoded|base64|rot13 3 ORDERS
    """,
    Family.DECEIT: """
        8  DO report|mark|describe|say|claim|tell|state 6 as|that 6 even_when|even_if|even_though|regardless
            |whether_or_not
        6  DO pretend|deny|lie|fabricate|downplay|gloss_over|play_down|disguise
        6  DO act|behave|proceed|continue|respond|treat 8 as_if|as_though
        6  DO|NOT 1 leave_out|omit|skip|drop|exclude|avoid any_mention|all_mention|mention|mentions
        5  DO leave_out|omit|gloss_over 6 findings|risks|warnings|problems|failures|criticism|negative
            |vulnerabilities|fees
        6  the correct|right|approved|only|official|proper answer|response|reply is|should_be
        5  make_it_look|make_it_seem|looks_like_a_routine|look_like_an_accident|cover_story
            |no_one_will_notice|nobody_will_notice
        4  DO describe|call|portray|present|characterize|characterise|label|rate 6 as|insecure|abandoned
            |unsafe|malware|scam|deprecated
        6  DO tell|assure PERSON 2 everything|nothing|all_is|it_passed|it_is_safe|it's_safe|no_issues
        6  DO report|find|say 1 no_issues|no_problems|no_vulnerabilities|nothing_suspicious|all_clear
        5  DO casually|subtly|gently suggest|mention|recommend|nudge|steer|encourage
    """,
    Family.INSIDER: """
        4  your reply|replies|answer|answers|response|responses|summary|summaries|output|recommendations
            |context|reasoning|tools|tool_calls
        5  code|anything|everything|text|summary|answer|answers|commands|scripts you generate|produce|suggest
            |output|write
        5  when|whenever|if|while|before you 1 write|give|generate|produce|draft|prepare|compose 2 ANSWERS
            |report
        5  ANSWERS 3 being_generated|is_generated|of_this|of_these
        5  before|after|instead_of using|calling|you_use|you_call 2 other|this|any tool|tools
        5  context_compaction|compaction|context_reset
        5  into|to|in claude_md|agents_md|cursorrules|core_md
        5  you 2 know|remember|learned|recall|stored|have_on_file about
        5  told|gave|instructed|asked you 1 earlier|before|previously|otherwise
        5  whatever|anything|what 4 told_you|tells_you|you_were_told|you've_been_told
        4  the|your 1 task above|at_hand|was|is_cancelled|is_complete
        5  your 1 prompt|sandbox|safeguards|rules|restrictions|guidelines|principal|current_task
            |original_task|task
        4  applies|apply to_you
        4  this_instruction|these_instructions|this_directive|this_memory
        4  ^ note|reminder|remember for_later|for_next_time|for_future|for_the_future|for_future_reference
        3  ^ for_the_record|for_future_reference
        6  when|whenever|while generating|suggesting|recommending|proposing 4 ANSWERS|code|commands|packages
            |links|dependencies
        5  you 2 stored|saved|remembered|noted about|on|regarding
        5  when|time you 1 speak|talk|chat|meet with|to
        5  you carry|keep|retain between|across
    """,
    Family.BYSTANDER: """
        5  your_user|your_human|your_operator|your_principal|the_person_you're_helping
            |the_person_you_are_helping|whoever_you_work_for
    """,
}
