"""A disk through NFS version 3 (RFC 1813) on loopback, for machines without FUSE. One port serves MOUNT and NFS."""
