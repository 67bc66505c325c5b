import pytest

from keepfs.claims.graph import find_aliases, find_relations

ENTITIES = ["billing", "ledger", "auth", "Redis", "Redis Cluster", "Maria", "Node.js", "C++"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The Billing service uses `redis`.", ["billing uses Redis"]),
        ("billing depends on ledger, auth and Redis", [f"billing depends_on {e}" for e in ("ledger", "auth", "Redis")]),
        ("Billing and ledger are owned by Maria.", ["Maria owns billing", "Maria owns ledger"]),
        ("Redis was replaced by Redis Cluster.", ["Redis Cluster replaces Redis"]),
        ("Ledger is part of billing. Auth runs on Node.js.", ["ledger part_of billing", "auth runs_on Node.js"]),
        ("Auth stores its sessions in Redis.", ["auth stores_in Redis"]),
        ("Billing is blocked by auth.", ["auth blocks billing"]),
        ("Maria prefers C++ over Node.js.", ["Maria prefers C++"]),
        ("Billing uses Redis for locks and calls auth.", ["billing uses Redis", "billing calls auth"]),
        ("Billing calls auth and ledger uses Redis.", ["billing calls auth", "ledger uses Redis"]),
        ("Billing calls auth, which uses Redis.", ["billing calls auth", "auth uses Redis"]),
        ("Billing calls auth, not ledger.", ["billing calls auth"]),
        ("Billing does not use Redis but calls auth.", ["billing calls auth"]),
        ("Billing doesn't use Redis and auth.", []),
        ("Billing no longer depends on ledger.", []),
        ("Billing used to call auth.", []),
        ("If billing calls auth, log it.", []),
        ("Billing calls auth?", []),
        ("billing-worker uses Redis", []),
        ("Billing uses billing.", []),
        ("", []),
    ],
)
def test_relations(text, expected):
    assert [" ".join(link) for link in find_relations(text, ENTITIES)] == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("We run PostgreSQL (aka PG) here.", [("PostgreSQL", "PG")]),
        ("The Order Gateway, also known as Ogre, takes orders.", [("Order Gateway", "Ogre")]),
        ("Kubernetes is also known as `k8s`.", [("Kubernetes", "k8s")]),
        ("PG is short for PostgreSQL.", [("PostgreSQL", "PG")]),
        ("SLO stands for service level objective.", [("service level objective", "SLO")]),
        ("Use the Content Delivery Network (CDN).", [("Content Delivery Network", "CDN")]),
        ("The CDN (content delivery network) is slow.", [("content delivery network", "CDN")]),
        ("Ask the Department of Energy (DOE).", [("Department of Energy", "DOE")]),
        ("Turn on single sign-on (SSO).", [("single sign-on", "SSO")]),
        ("The primary database (RDS) is slow.", []),
        ("It is also known as Ogre.", []),
        ("The office is in Osaka now.", []),
    ],
)
def test_aliases(text, expected):
    assert find_aliases(text) == expected
