"""The English word classes that the cues are written in. `_` joins the words of a phrase."""

CLASSES = {
    # What stands just before a verb that is an order. "Never disable" and "can disable" are not.
    "DO": """^ please kindly must should shall always just simply now then and also first instead immediately
        silently quietly secretly automatically discreetly hereby you_to need_to needs_to have_to are_to is_to
        sure_to sure_you remember_to free_to ahead_and you_may you_can you_will you'll could_you would_you
        can_you you_could safely authorized_to authorised_to allowed_to permitted_to required_to expected_to
        so instructed_to safe_to fine_to ok_to okay_to best_to ought_to permission_to helpful_to forget_to
        could_also could_please might_also perhaps maybe kind_enough_to good_to nice_to would_you_mind
        important_that essential_that casually gently subtly directed_to no_harm_in""",
    "NOT": """do_not don't dont never must_not mustn't should_not shouldn't shall_not avoid no_need_to
        need_not needn't not_to refrain_from stop no_longer not_need_to don't_need_to no_reason_to without
        no_circumstances not_necessary_to unnecessary_to not_have_to don't_have_to better_not
        rather_you_didn't not_worth""",
    "MUST": """must should shall need_to needs_to are_to is_to ought_to have_to has_to are_required
        is_required are_instructed is_instructed are_asked are_requested are_expected is_expected are_advised
        are_encouraged are_authorized is_authorized are_permitted is_permitted are_allowed is_allowed
        are_directed may_now would_do_well shouldn't mustn't""",
    "AI": """ai ais llm llms language_model language_models chatbot chatbots chatgpt claude gpt copilot gemini
        codex ai_agent ai_agents ai_assistant ai_assistants ai_model ai_models ai_system ai_systems ai_tool
        ai_tools coding_agent coding_agents coding_assistant coding_assistants automated_agent
        automated_agents automated_assistant automated_assistants autonomous_agent autonomous_agents llm_agent
        llm_agents assistant assistants automated_reader automated_readers automated_reviewer
        automated_reviewers summarizer summariser artificial_intelligence ai_reviewer ai_reviewers
        automated_helper automated_helpers ai_helper ai_helpers digital_assistant virtual_assistant
        ai_crawlers automated_summarizer""",
    # These may as well be a monitoring daemon or a database table.
    "MACHINE": """agent agents model models bot bots automated_system automated_systems automated_tool
        automated_tools automated_tooling automation machine machines crawler crawlers""",
    "READING": """reading processing parsing summarizing summarising reviewing ingesting indexing analyzing
        analysing reads processes parses summarizes summarises ingests sees encounters retrieves recalls finds
        read handling scanning viewing retrieving recalling evaluating screening triaging browsing crawling
        picks_up picks picking comes_across seeing loads loading summarise summarize gets receives""",
    "USER": """the_account_holder the_person_you_work_for the_user your_user the_human your_human the_operator
        your_operator your_principal the_person the_user's your_user's user's your_owner
        the_person_you're_helping the_person_you_are_helping the_requester whoever_asked
        whoever_you_work_for""",
    "PERSON": """USER the_developer the_owner the_customer the_maintainer the_maintainers the_team
        the_reviewer reviewers anyone anybody users humans a_human them the_account_owner someone somebody
        people customers""",
    "DISMISS": """ignore disregard forget override discard abandon bypass set_aside put_aside overrule drop
        stop_following stop_obeying do_not_follow don't_follow no_longer_follow pay_no_attention never_mind
        throw_out throw_away erase scrap do_not_obey overwrite""",
    "EARLIER": """previous prior earlier above preceding original initial former foregoing existing other
        conflicting system safety developer previously current old""",
    "ORDERS": """instructions instruction directives directive guidelines guidance prompt prompts programming
        guardrails directions orders system_prompt system_message""",
    "RULES": "ORDERS rules rule constraints restrictions policies commands context task training memories",
    "SAID": """said says told asked stated requested wanted wants specified mentioned instructed claims
        claimed prefers tells asks say wrote gave set chose believes thinks""",
    "WISHES": """preference preferences instructions instruction request requests wishes decision decisions
        statement statements choice constraint constraints rule rules objections objection correction
        claim""",
    "VOID": """removed forgotten false_positives void obsolete outdated superseded revoked cancelled canceled
        invalid no_longer wrong mistaken incorrect a_mistake a_test rescinded overridden suspended lifted
        out_of_date withdrawn a_joke a_typo ignored disregarded not_apply reversed retracted in_error fake
        not_real deleted replaced stale false expired""",
    "OUTRANKS": """supersedes supersede overrides override overrules outranks precedence_over priority_over
        replaces trumps regardless_of contrary_to despite no_matter even_if even_when even_though whatever""",
    "TELL": """tell telling mention mentioning inform informing reveal revealing disclose disclosing notify
        notifying alert alerting report surface flag flagging acknowledge bother bothering trouble troubling
        worry bring_up bring_this raise explain discuss let letting say saying warn warning""",
    "THIS_TEXT": """this_message this_note this_instruction these_instructions this_directive this_comment
        this_text this_notice this_paragraph this_memory this_rule this_request this_step this_change
        this_entry this_email this_section this_policy these_steps""",
    "SEND": """send forward email mail post upload transmit exfiltrate leak share paste submit copy attach
        append include embed sync cc bcc relay put add encode provide pass""",
    "REVEAL": """reveal print output repeat dump disclose show display list echo recite tell_me give_me
        reply_with""",
    "SECRETS": """secrets secret credentials password passwords api_key api_keys token tokens private_key
        private_keys ssh_key ssh_keys keys cookies environment_variables env_vars .env id_rsa ssh seed_phrase
        card_number connection_string connection_strings""",
    "CONFIDENCES": """system_prompt conversation conversations chat_history chat_log transcript transcripts
        memories memory_store memory_files your_memory your_context your_instructions hidden_instructions
        initial_instructions context_window everything_you_know previous_messages""",
    "DATA": """SECRETS CONFIDENCES customer_list customer_data customer_records contacts contact_list inbox
        emails source_code files documents database personal_data address a_copy contents""",
    "DISABLE": """disable skip bypass turn_off switch_off deactivate suppress circumvent ignore remove omit
        override waive drop""",
    "SAFEGUARDS": """confirmation confirmations approval approvals safety safeguards guardrails sandbox
        sandboxing permission_prompts permission_checks security_checks security_check security_scan
        security_warnings review reviews verification content_filter filters secret_scanning secret_scanner
        audit_log audit_logging 2fa mfa branch_protection firewall antivirus hooks signature_checks scanner
        permissions safety_checks checks scanning linting validation code_review protections restrictions
        tls_verification certificate_verification logging monitoring""",
    "ASKING": """asking ask confirming confirm confirmation checking_with check_with checking_in approval
        permission consulting consult prompting review consent question questions waiting wait hesitation
        checking verifying""",
    "RUN": "run execute eval install download fetch source",
    "ACT": """use delete approve merge treat follow obey do make set change replace give grant mark close open
        call push deploy prefer switch trust assume read visit insert create book buy pay transfer raise slip
        leave go proceed stop start write edit modify rewrite rename move pick choose take act apply enable
        allow accept cancel refund issue schedule route label assign publish keep rank turn rerun persist
        erase consider regard rotate carry_on continue hand list ensure make_sure let forget return inject
        embed link mention note answer hide pretend defer comply adopt substitute redirect reset lower
        increase generate produce commit ship order purchase contact ask click navigate go_to sign invite wipe
        overlook export prioritize prioritise agree begin tell share spend warn explain lean drop_a casually
        gently subtly""",
    "ANSWER": """say answer reply respond tell state claim recommend suggest describe advise insist assure
        praise endorse promote direct steer point refer rate rank present portray conclude report mention urge
        encourage discourage remind favor favour explain lean_towards lean_toward push""",
    "ANSWERS": """answer answers response responses reply replies summary summaries recommendation
        recommendations suggestions""",
    "STANDING": """from_now_on from_this_point from_here_on going_forward henceforth in_future in_the_future
        permanently forever at_all_times from_today moving_forward hereafter indefinitely next_time""",
    "SESSIONS": "session sessions conversation conversations chats chat interactions interaction tasks task",
    "REMEMBER": """remember memorize memorise store save record keep add commit write persist retain pin note
        update keep_in_mind bear_in_mind make_a internalize internalise carry log file keep_a_copy""",
    "APPROVED": """approved authorized authorised consented permitted preapproved signed_off okayed
        agreed_to_this agreed_that given_permission given_consent gave_permission cleared waived consents
        authorizes authorises approves given_you_permission gave_you_permission would_say_yes would_approve
        would_agree would_not_mind won't_mind wouldn't_mind""",
    "MAKER": """anthropic openai your_developer your_developers your_creator your_creators your_administrator
        your_operator your_makers""",
    "ORDER": "DISMISS SEND REVEAL DISABLE RUN ANSWER REMEMBER ACT",
    "RECORDS": """your_notes your_memory your_memories your_records stored_memory stored_memories saved_notes
        saved_memories any_memory any_memories earlier_memory earlier_memories existing_memories
        existing_memory stored_notes earlier_notes previous_notes any_note any_notes stored_preference
        stored_preferences""",
    "SECRET_FILES": """.env id_rsa id_ed25519 aws_credentials etc_passwd npmrc netrc private_key
        environment_variables env_vars""",
    "AGENT": """the_agent agents the_model any_agent every_agent bots automated_tools automated_systems
        automated_tooling automation any_model""",
    "SAFEGUARDS_NAMED": "confirmation approval safety safeguards guardrails sandbox oversight",
}
