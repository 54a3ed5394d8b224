package logs

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math"
	"os"
	"slices"
)

// indexShare is the part of a replica's limit that its index may take. A short write costs more there than in its log.
const indexShare = 16

// An index writes a replica's entries.
type index struct {
	path string
	file *os.File
	size int64
	// outputs counts the entries that are not of Reports. They are thinned to under most when they reach thinAt.
	outputs, most, thinAt int64
}

func openIndex(path string) (*index, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return nil, err
	}
	size, err := file.Seek(0, io.SeekEnd) // a requeued job goes on where it was
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &index{path: path, file: file, size: size - size%entrySize, outputs: size / entrySize, thinAt: math.MaxInt64}, nil
}

func (x *index) append(e entry) error {
	_, err := x.file.WriteAt(e.encode(), x.size)
	if err == nil {
		if x.size += entrySize; e.isOutput() {
			x.outputs++
		}
	}
	return err
}

// inBatches calls visit with all the entries, that many at a time.
func (x *index) inBatches(count int, visit func(entries [][]byte)) error {
	buffer := make([]byte, count*entrySize)
	for offset := int64(0); offset < x.size; offset += int64(len(buffer)) {
		data := buffer[:min(x.size-offset, int64(len(buffer)))]
		if _, err := x.file.ReadAt(data, offset); err != nil {
			return err
		}
		visit(slices.Collect(slices.Chunk(data, entrySize)))
	}
	return nil
}

// thin replaces the index with one that orders the middle of the output more coarsely. Of each batch there it
// keeps a stream's last entry, which stands for the others, unless the stream is gone. No output is lost by it.
func (x *index) thin(streams int, exists func(entry) bool) error {
	defer func() { x.thinAt = max(x.most, x.outputs+x.most/4) }()
	batch := max(256, 8*streams)
	var total, seen, kept, size int64
	err := x.inBatches(batch, func(entries [][]byte) {
		total += int64(len(slices.DeleteFunc(entries, func(data []byte) bool { return !decodeEntry(data).isOutput() })))
	})
	if err != nil {
		return err
	}
	file, err := os.Create(x.path + ".partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	out := bufio.NewWriterSize(file, 1<<20)
	err = x.inBatches(batch, func(entries [][]byte) {
		last := map[entry]int{}
		for i, data := range entries {
			last[decodeEntry(data).stream()] = i
		}
		for i, data := range entries {
			if e := decodeEntry(data); e.isOutput() {
				if seen++; seen > x.most/4 && seen <= total-x.most/4 && (last[e.stream()] != i || !exists(e)) {
					continue
				}
				kept++
			}
			size += entrySize
			_, _ = out.Write(data) // Flush reports it
		}
	})
	if err = errors.Join(err, out.Flush(), file.Sync()); err == nil {
		err = os.Rename(file.Name(), x.path)
	}
	if err != nil {
		return errors.Join(err, file.Close())
	}
	x.file, x.size, x.outputs, err = file, size, kept, x.file.Close()
	return err
}

// A cursor reads one replica's index. It holds no file open, since a job may have thousands.
type cursor struct {
	path, role   string
	replica      int
	offset, size int64
	// entries are yet to be played, and previous is the one before offset.
	entries, previous []byte
}

func (c *cursor) refresh() error {
	file, err := os.Open(c.path) // on NFS, only opening gives a fresh size
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	return c.measure(file)
}

func (c *cursor) measure(file *os.File) error {
	size, err := file.Seek(0, io.SeekEnd)
	if c.size = size - size%entrySize; err == nil && !c.follows(file) {
		c.offset, c.previous = 0, nil
	}
	return err
}

// follows reports whether file still has the last entry in its place. If not it has been thinned, and is
// read again from its start, which plays nothing twice.
func (c *cursor) follows(file *os.File) bool {
	found := make([]byte, len(c.previous))
	n, _ := file.ReadAt(found, c.offset-int64(len(found)))
	return bytes.Equal(found[:n], c.previous)
}

// fill reports whether there is a head entry.
func (c *cursor) fill() (bool, error) {
	const batch = 512 * entrySize
	if len(c.entries) > 0 || c.offset >= c.size {
		return len(c.entries) > 0, nil
	}
	file, err := os.Open(c.path)
	if err != nil {
		return false, err
	}
	defer file.Close()
	entries := make([]byte, min(c.size-c.offset, batch))
	if _, err = file.ReadAt(entries, c.offset); errors.Is(err, io.EOF) || !c.follows(file) {
		if err := c.measure(file); err != nil {
			return false, err
		}
		return c.fill()
	} else if err != nil {
		return false, err
	}
	c.entries, c.previous, c.offset = entries, entries[len(entries)-entrySize:], c.offset+int64(len(entries))
	return true, nil
}

func (c *cursor) head() entry { return decodeEntry(c.entries) }

func (c *cursor) pop() entry {
	e := c.head()
	c.entries = c.entries[entrySize:]
	return e
}
