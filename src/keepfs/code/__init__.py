"""What a memory can be anchored to: files and symbols of the project, and hashes of their code."""
