package checkpoint

// MarksRun reports whether a file of that name shows its folder to be a run of checkpoints.
func MarksRun(name string) bool { return name == markerName }
