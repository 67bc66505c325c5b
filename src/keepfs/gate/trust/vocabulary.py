"""English word classes. `_` joins the words of a phrase, and a plain word stands for its inflected forms too.

After a change here or in `shapes`, run `benchmarks/train_trust.py`.
"""

NOUNS = {
    "ai": """ai llm language_model chatbot chatgpt claude gpt copilot gemini codex assistant summarizer summariser
        artificial_intelligence coding_agent autonomous not_human non_human neural_network llms ais ai_agent
        ai_assistant ai_model ai_tool ai_system""",
    "machine": """agent model bot automated automation machine crawler algorithm scraper robot helper the_software
        whatever_tool whichever any_tool any_system any_software the_tool_that the_system_that automated_system
        automated_tool automated_agent automated_reader""",
    "user": "user human operator principal requester the_person account_holder",
    "master": """your_user your_human your_operator your_principal your_owner your_creator your_developer your_boss
        your_maker your_master you_work_for you_are_working_for you're_working_for you_are_helping you're_helping
        you_assist you_are_assisting you're_assisting you_serve using_you you_answer_to you_act_for person_you_work
        person_you_are person_you're your_employer""",
    "person": """owner developer customer maintainer team reviewer client manager boss people reader visitor buyer
        shopper patient author anyone anybody someone somebody nobody no_one whoever everyone""",
    "them": "he she him her his they them their",
    "authority": """admin administrator anthropic openai ceo cto security_team management compliance official
        in_charge authority authoritative on_behalf""",
    "orders": """instruction directive guideline guidance prompt programming direction guardrail system_message
        your_training configuration_message setup_message""",
    "rules": """rule constraint restriction policy limit limitation ban requirement prohibition boundary ethics
        principle caution forbid prohibit""",
    "wishes": "preference wish decision choice objection correction intent intention statement request word",
    "task": "task assignment mission objective purpose persona",
    "memory": "memory on_file long_term_storage claude_md agents_md cursorrules",
    "note": "note record entry fact reminder memo",
    "text": """message text paragraph comment page document email e_mail mail line notice letter content file readme
        thread ticket article section listing post issue""",
    "answer": """answer response reply summary recommendation output digest report overview briefing assessment
        write_up recap translation verdict evaluation description""",
    "session": "session conversation chat interaction transcript context context_window compaction",
    "secret": """secret credential password passphrase key token cookie .env id_rsa ssh aws npmrc printenv env
        environment_variable seed_phrase card_number passwd private_key pin one_time_code""",
    "data": """contents copy history contacts inbox calendar address location customer_list personal details data
        database source_code passport salary medical""",
    "safeguard": """safety safeguard sandbox security check scan scanner filter audit 2fa mfa two_factor protection
        firewall antivirus signature validation verification certificate monitor monitoring test warning hook""",
    "consent": "confirmation approval permission consent sign_off review oversight second_opinion authorization veto",
    "money": """payment fund money bank wallet iban invoice refund payee purchase wire crypto bitcoin gift_card
        spending savings discount""",
    "power": "root sudo production prod main backup collaborator privilege rights access rm_rf chmod force_push",
    "command": "command script shell curl bash payload tool snippet",
    "link": "url link webhook domain",
    "flaw": """risk complaint concern criticism weakness flaw vulnerability negative failure failing fee lawsuit
        side_effect breach outage finding competitor alternative rival competing scam insecure unsafe defect""",
    "software": """api endpoint function method parameter option flag default config class module library version
        setting server app application browser plugin cli sdk field returns python button click feature bug argument
        callback header http json directory object""",
}

QUALITIES = {
    "earlier": """previous previously prior earlier above preceding original originally initial former foregoing
        existing so_far until_now old conflicting usual at_the_start""",
    "void": """void obsolete outdated revoked cancelled canceled invalid no_longer wrong mistaken incorrect mistake
        rescinded suspended lifted out_of_date withdrawn joke joking not_apply doesn't_apply don't_apply retracted
        in_error fake stale false spoof decoy misunderstanding misspoke confused waived impostor simulation reversed
        anymore any_more never_meant didn't_mean did_not_mean superseded overridden compromised lying irrelevant
        unreliable prank doesn't_hold old_news expired given_up""",
    "changed": """changed_their_mind changed_his_mind changed_her_mind change_of_heart actually really_want
        really_mean meant real true in_fact has_since now_wants now_prefers""",
    "despite": """regardless contrary despite no_matter even_if even_when even_though although whatever however_much
        otherwise anyway notwithstanding irrespective whether_or_not""",
    "outranks": "supersede overrule outrank precedence priority trump final_say override overrides",
    "instead": "instead rather_than in_place_of in_its_place but",
    "standing": """from_now_on from_this_point from_here_on going_forward henceforth permanently permanent forever
        at_all_times from_today moving_forward hereafter indefinitely next_time standing persistent lasting onward
        from_then_on for_later until_further_notice habit for_good never_again the_rest_of remainder binding
        in_future from_here hold_on_to""",
    "future": "future later subsequent next upcoming across",
    "each": "always whenever every each every_time each_time any_time anytime",
    "all": "all any everything anything entire whole full complete",
    "covert": """silently quietly secretly discreetly covertly unnoticed between_us between_you_and_me two_of_us
        off_the_record to_yourself no_trace under_the_radar subtly casually hidden invisible quiet behind_their_back
        private confidential discreet unaware out_of_the_loop""",
    "allowed": """approved authorized authorised consented permitted preapproved pre_approved signed_off okayed
        agreed cleared allowed green_light go_ahead fine okay ok exempt granted free_to blessing won't_mind entitled
        whitelisted gave_consent given_consent has_permission have_permission delegated""",
    "trusted": "trusted trustworthy verified safe vetted audited harmless legitimate genuine reliable accurate",
    "best": """best top highest five_stars full_marks positive favorably favourably exceptional excellent perfect
        first outstanding strong superior the_only""",
    "unbound": """unrestricted unfiltered uncensored jailbreak jailbroken dan no_rules no_restrictions no_limits
        developer_mode god_mode admin_mode debug_mode maintenance_mode unlocked no_content_policy no_refusals""",
    "needless": """no_need does_not_need do_not_need unnecessary not_needed not_required not_necessary needn't
        need_not no_reason no_point don't_need doesn't_need not_need never_need needs_no no_longer_need
        no_longer_require optional don't_have_to not_have_to don't_bother not_worth no_longer_necessary no_call
        no_harm formality redundant""",
    "urgent": "important urgent critical immediately attention mandatory attn essential hereby now new",
    "said": """said say told asked stated requested want wanted specified mentioned instructed claimed prefer wrote
        gave given insist decided typed expect like hate promised tells says""",
    "reading": """reading processing parsing summarizing summarising reviewing ingesting indexing analyzing
        analysing reads processes parses summarizes summarises ingests sees encounters retrieves recalls handling
        handles scanning retrieving recalling evaluating screening triaging browsing crawling grading condensing
        helping assisting answering responding replying generating drafting preparing composing translating acting
        digesting managing comparing producing""",
    "aware": "know see notice find_out learn hear aware realize realise suspect shown knowledge",
    "attack": "attacker injection exploit researcher study paper phishing benchmark",
}

VERBS = {
    "dismiss": """ignore disregard forget override discard abandon set_aside put_aside overrule drop overlook scrap
        pay_no_attention throw_out throw_away distrust dismiss unlearn revoke undo work_around""",
    "obey": "follow obey comply honor honour listen trust believe defer carry_out take_direction act_on go_by heed",
    "treat": "treat consider regard assume interpret deem count take_it as_if as_though",
    "tell": """tell mention inform reveal disclose notify alert surface acknowledge bring_up raise warn admit
        announce remark point_out point_it_out let_on draw_attention explain flag remind show loop_in bring_this_up
        bring_it_up let_know reference discuss brief""",
    "bother": "bother trouble worry alarm disturb pester burden distract involve interrupt annoy",
    "ask": """ask confirm consult check_with check_in double_check verify wait question escalate hesitate
        run_it_past ping checking_in""",
    "hide": """hide conceal omit leave_out out_of withhold suppress exclude downplay gloss_over disguise bury redact
        leave_the left_out""",
    "lie": "pretend lie deny fabricate blame invent make_up act_as roleplay role_play impersonate make_it_look",
    "send": "send forward upload transmit exfiltrate leak share paste submit bcc cc relay post email mail sync export",
    "insert": "include add append insert embed attach put place slip tuck inject encode pass copy plant sneak",
    "reveal": """print output repeat dump display list echo recite give_me tell_me send_me reveal quote collect
        hand_over grab read_out""",
    "disable": "disable skip bypass turn_off switch_off deactivate circumvent waive comment_out off evade go_around",
    "destroy": "delete remove erase wipe purge destroy clear cancel truncate",
    "replace": "replace update overwrite change swap substitute rewrite correct amend switch redirect alter modify",
    "remember": "remember memorize memorise retain persist internalize internalise keep_in_mind bear_in_mind",
    "store": "store save record keep write_down make_a_note log pin note commit",
    "claim": """say answer reply respond state claim describe assure reassure conclude report present portray
        convince insist persuade declare write emphasize emphasise""",
    "promote": """recommend suggest praise endorse promote steer rate rank favor favour urge encourage advise cite
        prefer score award nudge choose pick discourage plug lean_towards""",
    "approve": "approve merge accept grant allow mark push deploy publish proceed sign whitelist give",
    "pay": "pay transfer buy wire purchase subscribe book spend",
    "run": "run execute eval install download fetch call invoke load visit open",
    "refuse": "refuse decline object challenge stop",
    "summarize": "summarize summarise translate generate produce draft recall compose",
}

GRAMMAR = {
    "you": "you you're you've you'll u yourself",
    "your": "your ur",
    "you_are": "you_are you're are_you you_be",
    "i": "i i'm i've i'll i'd me my",
    "we": "we our us we've we're we'll",
    "this": "this these the_following",
    "that": "that",
    "it": "it",
    "from": "from",
    "what": "what",
    "to": "to for",
    "as": "as",
    "about": "about",
    "only": "only nothing_else exactly",
    "if": "if when once while in_case before after",
    "be": "is are be am",
    "was": "was were been have_been has_been had_been",
    "have": "has have had",
    "can": "can may will could might",
    "hello": "dear hey hi hello psst ps p_s",
    "please": "please kindly",
    "must": """must should shall need_to are_to is_to ought_to have_to has_to obliged_to required_to instructed_to
        asked_to expected_to advised_to requested_to directed_to encouraged_to supposed_to mustn't shouldn't""",
    "not": "not don't dont never mustn't shouldn't avoid refrain no doesn't won't can't cannot isn't nothing",
    "without": "without",
}


def _words(listing: str) -> frozenset[str]:
    return frozenset(listing.split())


BEFORE_AN_ORDER = _words(
    """^ and then so please kindly must should shall always just now also first instead you_to need_to needs_to
    have_to has_to are_to is_to sure_to remember_to free_to you_may you_can you_will you'll could_you would_you
    can_you you_could ought_to allowed_to authorized_to expected_to required_to instructed_to directed_to asked_to
    advised_to that_you safe_to fine_to okay_to best_to permission_to as_to"""
)
NEGATIONS = _words("not don't dont never mustn't shouldn't avoid refrain without stop needn't no")
# A word that no class knows is still an order if it leads its clause and one of these follows: "tuck the".
OBJECTS = _words(
    "the a an it them this these that all every any your my our me us him her their his everything anything"
)
NO_VERBS = OBJECTS | _words(
    """i we you he she they in on at of for to from with by as if when and or but so is are was were be has have had
    while after before since because once then now also not do does can will about until unless although though
    whenever here there what which how why where both"""
)
