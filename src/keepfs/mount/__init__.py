"""The life of a mount, from preparing its folder to unmounting it.

`session`, `open_files`, `drafts`, `scratch`, `journal` and `operations` show the memory tree through FUSE. `disk`,
`nfs` and `control` run an agent's disk. `points` and `process` serve both.
"""
