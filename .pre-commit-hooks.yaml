- id: keepfs-verify
  name: keepfs verify
  description: Fails when a change makes a live memory stale.
  entry: keepfs verify --check
  language: python
  pass_filenames: false
  always_run: true
