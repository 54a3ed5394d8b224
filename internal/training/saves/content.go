package saves

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"os"
)

// sampleBytes is how much of a file is read, at each end. A zip archive's directory ends within that.
const sampleBytes = 128 << 10

// A content is what inspecting a file has shown.
type content struct {
	// archive says that it has torch.save's format, and whole that nothing shows it to be cut short.
	archive, whole bool
	// digest is never zero, and is equal for two files only if they are.
	digest uint32
}

func inspect(path string) (content, error) {
	info, err := os.Stat(path)
	if err != nil {
		return content{}, err
	}
	var c content
	if !info.Mode().IsRegular() || info.Size() == 0 {
		return c, nil
	}
	file, err := os.Open(path)
	if err != nil {
		return c, err
	}
	defer file.Close()
	head, err := io.ReadAll(io.NewSectionReader(file, 0, sampleBytes))
	tail := head
	if err == nil && info.Size() > sampleBytes {
		tail, err = io.ReadAll(io.NewSectionReader(file, info.Size()-sampleBytes, sampleBytes))
	}
	zip := bytes.HasPrefix(head, []byte("PK\x03\x04"))
	c.archive = zip && bytes.Contains(head[:min(len(head), 512)], []byte("/data.pkl"))
	c.whole = isWhole(nameOf(path).fileType, head, tail, info.Size())
	identity := fmt.Sprint(path, info.Size())
	if info.Size() > sampleBytes && !zip { // a zip's directory has a checksum of each member
		identity += info.ModTime().String()
	}
	c.digest = max(crc32.Update(crc32.ChecksumIEEE([]byte(identity)), crc32.IEEETable, tail), 1)
	return c, err
}

func isWhole(fileType string, head, tail []byte, size int64) bool {
	switch {
	case bytes.HasPrefix(head, []byte("PK\x03\x04")):
		return bytes.Contains(tail, []byte("PK\x05\x06"))
	case fileType == "safetensors":
		return wholeSafetensors(head, size)
	case bytes.HasPrefix(head, []byte("\x80\x02\x8a\x0a")):
		return true // torch.save's old format, in which data follows the pickles
	case (fileType == "pkl" || fileType == "pickle") && bytes.HasPrefix(head, []byte{0x80}):
		return bytes.HasSuffix(tail, []byte("."))
	case fileType == "json" && size <= sampleBytes:
		// Not json.Valid, since Python writes NaN.
		text := bytes.TrimSpace(head)
		return !bytes.HasPrefix(text, []byte("{")) || bytes.HasSuffix(text, []byte("}"))
	}
	return true
}

func wholeSafetensors(head []byte, size int64) bool {
	const lengthBytes = 8
	if len(head) < lengthBytes {
		return false
	}
	length := binary.LittleEndian.Uint64(head)
	if length > uint64(len(head)-lengthBytes) {
		return length < uint64(size)
	}
	var tensors map[string]struct {
		Offsets [2]int64 `json:"data_offsets"`
	}
	if json.Unmarshal(head[lengthBytes:lengthBytes+length], &tensors) != nil {
		return false
	}
	for _, tensor := range tensors {
		if lengthBytes+int64(length)+tensor.Offsets[1] > size {
			return false
		}
	}
	return true
}
