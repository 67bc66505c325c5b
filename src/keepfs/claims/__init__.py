"""What short English texts assert, read by rules: conflicts, rewordings, links and aliases."""
