"""Read what short English texts assert, by rules: conflicts, rewordings, links and aliases."""
