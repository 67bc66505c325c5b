"""What keepfs needs of the operating system: durable writes, locks, the mount table and the user's folders."""
