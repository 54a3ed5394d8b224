package logs

import (
	"fmt"
	"io/fs"
	"math"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/corral-ml/corral/spec"
)

const testLimit = 1 << 20

// A replica is a recorder under testLimit, and a follower of it.
type replica struct {
	testing.TB
	*Recorder
	reached  int
	follower *playback
}

// A playback holds what has been played of each source, with gapMark for each notice.
type playback struct {
	*Player
	texts map[Source]*strings.Builder
}

const gapMark = "(gap)\n"

func newReplica(t testing.TB, root string) *replica {
	r := &replica{TB: t}
	var err error
	r.Recorder, err = NewRecorder(root, "r", 0, Secrets{}, func(err error) { t.Error(err) })
	r.must(err)
	r.Limit(testLimit, func() { r.reached++ })
	r.follower = r.playback()
	return r
}

func (r *replica) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *replica) playback() *playback {
	p, app := &playback{texts: map[Source]*strings.Builder{}}, spec.App{Roles: []spec.Role{{Name: "r", NumReplicas: 1}}}
	p.Player = NewPlayer(r.root, app, func(Source) bool { return true }, true, func(chunk Chunk) error {
		if p.texts[chunk.Source] == nil {
			p.texts[chunk.Source] = new(strings.Builder)
		}
		p.texts[chunk.Source].Write(chunk.Data)
		if chunk.Notice != "" {
			p.texts[chunk.Source].WriteString(gapMark)
		}
		return nil
	})
	return p
}

func (r *replica) play(p *playback) *playback {
	_, err := p.Refresh()
	r.must(err)
	r.must(p.PlayAll())
	p.Close()
	return p
}

func (p *playback) text(attempt, rank int, stream spec.Stream) string {
	if text := p.texts[Source{Role: "r", Attempt: attempt, Rank: rank, Stream: stream}]; text != nil {
		return text.String()
	}
	return ""
}

func (r *replica) capture(attempt, rank int) *Capture {
	c, err := r.Capture(attempt, rank)
	r.must(err)
	return c
}

// print stores text as one read of the pipe would.
func (c *Capture) print(text string) {
	c.out.mu.Lock()
	defer c.out.mu.Unlock()
	c.out.store([]byte(text))
}

// stored returns the bytes and the number of all files but reports.
func (r *replica) stored() (size int64, files int) {
	r.must(filepath.Walk(r.root, func(path string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() && !strings.HasSuffix(path, string(Reports)) {
			size, files = size+info.Size(), files+1
		}
		return err
	}))
	return size, files
}

var padding = strings.Repeat(".", 490)

// lines returns numbered lines of 500 bytes.
func lines(from, count int) string {
	var text strings.Builder
	for number := range count {
		fmt.Fprintf(&text, "%09d%s\n", from+number, padding)
	}
	return text.String()
}

// checkLines fails unless text goes from the first line to the last, in whole lines, with a mark for each jump.
func (r *replica) checkLines(text string, count int) {
	r.Helper()
	next, marked := 0, false
	for line := range strings.Lines(text) {
		number := -1
		if line == gapMark && next > 0 {
			marked = true
			continue
		} else if len(line) == 500 {
			_, _ = fmt.Sscanf(strings.TrimLeft(line[:8], "0")+line[8:9], "%d", &number)
		}
		if number < next || marked != (number > next) {
			r.Fatalf("line %d is due, marked %v, and this comes: %.20q", next, marked, line)
		}
		next, marked = number+1, false
	}
	if next != count {
		r.Fatalf("it ends after line %d of %d", next, count)
	}
}

func TestAnyOutputFitsTheLimitAndKeepsItsHeadAndTail(t *testing.T) {
	// Each case writes megabytes, so there are fewer than a property test would have.
	for seed := range uint64(20) {
		random, root := rand.New(rand.NewPCG(seed, 0)), t.TempDir()
		r := newReplica(t, root)
		var written [][3]int
		for attempt := range 3 {
			if random.IntN(2) == 0 {
				r.must(r.index.file.Close())
				follower := r.follower
				r = newReplica(t, root)
				r.follower = follower
			}
			captures := []*Capture{r.capture(attempt, 0), r.capture(attempt, 1), r.capture(attempt, 2)}
			written = append(written, [3]int{})
			for range random.IntN(7) {
				rank, each := random.IntN(3), []int{1, 40, 130}[random.IntN(3)]
				for range []int{1, 4, 12}[random.IntN(3)] {
					captures[rank].print(lines(written[attempt][rank], each))
					written[attempt][rank] += each
				}
				if size, _ := r.stored(); size > testLimit {
					t.Fatalf("seed %d: %d bytes are stored", seed, size)
				}
				if random.IntN(2) == 0 {
					r.play(r.follower)
				}
			}
			for _, c := range captures {
				c.Close()
			}
		}
		r.must(r.index.file.Close())
		for _, p := range []*playback{r.play(r.follower), r.play(r.playback())} {
			for attempt, counts := range written {
				for rank, count := range counts {
					if text := p.text(attempt, rank, spec.Stdout); attempt == 0 || !strings.HasSuffix(text, gapMark) {
						r.checkLines(text, count)
					}
				}
			}
		}
	}
}

func TestAFloodCostsOnlyItsOwnMiddle(t *testing.T) {
	const writes, each = 100, 100
	r := newReplica(t, t.TempDir())
	loud, quiet, rows := r.capture(0, 0), r.capture(0, 1), r.Reports(0, 0)
	for i := range writes {
		loud.print(lines(i*each, each))
		quiet.print(lines(i, 1))
		rows.Write([]byte(lines(i*30, 30)))
		r.play(r.follower)
	}
	tail, _ := loud.Tails()
	loud.Close()
	quiet.Close()
	rows.Close()
	later := r.play(r.playback())
	kept := later.text(0, 0, spec.Stdout)
	r.checkLines(kept, writes*each)
	for what, holds := range map[string]bool{
		"a follower that keeps up sees all": r.follower.text(0, 0, spec.Stdout) == lines(0, writes*each),
		"the quiet rank keeps all":          later.text(0, 1, spec.Stdout) == lines(0, writes),
		"no row is dropped":                 later.text(0, 0, Reports) == lines(0, writes*30),
		"the room is used":                  len(kept) > testLimit/2 && strings.Count(kept, gapMark) == 1,
		"the cause has the last line":       tail.Lines[len(tail.Lines)-1]+"\n" == lines(writes*each-1, 1),
		"the user is told once":             r.reached == 1,
	} {
		if !holds {
			t.Error("it is false that", what)
		}
	}

	// The dashboard pages through the same lines, either way.
	file := FileOf(r.root, Source{Role: "r", Stream: spec.Stdout})
	var forwards, backwards []Line
	for w := (Window{Size: 1}); w.End < w.Size; forwards = append(forwards, w.Lines...) {
		var err error
		w, err = file.After(w.End)
		r.must(err)
	}
	for w := (Window{Start: math.MaxInt64}); w.Start > 0; backwards = append(w.Lines, backwards...) {
		var err error
		w, err = file.Before(w.Start)
		r.must(err)
	}
	gap := slices.IndexFunc(forwards, func(line Line) bool {
		return strings.Contains(line.Text, "iB of output was dropped")
	})
	if !slices.Equal(forwards, backwards) || len(forwards) != strings.Count(kept, "\n") || gap < 0 {
		t.Errorf("%d lines forwards and %d backwards, with the gap at %d", len(forwards), len(backwards), gap)
	}
	found, finder := 0, &Finder{Text: padding}
	for offset := int64(0); offset >= 0; {
		matches, next, err := finder.Find(file, offset, 100)
		r.must(err)
		found, offset = found+len(matches), next
	}
	if found != len(forwards)-1 {
		t.Errorf("found %d lines of %d", found, len(forwards)-1)
	}
}

func TestOutputWithNoLineEndIsCappedToo(t *testing.T) {
	r := newReplica(t, t.TempDir())
	c := r.capture(0, 0)
	for range 100 {
		c.print(strings.Repeat("x", 50_000))
	}
	c.print("end")
	c.Close()
	text := r.play(r.follower).text(0, 0, spec.Stdout)
	size, _ := r.stored()
	if size > testLimit || !strings.Contains(text, "x"+gapMark+"x") || !strings.HasSuffix(text, "xend") {
		t.Errorf("%d bytes are stored, and %d played", size, len(text))
	}
}

func TestEndlessRestartsKeepTheFirstAndTheLatest(t *testing.T) {
	const attempts = 400
	r := newReplica(t, t.TempDir())
	for attempt := range attempts {
		c := r.capture(attempt, 0)
		c.print(lines(0, 4))
		c.Close()
	}
	p := r.play(r.follower)
	if size, files := r.stored(); size > testLimit || files > testLimit/fileCost {
		t.Errorf("%d bytes are stored, in %d files", size, files)
	}
	for attempt, want := range map[int]string{0: lines(0, 4), 50: gapMark, attempts - 1: lines(0, 4)} {
		if got := p.text(attempt, 0, spec.Stdout); got != want {
			t.Errorf("attempt %d plays as %.20q", attempt, got)
		}
	}
}

func TestTinyWritesDoNotGrowTheIndexPastItsShare(t *testing.T) {
	const writes = 4 * testLimit / indexShare / entrySize
	r := newReplica(t, t.TempDir())
	early, rows := r.capture(0, 1), r.Reports(0, 0)
	c := r.capture(0, 0)
	for i := range writes {
		c.print("y\n")
		if i%100 == 0 {
			rows.Write([]byte("row\n"))
		}
		if i == writes/4 {
			early.print("no line end")
			early.Close()
		}
		if i%1500 == 0 {
			r.play(r.follower)
		}
	}
	c.Close()
	if most := int64(testLimit/indexShare + (writes/100+1)*entrySize); r.index.size > most {
		t.Errorf("the index has %d bytes", r.index.size)
	}
	for _, p := range []*playback{r.play(r.follower), r.play(r.playback())} {
		if p.text(0, 0, spec.Stdout) != strings.Repeat("y\n", writes) || p.text(0, 1, spec.Stdout) != "no line end" ||
			p.text(0, 0, Reports) != strings.Repeat("row\n", writes/100+1) {
			t.Error("output is lost or repeated")
		}
	}
}

func TestACopyAndASingleLogKeepToTheirLimits(t *testing.T) {
	r := newReplica(t, t.TempDir())
	copied, c := FileOf(r.root, Source{Role: "r", Stream: spec.Stdout}), NewCopy(testLimit/2)
	single, err := NewSingle(filepath.Join(r.root, "new"), Secrets{}, testLimit/2, r.must)
	r.must(err)
	for i := range 40 {
		r.must(c.Append(copied, []byte(lines(i*100, 100))))
		_, err = single.Input.WriteString(lines(i*100, 100))
		r.must(err)
	}
	single.Close()
	Rename(filepath.Join(r.root, "new"), filepath.Join(r.root, "old"))
	for _, path := range []string{copied.Path, filepath.Join(r.root, "old")} {
		last := LastLines(path)
		if size, _ := r.stored(); size > testLimit || last[len(last)-1]+"\n" != lines(3999, 1) {
			t.Errorf("%d bytes are stored, and %s ends with %.20s", size, path, last[len(last)-1])
		}
	}
}
