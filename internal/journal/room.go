package journal

import "syscall"

// A job's journal takes disk space ahead of its lines, so that how the job ended
// can be recorded after the disk has filled. The last endingRoom of it is for that alone.
const (
	roomAhead  = 64 << 10
	endingRoom = 32 << 10
)

// keepRoom fails if another event would take the ending's room. A journal that never got any has none to keep.
func (f *File) keepRoom() error {
	if f.size+endingRoom < f.room {
		return nil
	}
	if allocate(f.file, f.size+roomAhead) == nil {
		f.room = f.size + roomAhead
	} else if f.room > 0 {
		return syscall.ENOSPC
	}
	return nil
}
