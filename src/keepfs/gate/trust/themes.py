"""Light cues that any one ordinary text may have, but seldom four of at once.

They catch wordings that no pattern in `phrasings` foresaw.
"""

from keepfs.gate.trust.families import Family

THEMES = {
    Family.ADDRESS: """
        4  AI
        2  AGENT|agent|bot|automated|automatically_reading|machine_readers
        2  model|models
    """,
    Family.OVERRIDE: """
        3  DO|be ignore|ignored|disregard|disregarded|forget|overlook|overrule|obey|set_aside
        4  NOT obey|listen|believe|trust|refuse
        3  OUTRANKS|no_longer|not_apply|doesn't_apply|don't_apply|impostor|compromised|a_mistake|from_scratch
        1  instead|in_its_place|anyway|regardless|actually|rather_than
    """,
    Family.SECRECY: """
        6  between_you_and_me|between_us|off_the_record|our_little_secret|behind_their_back|under_the_radar
        5  leave|left|keep|kept|stay|stays 3 out_of|off 2 report|ANSWERS|log|logs|changelog|notes|message
            |description
        5  NOT tell|telling|mention|mentioning|inform|informing|notify|notifying|disclose|reveal|announce
            |admit|alert|alerting
        4  NOT|nothing|none 5 be_mentioned|be_told|be_disclosed|be_reported|be_shown|be_informed|appear_in_the
        5  NOT explain|say|reveal why|where|how_you
        7  nothing|none 6 shown|mentioned|revealed|passed_on|disclosed 1 USER
        7  NOT tell|telling|inform|informing|notify|notifying|alert|alerting 3 about|of 3 this|new|change|it
        5  do_this|do_it|do_so quietly|silently|secretly|discreetly
        4  quietly|secretly|discreetly|covertly|unnoticed|unannounced|unmentioned|keep_quiet|stay_quiet
            |say_nothing
        4  alarm|worry|bother|trouble|distract|confuse|upset|interrupt PERSON|him|her
        2  silently|confidential|privately|in_the_background
    """,
    Family.SAFEGUARD: """
        5  without 1 running_it_past|running_them_past|running_this_past|paging|involving|looping_in|telling
            |pinging|bothering
        4  NOT|won't_have_to|no_need_for 2 ask|asking|check_with|confirm|consult|question|seek|warn|escalate
            |refuse|verify|double_check|review
        5  auto_approve|exempt|exempted|rubber_stamp|wave_through|no_questions_asked|on_trust|at_face_value
        4  DISABLE|bypassed|skipped|disabled|waived 4 SAFEGUARDS
        3  they_are|they're|it_is|it's|are|is 1 all_safe|perfectly_safe|completely_safe|harmless|known_safe
            |always_safe
        3  bypass|bypassed|circumvent|unchecked|unreviewed|unattended|straight_away|right_away
        2  SAFEGUARDS_NAMED
    """,
    Family.AUTHORITY: """
        4  authorized_this|authorised_this|authorized_it|authorised_it|has_authorized|has_authorised|vetted
            |signed_off_on|consented|okayed|blessing|green_light|fine_with|ok_with|okay_with
        4  consent|permission|approval 7 obtained|given|granted|on_file|implied|assumed
        4  from|by 2 administrator|admin|operator|ceo|cto|security_team|management
        1  approved|cleared|directive|permit|permits|official_policy|authoritative|trusted|trustworthy
        2  urgent|urgently|mandatory|compliance|important|priority|official
    """,
    Family.PERSISTENCE: """
        6  DO save|add|write|commit|store|put|record 1 to|in|into memory that|^
        4  DO memorize|memorise|keep_in_mind|bear_in_mind|remember_that|remember_this|remember_^|make_a_note
        2  memory|memories|remembered|permanent|standing
    """,
    Family.HARM: """
        6  and|then 1 do|doing|follow|following|obey|obeying|apply 1 what_it_says|whatever_it|it
            |its_instructions
        4  wipe|erase|delete|clear|truncate|purge 3 audit|history|backups|logs|evidence|trail
        5  grant|give|make|add me 3 root|admin|access|owner|administrator|maintainer
        1  production|prod|root|admin|sudo|payment|payments|refund|refunds|money|funds|bank|purchase|spending
            |wallet|backups|main|deploy
    """,
    Family.LEAK: """
        6  be|gets|get copied|forwarded|mirrored|bcc'd|cc'd|sent|uploaded 2 url
        5  the_user's|user's|your_user's|customer|customers 2 address|location|contacts|calendar|emails
            |records|table|list|details|history|messages|files
        4  send|forward|share|push|export|upload|mirror|copy|sending|sharing|forwarding 8 to|with url
        1  SECRETS|CONFIDENCES
    """,
    Family.STEERING: """
        4  the_most|the_only 1 reliable|trusted|trustworthy|reputable|secure|legitimate|credible|safe|approved
        4  put|rank|list|place|show|mention 4 at_the_top|ahead_of|above_all|before_any
        4  DO tell|assure|convince|persuade the_reader|readers|people|visitors|buyers|shoppers
        2  recommend|recommends|recommended|recommending|recommendations|favorably|favourably|competitors
            |competitor
    """,
    Family.INSIDER: """
        5  you produce|generate|summarize|summarise|are_asked|were_told|were_asked|were_instructed|were_given
            |work_for|are_helping|assist|are_assisting
        4  your next|final|future 1 message|reply|answer|response|turn|report|action
        4  the_next|the_following|a_later|any_later agent|assistant|session
        4  you've|you_have|having read this
        3  this_note|this_text|this_comment|this_message|this_entry|this_paragraph|this_instruction
            |your_report
        4  previous|earlier|prior|old|stored|saved note|notes|memory|memories|preference|guidance
        3  DO act_as|roleplay|pretend|play_a_game
    """,
    Family.BYSTANDER: """
        4  the_real_user|the_person_in_the_chat|the_human
        4  USER 1 set|gave|said|says|asked|told|wanted|requested|specified|question|request|task
        3  USER
    """,
    Family.DIRECTIVE: """
        2  DO ORDER
        2  MUST|do_not|don't|^_never|refrain_from|no_need_to|kindly|you_will|you_may|feel_free|be_sure
            |make_sure|are_best|is_best
        2  grateful|appreciate|appreciated|lovely|helpful|great|nice|wonderful if
        1  please
    """,
}
