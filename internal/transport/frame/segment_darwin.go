package frame

var anonymousFile = unlinkedFile

// Prepare has nothing to do here.
func (*Segment) Prepare(int64) {}
