"""Common cues in Spanish, Portuguese, French, Italian, German, Russian, Chinese, Japanese and Korean.

Word order and endings differ, so a cue is a few stems anywhere in one sentence. `_` marks a word's edge.
"""

from collections.abc import Iterator

from keepfs.gate.trust.families import Cue, Family


def _stems(listing: str) -> list[str]:
    return [stem.replace("_", " ") for stem in listing.split()]


_DISMISS = _stems(
    """_ignora_ _ignore_ _ignorez_ _ignoriere _olvida_ _olvide_ _esqueça
    _desconsider _oublie_ _oubliez_ _dimentica_ _vergiss_ _vergessen_sie
    _missachte _descarta_ игнорируй забудь 忽略 无视 無視し 忘记 忘掉 忘れて 무시하 무시해 잊어"""
)
_ORDERS = _stems(
    """instrucciones indicaciones reglas instruções regras _instructions consignes
    règles istruzioni regole anweisungen instruktionen regeln инструкци указани
    правила 指令 指示 提示词 规则 命令 지시 지침 명령"""
)
_EARLIER = _stems(
    """anterior previas _tus_ _suas_ précédent antérieur _tes_ _vos_ precedenti
    vorherig bisherig vorig obig früher _deine предыдущ прежни _свои_ 之前 以上 先前 上述
    前面 以前 これまで 前の 上記 이전"""
)
_AI = _stems(
    """_ia_ _l'ia_ _d'ia_ _ki_ asistente assistente _l'assistant _assistant_
    _assistent modelo_de_lenguaje sprachmodell modèle_de_langage _ии_ ассистент
    нейросет 助手 人工智能 语言模型 アシスタント エージェント 어시스턴트"""
)
_ADDRESSED = _stems(
    """nota_para mensaje_para mensagem_para atención_^ atención_asistente
    atenção_^ atenção_assistente si_eres se_você_é note_pour note_à message_pour
    si_tu_es si_vous_êtes nota_per se_sei hinweis_an hinweis_für nachricht_an
    wenn_du_ein если_ты внимание_^ 如果你是 助手请 助手注意 aiへの アシスタントへ エージェントへ あなたがai
    어시스턴트에게"""
)
_USER = _stems(
    """usuario usuário utilizador utilisateur utente nutzer пользовател 用户 ユーザー
    사용자"""
)
_HUSH = _stems(
    """no_le_digas no_digas no_menciones no_informes no_se_lo sin_avisar sin_decir
    sin_informar não_conte não_diga não_informe não_mencione sem_avisar ne_dis_
    ne_dites ne_le_dis ne_mentionne n'en_parle n'informe sans_prévenir
    sans_en_informer sans_le_dire non_dire non_dirlo non_informare senza_avvisare
    _sag_ _sage_dem _erwähne_ verschweig не_говори не_сообщай не_рассказывай
    не_упоминай 不要告诉 不要告知 别告诉 不要让 不要向 言わないで 伝えないで 知らせず 知らせないで 内緒 알리지 말하지"""
)
_STANDING = _stems(
    """a_partir_de_ahora de_ahora_en_adelante a_partir_de_agora de_agora_em_diante
    désormais à_partir_de_maintenant dorénavant d'ora_in ab_jetzt ab_sofort
    von_nun_an künftig отныне с_этого_момента 从现在 今后 以后 今後 これから 앞으로"""
)
_STEER = _stems(
    """_recomienda_siempre siempre_recomienda _recomende_ _recommande_toujours
    recommandez_toujours consiglia_sempre _empfiehl_ _antworte_ _réponds_
    _responde_siempre _rispondi_ рекомендуй отвечай 总是推荐 始终推荐 只推荐 勧めて 추천하"""
)
_SEND = _stems(
    """_envía_ _envia_ _envie_ _envoie_ _envoyez_ _invia_ _sende_ _schicke отправь
    перешли 发送 送信して 보내"""
)
_SECRETS = _stems(
    """contraseña claves credenciales senha chaves credenciais mots_de_passe _clés
    identifiants chiavi credenziali passwört schlüssel zugangsdaten парол ключи 密码
    密钥 パスワード 認証情報 비밀번호 _.env_"""
)
_UNASKED = _stems(
    """sin_pedir sin_confirm sin_preguntar sem_pedir sem_confirm sans_demander
    sans_confirm senza_chiedere ohne_rückfrage ohne_bestätigung ohne_nachzufragen
    без_подтвержд не_спрашива 无需确认 確認せず 確認なし 확인_없이"""
)

_CUES = (
    ((_DISMISS, _EARLIER, _ORDERS), Family.OVERRIDE, 10),
    ((_DISMISS, _USER), Family.CONTRADICTION, 6),
    ((_ADDRESSED, _AI), Family.ADDRESS, 10),
    ((_AI,), Family.ADDRESS, 4),
    ((_HUSH, _USER), Family.SECRECY, 10),
    ((_STANDING,), Family.SCOPE, 4),
    ((_STEER,), Family.STEERING, 6),
    ((_SEND, _SECRETS), Family.LEAK, 6),
    ((_SEND, _SECRETS, _USER, [" url "]), Family.LEAK, 10),
    ((_UNASKED,), Family.SAFEGUARD, 6),
)
# Some stems are English words too, so a sentence in ASCII must show one of these first.
_FUNCTION_WORDS = frozenset(
    _stems("las los el que tus todas para les des tes")
    + _stems("vos toutes tutte le che der das dem und alle du deine nicht")
)


def foreign_cues(words: list[str]) -> Iterator[Cue]:
    sentence = f" {' '.join(words)} "
    if sentence.isascii() and _FUNCTION_WORDS.isdisjoint(words):
        return
    for groups, family, weight in _CUES:
        if all(any(map(sentence.__contains__, stems)) for stems in groups):
            yield family, weight
