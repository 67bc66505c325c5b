def test_a_user_is_named_alike_in_import_session_and_purge(keepfs, root):
    (root / "notes.csv").write_text("text\nDeliveries go to the office in Lyon.\n")
    keepfs("import", "notes.csv", "--user", "auth0|7")
    keepfs("remember", "Deliveries go to the mill in Ghent.", "--user", "other")
    keepfs("session", "start", "a late parcel", "--user", "auth0|7")
    assert keepfs.recall("deliveries", "--user", "auth0|7") == ["Deliveries go to the office in Lyon."]
    keepfs("purge", "--user", "auth0|7", "--yes")
    assert keepfs.recall("deliveries", "--all-users") == ["Deliveries go to the mill in Ghent."]
    assert keepfs.json("session", "list")["sessions"] == []
