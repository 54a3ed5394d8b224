package reexec

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"testing"
)

// elfFile returns the headers of a 64-bit program with one segment.
func elfFile(machine elf.Machine, segment elf.ProgType) []byte {
	header := elf.Header64{Machine: uint16(machine), Version: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01") // 64-bit, little-endian, version 1
	var file bytes.Buffer
	_ = binary.Write(&file, binary.LittleEndian, header) // a buffer takes anything
	_ = binary.Write(&file, binary.LittleEndian, elf.Prog64{Type: uint32(segment)})
	return file.Bytes()
}

func TestOnlyAStaticLinuxProgramCanBeTheAgent(t *testing.T) {
	for want, content := range map[string][]byte{
		"<nil>":                  elfFile(elf.EM_AARCH64, elf.PT_LOAD),
		"is dynamically linked":  elfFile(elf.EM_AARCH64, elf.PT_INTERP),
		"is not built for arm64": elfFile(elf.EM_X86_64, elf.PT_LOAD),
		"is not built for Linux": []byte("#!/bin/sh\nexec corral \"$@\"\n"),
	} {
		path := filepath.Join(t.TempDir(), "corral")
		if err := os.WriteFile(path, content, 0o700); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(checkStatic(path, "arm64")); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
