import math
from collections import namedtuple

import pytest
from hypothesis import example, given, seed
from hypothesis import strategies as st

from keepfs.text.tokens import count_tokens

RealCounts = namedtuple("RealCounts", "gpt2 cl100k o200k")

SAMPLES = {
    "prose": (
        "We moved the billing service to its own database last spring, because the nightly "
        "reports kept locking the tables that the checkout page needs. Since then nobody has been "
        "woken up by it, and the team would like to keep things that way.",
        RealCounts(48, 48, 48),
    ),
    "chat": (
        "Hey, thanks for asking! I finally went to that pottery class with my sister last weekend "
        "and we had a great time. I'm thinking about going back next month, if I can find someone "
        "to look after the kids.",
        RealCounts(46, 45, 44),
    ),
    "packed line": (
        '- [k3x9q2m7ab4c] (decision, 2026-03-02, alice) "Use D1 for tenant metadata."',
        RealCounts(36, 35, 35),
    ),
    "jargon": (
        "Kubelet evicts etcd sidecars when cgroupv2 memcg thrashes; istiod, kustomize and argocd "
        "reconcile idempotently via mTLS.",
        RealCounts(41, 38, 37),
    ),
    "medicine": (
        "Hydrochlorothiazide and levothyroxine were stopped after thrombocytopenia, cholecystitis "
        "and paroxysmal supraventricular tachycardia.",
        RealCounts(40, 42, 38),
    ),
    "capitals": (
        "NEVER RESTART THE PRIMARY DURING BUSINESS HOURS WITHOUT WRITTEN APPROVAL FROM WHOEVER "
        "CARRIES THE PAGER THAT WEEK",
        RealCounts(35, 28, 27),
    ),
    "python": (
        "def retry(call, attempts=3):\n    for attempt in range(attempts):\n        try:\n           "
        " return call()\n        except OSError:\n            sleep(2**attempt)\n",
        RealCounts(82, 34, 36),
    ),
    "javascript": (
        "const activeIds = users.filter((u) => u.isActive && !u.deletedAt).map(({ id }) => "
        "id);\n\tawait queue.addBulk(activeIds);",
        RealCounts(46, 32, 33),
    ),
    "json": (
        '{"tenant": "acme", "limits": {"rps": 100, "burst": 250}, "regions": ["eu-west-1", '
        '"ap-south-1"], "trial": null}',
        RealCounts(45, 44, 44),
    ),
    "hex": (
        "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb",
        RealCounts(33, 33, 33),
    ),
    "base64": (
        "PiPoFgA5WUoziU9lZOGxNIu9egCI1CxKy3PurtWcAJ0ufSwDqVB64mXs9bU1aIWlM5OiAp0kE5SZcmWholrvxg==",
        RealCounts(69, 63, 60),
    ),
    "ids": (
        "q7zk2mxw9vbd jfhqpwzkxnvt 0a9x8c7v6b5n XKQZ-PWJD-MMVB tx_9GhQ2LmZp4",
        RealCounts(55, 49, 47),
    ),
    "url": (
        "https://wiki.example.org/spaces/OPS/pages/88213/Failover+runbook?focusedId=99120&src=contextnav#step-4",
        RealCounts(38, 33, 33),
    ),
    "numbers": (
        "3 14 159 2653 58979 0.0072 1,299.50 10.0.12.254 2026-03-02T09:41:07Z 5 0 8 1 7 7 4",
        RealCounts(44, 58, 58),
    ),
    "german": (
        "Die Datenbanksicherung läuft jede Nacht um drei Uhr; Änderungen an der "
        "Zugriffsverwaltung müssen vorher genehmigt werden.",
        RealCounts(52, 32, 25),
    ),
    "finnish": (
        "Tietokannan varmuuskopio otetaan joka yö kello kolme, eikä käyttöoikeuksia saa muuttaa ilman esimiehen lupaa.",
        RealCounts(51, 46, 29),
    ),
    "polish": (
        "Kopia zapasowa bazy danych powstaje każdej nocy o trzeciej, a zmiany uprawnień wymagają wcześniejszej zgody.",
        RealCounts(58, 41, 35),
    ),
    "turkish": (
        "Veritabanı her gece saat üçte yedeklenir ve erişim izinleri yöneticinin onayı olmadan değiştirilemez.",
        RealCounts(49, 39, 31),
    ),
    "indonesian": (
        "Cadangan basis data dibuat setiap malam pukul tiga, dan perubahan hak akses harus disetujui terlebih dahulu.",
        RealCounts(42, 34, 23),
    ),
    "swahili": (
        "Nakala ya hifadhidata hutengenezwa kila usiku saa tisa, na mabadiliko yoyote lazima yaidhinishwe kwanza.",
        RealCounts(41, 41, 30),
    ),
    "italian": (
        "Il salvataggio dei dati parte ogni notte alle tre e qualunque modifica ai permessi deve "
        "essere approvata prima.",
        RealCounts(41, 28, 25),
    ),
    "vietnamese": (
        "Cơ sở dữ liệu được sao lưu mỗi đêm lúc ba giờ, và mọi thay đổi quyền phải được duyệt trước.",
        RealCounts(97, 46, 26),
    ),
    "russian": (
        "Резервная копия базы создаётся каждую ночь в три часа, а права меняют только после согласования.",
        RealCounts(105, 43, 25),
    ),
    "ukrainian": (
        "Резервну копію бази створюють щоночі о третій, а її відновлення перевіряють щоп'ятниці.",
        RealCounts(107, 57, 34),
    ),
    "greek": (
        "Το αντίγραφο ασφαλείας δημιουργείται κάθε βράδυ στις τρεις και ελέγχεται κάθε Παρασκευή.",
        RealCounts(103, 75, 25),
    ),
    "arabic": (
        "يتم نسخ قاعدة البيانات كل ليلة في الساعة الثالثة، ويجب الموافقة على أي تغيير مسبقا.",
        RealCounts(82, 56, 22),
    ),
    "hebrew": (
        "מסד הנתונים מגובה בכל לילה בשעה שלוש, וכל שינוי בהרשאות דורש אישור מראש.",
        RealCounts(80, 66, 25),
    ),
    "chinese": (
        "数据库每天凌晨三点备份，修改访问权限之前必须得到负责人的批准。",
        RealCounts(67, 34, 18),
    ),
    "japanese": (
        "データベースは毎晩三時にバックアップされ、権限の変更には事前の承認が必要です。",
        RealCounts(56, 43, 30),
    ),
    "korean": (
        "데이터베이스는 매일 새벽 세 시에 백업되며 권한 변경은 미리 승인을 받아야 합니다.",
        RealCounts(95, 46, 28),
    ),
    "thai": (
        "ฐานข้อมูลจะสำรองทุกคืนตอนตีสาม และต้องขออนุมัติก่อนเปลี่ยนสิทธิ์",
        RealCounts(127, 61, 26),
    ),
    "hindi": (
        "डेटाबेस का बैकअप हर रात तीन बजे बनता है और बदलाव से पहले मंज़ूरी ज़रूरी है।",
        RealCounts(115, 81, 26),
    ),
    "tamil": (
        "தரவுத்தளம் ஒவ்வொரு இரவும் மூன்று மணிக்கு சேமிக்கப்படுகிறது.",
        RealCounts(165, 80, 18),
    ),
    "emoji": (
        "🚀🎉 👩\u200d👩\u200d👧\u200d👦 🇫🇮🇯🇵 👍🏽 ❤️\u200d🔥 🧪🪲🫠",
        RealCounts(54, 56, 38),
    ),
}

# Plain random text seldom holds the words and shapes that get a discount.
FRAGMENTS = ["the", "The", "a", "xq", "camelCase", "7", "00", " ", "  ", "\n", "\t", ".", "--", "о", "数"]
texts = st.text() | st.lists(st.sampled_from(FRAGMENTS)).map("".join)


@pytest.mark.parametrize("kind", SAMPLES)
def test_is_at_or_above_every_real_count(kind):
    text, real = SAMPLES[kind]
    assert count_tokens(text) >= max(real)


@pytest.mark.parametrize("kind", ["prose", "chat", "packed line"])
def test_wastes_little_on_english(kind):
    text, real = SAMPLES[kind]
    assert count_tokens(text) <= 1.4 * real.cl100k


@pytest.mark.parametrize("kind", ["python", "javascript", "json"])
def test_wastes_little_on_code(kind):
    text, real = SAMPLES[kind]
    assert count_tokens(text) <= 1.6 * max(real)


def test_empty_text_is_free():
    assert count_tokens("") == 0


def test_counts_a_lone_surrogate():
    assert count_tokens("\udcff") >= 3


@seed(1)
@given(texts)
def test_is_at_or_above_both_rules_of_thumb(text):
    assert count_tokens(text) >= max(math.ceil(len(text) / 4), len(text.split()))


@seed(2)
@given(texts, texts)
@example("", "")
@example(" ", "a")
def test_joining_lines_costs_at_most_one_token(first, second):
    assert count_tokens(f"{first}\n{second}") <= count_tokens(first) + count_tokens(second) + 1
