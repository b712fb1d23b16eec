"""oneDNN as a peer, driven through its C API."""
