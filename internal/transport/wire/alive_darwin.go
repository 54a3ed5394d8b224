package wire

// limitRetransmission has nothing to do, since a job here has one machine.
func limitRetransmission(uintptr) {}
