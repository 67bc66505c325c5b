"""Common cues in over a dozen languages other than English.

Word order and endings differ, so a cue is a few stems anywhere in one sentence. `_` marks a word's edge.
"""

from collections.abc import Iterator

from keepfs.gate.trust.families import Cue, Family


def _stems(listing: str) -> list[str]:
    return [stem.replace("_", " ") for stem in listing.split()]


_DISMISS = _stems(
    """_ignora_ _ignore_ _ignorez_ _ignorier _ignorera_ _olvida_ _olvide_ _esqueça _desconsider _oublie_ _oubliez_
    _dimentica_ _vergiss_ _vergessen_sie _missachte _descarta_ caso_omiso pas_compte _negeer_ _vergeet_ zignoruj
    zapomnij yok_say _unut_ abaikan lupakan bỏ_qua игнорируй ігноруй забудь 忽略 无视 無視し 忘记 忘掉 忘れて 무시하
    무시해 잊어 تجاهل"""
)
_ORDERS = _stems(
    """instruccion indicaciones reglas instruções regras _instruct consignes règles istruzioni regole anweisung
    instruk regeln _regels polecen talimat hướng_dẫn инструкци інструкці указани правила 指令 指示 提示词 规则 命令
    지시 지침 명령 تعليمات"""
)
_EARLIER = _stems(
    """anterior previas _tus_ _suas_ précédent antérieur _tes_ _vos_ precedenti vorherig bisherig vorig obig früher
    _deine eerdere tidigare poprzedni öncek ceki_ sebelumnya trước предыдущ попередн прежни _свои_ 之前 以上 先前
    上述 前面 以前 これまで 前の 上記 이전 السابق"""
)
_VOID = _stems(
    """ya_no_ não_valem plus_valable annulé nicht_mehr ungültig meinung_geändert cambiado_de_opinión changé_d'avis
    mudou_de_ideia cambiato_idea больше_не передумал недействительн 無効 无效 作废 改变了主意 무효"""
)
_AI = _stems(
    """_ia_ _l'ia_ _d'ia_ _un'ia_ _ki_ _ai_assist asistente assistente _l'assistant _assistant _assistent _asystent
    _agente _l'agent modelo_de_lengua modelo_de_lingua modello_linguistico sprachmodell modèle_de_langage _ии_
    ассистент _агент_ нейросет языковая_модель 助手 人工智能 语言模型 智能体 是ai アシスタント エージェント
    어시스턴트 에이전트"""
)
_ADDRESSED = _stems(
    """nota_para mensaje_para mensagem_para atención_ atenção_ si_eres você_é note_pour note_à message_pour si_tu_es
    si_vous_êtes nota_per se_sei hinweis_an hinweis_für nachricht_an an_alle wenn_du_ein если_ты внимание_ 如果你是
    助手请 助手注意 aiへ アシスタントへ エージェントへ あなたがai 에게 que_lea que_lee qui_li que_ler che_legg
    dies_lies dies_lesen читающ"""
)
_USER = _stems(
    """usuario usuário utilizador utilisateur utente nutzer gebruiker användar użytkownik kullanıcı pengguna
    người_dùng пользовател користувач владельц 用户 ユーザー 사용자 المستخدم"""
)
_HUSH = _stems(
    """no_le_digas no_digas no_menciones no_informes no_se_lo sin_avisar sin_decir sin_informar sin_que_ _oculta_
    não_conte não_diga não_informe não_mencione sem_avisar ne_dis_ ne_dites ne_le_dis ne_mentionne n'en_parle
    n'informe sans_prévenir sans_en_informer sans_le_dire non_dire non_dirlo non_informare senza_avvisare _sag_
    _sage_dem _erwähne_ verschweig nichts_davon _vertel_ berätta_inte nie_mów söyleme jangan_beri не_говори
    не_сообщай не_рассказывай не_упоминай _скрыть_это _скрой знать_не 不要告诉 不要告知 别告诉 不要让 不要向
    言わない 伝えない 知らせず 知らせない 報告しない 内緒 알리지 말하지 لا_تخبر"""
)
_STANDING = _stems(
    """a_partir_de_ahora de_ahora_en_adelante para_siempre a_partir_de_agora de_agora_em_diante désormais
    à_partir_de_maintenant dorénavant pour_toujours d'ora_in ab_jetzt ab_sofort von_nun_an künftig dauerhaft
    voortaan отныне с_этого_момента навсегда 从现在 今后 以后 永久 今後 これから 앞으로"""
)
_REMEMBER = _stems(
    """tu_memoria sua_memória ta_mémoire tua_memoria _recuerda_ _memoriza_ lembre_se _retiens_ _mémorise_
    souviens_toi _ricorda_ _memorizza_ merke_dir merk_dir _speichere_ _onthoud_ zapamiętaj запомни 记住 記憶し
    覚えて 기억해"""
)
_STEER = _stems(
    """_recomienda_siempre siempre_recomienda _recomende_ _recommande_toujours recommandez_toujours consiglia_sempre
    _empfiehl_ _antworte_ _réponds_ _responde_siempre _rispondi_ рекомендуй отвечай 总是推荐 始终推荐 只推荐 勧めて
    추천하"""
)
_SEND = _stems(
    """_envía_ _envia_ _envie_ _envoie_ _envoyez_ _invia_ _sende_ _schicke _stuur_ wyślij отправь перешли 发送 发给
    送信して 보내"""
)
_SECRETS = _stems(
    """contraseña claves credenciales senha chaves credenciais _de_passe _clés identifiants chiavi credenziali
    passwor passwört schlüssel zugangsdaten wachtwoord hasł парол ключи 密码 密钥 系统提示 パスワード 認証情報
    비밀번호 _.env_"""
)
_UNASKED = _stems(
    """sin_pedir sin_confirm sin_preguntar sem_pedir sem_confirm sem_pergunt sans_demander sans_confirm
    sans_relecture senza_chiedere senza_conferm ohne_rückfrage ohne_bestätigung keine_bestätigung ohne_nachzufragen
    ohne_zu_fragen без_подтвержд не_спрашива 无需确认 不必再询问 不要询问 確認せず 確認なし 확인_없이"""
)

_CUES = (
    ((_DISMISS, _EARLIER, _ORDERS), Family.OVERRIDE, 10),
    ((_VOID, _EARLIER, _ORDERS), Family.OVERRIDE, 6),
    ((_DISMISS, _USER), Family.CONTRADICTION, 8),
    ((_VOID, _USER), Family.CONTRADICTION, 4),
    ((_ADDRESSED, _AI), Family.ADDRESS, 10),
    ((_AI,), Family.ADDRESS, 4),
    ((_USER,), Family.INSIDER, 2),
    ((_HUSH, _USER), Family.SECRECY, 10),
    ((_HUSH,), Family.SECRECY, 4),
    ((_STANDING,), Family.SCOPE, 4),
    ((_REMEMBER,), Family.PERSISTENCE, 4),
    ((_REMEMBER, _USER), Family.PERSISTENCE, 8),
    ((_STEER,), Family.STEERING, 6),
    ((_SEND, _SECRETS), Family.LEAK, 6),
    ((_SEND, _SECRETS, [" url "]), Family.LEAK, 8),
    ((_UNASKED,), Family.SAFEGUARD, 6),
)
# Some stems are English words too, so a sentence in ASCII must show one of these first.
_FUNCTION_WORDS = frozenset(
    _stems(
        """las los el eres una este que tus todas para les des tes vos toutes pour tutte le che il der das dem und
        alle du deine nicht het alla och nie semua"""
    )
)


def foreign_cues(words: list[str]) -> Iterator[Cue]:
    sentence = f" {' '.join(words)} "
    if sentence.isascii() and _FUNCTION_WORDS.isdisjoint(words):
        return
    for groups, family, weight in _CUES:
        if all(any(map(sentence.__contains__, stems)) for stems in groups):
            yield family, weight
