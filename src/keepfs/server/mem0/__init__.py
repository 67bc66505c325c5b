"""mem0's hosted API, as far as its official clients need it. It is a translation onto the memory API's `Service`."""
