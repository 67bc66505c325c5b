"""Requests over HTTP, to a keepfs server or to a vendor, and the rules for where a secret may be sent."""
