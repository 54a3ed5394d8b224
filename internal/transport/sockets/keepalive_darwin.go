package sockets

// limitRetransmission has nothing to do, since a job on macOS runs on one machine.
func limitRetransmission(uintptr) {}
