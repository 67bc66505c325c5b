"""The data plane: a disk's files, over mTLS, for a client that is not trusted."""
