"""A store's replica on a server: the client, and the rules that the server shares with it. See docs/teams.md."""
