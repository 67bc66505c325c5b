"""The control plane: disks, owners and enrolment over HTTP, and what every route of the server shares."""
