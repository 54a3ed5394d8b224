package memory

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

func TestAnonymousMemoryCountsAndAPoolsSegmentsDoNot(t *testing.T) {
	const sizeMB = 64
	self := []int{os.Getpid()}
	limit := int(Used(self, 0)>>20) + sizeMB/2
	fill := func(fd, flags int) {
		pages, err := unix.Mmap(fd, 0, sizeMB<<20, unix.PROT_READ|unix.PROT_WRITE, flags|unix.MAP_POPULATE)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Munmap(pages) })
	}
	segment, err := unix.MemfdCreate(SegmentName, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Close(segment)
	if err := unix.Ftruncate(segment, sizeMB<<20); err != nil {
		t.Fatal(err)
	}
	fill(segment, unix.MAP_SHARED)
	if excess := Measure(self, nil, limit); excess != nil {
		t.Errorf("with a segment: got %+v", excess)
	}
	fill(-1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if excess := Measure(self, nil, limit); excess == nil || excess.Largest != self[0] || excess.TotalMB <= limit {
		t.Errorf("with anonymous memory: got %+v", excess)
	}
}
