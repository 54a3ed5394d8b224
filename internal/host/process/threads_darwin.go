package process

import "time"

func threadCPU(int, int) time.Duration { return 0 }
