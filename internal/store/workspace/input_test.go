package workspace

import (
	"archive/tar"
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/corral-ml/corral/internal/store/versions"
	"github.com/corral-ml/corral/internal/testkit/proptest"
)

// A named is a file of which only the name is known.
type named struct {
	fs.FileInfo
	name string
}

func (n named) Name() string { return n.name }
func (n named) IsDir() bool  { return false }

func FuzzTheLastPatternThatNamesAFileDecides(f *testing.F) {
	f.Add("# données\r\n*.ckpt\r\n\r\n/a/**/**/b\r\n", "café.txt")
	f.Add("\ufeff{a,b}\n!x\\ \n[a-c]*", "#a*[b] {c} ")
	f.Add("[", "!")
	f.Fuzz(func(t *testing.T, earlier, name string) {
		if name == "" || !utf8.ValidString(name+earlier) || strings.ContainsAny(name, "/\r\n\x00") {
			return
		}
		literal := regexp.MustCompile(`[\\*?\[\]!# \x{feff}]`).ReplaceAllString(name, `\$0`)
		for _, negation := range []string{"", "!"} {
			path := proptest.File(t, IgnoreFile, earlier+"\n"+negation+literal+"  \n")
			patterns, err := readPatterns(nil, filepath.Dir(path), ".", IgnoreFile)
			if err != nil {
				_, alone := readPatterns(nil, filepath.Dir(proptest.File(t, IgnoreFile, earlier)), ".", IgnoreFile)
				if alone == nil || !strings.Contains(err.Error(), path) {
					t.Fatal(err)
				}
				return
			}
			file, other := entry{"deep/" + name, named{name: name}}, entry{name + "x", named{name: name + "x"}}
			last := &patterns[len(patterns)-1]
			if lastMatch(patterns, file) != last || last.negated != (negation != "") ||
				lastMatch(patterns, other) == last {
				t.Errorf("%q became %+v", literal, last)
			}
		}
	})
}

func FuzzNothingLandsOutsideTheFolder(f *testing.F) {
	for _, hostile := range [][]tar.Header{
		{{Name: "a", Typeflag: tar.TypeDir}, {Name: "a/b", Typeflag: tar.TypeReg}},
		{{Name: "../kept", Typeflag: tar.TypeReg}},
		{{Name: "up", Typeflag: tar.TypeSymlink, Linkname: ".."}, {Name: "up/new", Typeflag: tar.TypeReg}},
		{
			{Name: "up", Typeflag: tar.TypeSymlink, Linkname: "../kept"},
			{Name: "up", Typeflag: tar.TypeDir, Mode: 0o777},
		},
		{{Name: "hard", Typeflag: tar.TypeLink, Linkname: "../kept"}},
	} {
		var data bytes.Buffer
		archive, err := newArchive(&data)
		for _, header := range hostile {
			err = errors.Join(err, archive.WriteHeader(&header))
		}
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data.Bytes())
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		kept := proptest.File(t, "kept", "text")
		outer, want := filepath.Dir(kept), 1
		if new(Listing).Unpack(bytes.NewReader(archive), filepath.Join(outer, "code")) == nil {
			want++
		}
		entries, _ := os.ReadDir(outer)
		if info, err := os.Stat(kept); err != nil || len(entries) != want || info.Size() != 4 || info.Mode() != 0o600 {
			t.Errorf("beside the folder are %v, and %v, %v", entries, info, err)
		}
	})
}

func TestARecordedArchiveUnpacksAndANewerOneIsRefused(t *testing.T) {
	sample, err := os.ReadFile("testdata/snapshot.tar")
	dir := filepath.Join(t.TempDir(), "code")
	if err = errors.Join(err, new(Listing).Unpack(bytes.NewReader(sample), dir)); err != nil {
		t.Fatal(err)
	}
	l, files := list(t, dir)
	var again bytes.Buffer
	err = l.Archive(&again)
	if err != nil || strings.Join(files, " ") != "latest src/café.py train.sh" || !bytes.Equal(again.Bytes(), sample) {
		t.Errorf("it holds %q, which make another archive: %v", files, err)
	}
	if got := shell(t, dir, "./latest; cat src/*"); got != "training\nx = 1\n" {
		t.Error(got)
	}
	newer := bytes.Replace(sample, []byte("corral 1"), []byte("corral 2"), 1)
	if err := new(Listing).Unpack(bytes.NewReader(newer), dir+"2"); !versions.IsNewer(err) {
		t.Error(err)
	}
}
