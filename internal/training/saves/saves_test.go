package saves

import (
	"archive/zip"
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestFilesAreJudgedByTheirNames(t *testing.T) {
	for want, paths := range map[Kind]string{
		Checkpoint: `out/ckpt.pt model_best.pth.tar logs/version_0/checkpoints/epoch=3-val_loss=0.2.ckpt
			checkpoint.json ckpt out/checkpoint-500/model.safetensors pytorch_model.bin weights.npy
			/data/me/run/net.pt run/__0_0.distcp net.h5 /home/me/.cache/chat/base_checkpoints/model_000500.pt
			temp_0.7/part_3.pt /tmp/tmpab12cd34/state.pkl`,
		State:   "state.json progress.txt saved0 last_step checkpoints/10/params/d/0a1b state.yaml",
		Unknown: "n count.txt out/0.bin",
		Result: `config.json out/checkpoint-5/training_args.bin hparams.yaml tokenizer.model
			data/processed/training.pt meta.pkl train_data.pt results.jsonl progress.csv samples/epoch1.png
			init.pt`,
		None: `train.log ckpt.log log.txt metrics.jsonl nohup.out runs/events.out.tfevents.17.box ckpt.pt.tmp
			.ckpt.pt.partial tmp-checkpoint-5/model.safetensors step5.tmp/model.pt __pycache__/model.pyc
			save_model.py wandb/run/files/x.json /home/me/.cache/torch/hub/checkpoints/resnet18.pth cache/tokens.pt
			cached_train.pt /tmp/torchinductor_me/x.pkl`,
	} {
		for path := range strings.FieldsSeq(paths) {
			if got := KindOf(path); got != want {
				t.Errorf("%s is of kind %d, want %d", path, got, want)
			}
		}
	}
}

// A job is a tracker, and what it has reported.
type job struct {
	*Tracker
	t              *testing.T
	saved          string
	digests, wrote []uint32
}

func newJob(t *testing.T, older ...string) *job {
	j := &job{t: t}
	j.Tracker = &Tracker{
		Dir:   t.TempDir(),
		Saved: func(path string, digest uint32) { j.saved, j.digests = path, append(j.digests, digest) },
		Wrote: func(digest uint32) { j.wrote = append(j.wrote, digest) },
	}
	for _, name := range older {
		if err := os.Chtimes(j.write(name, "old"), time.Time{}, time.Now().Add(-time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	j.Begin(time.Now())
	return j
}

func (j *job) write(name, content string) (path string) {
	path = name
	if !filepath.IsAbs(name) {
		path = filepath.Join(j.Dir, name)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		j.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		j.t.Fatal(err)
	}
	return path
}

func (j *job) expect(saved string) {
	j.t.Helper()
	j.Review()
	if j.saved != saved {
		j.t.Fatalf("it has saved %q, want %q", j.saved, saved)
	}
}

func archive() string {
	var data bytes.Buffer
	w := zip.NewWriter(&data)
	_, _ = w.Create("net/data.pkl")
	_ = w.Close()
	return data.String()
}

func TestASearchFindsOnlyWholeNewFiles(t *testing.T) {
	const header = `{"w":{"data_offsets":[0,4]}}`
	for name, whole := range map[string]string{
		"out/ckpt.pt": archive(), "model.pkl": "\x80\x04K\x07.", "state.json": `{"loss": NaN}`, "n": "7",
		"model.safetensors": string(rune(len(header))) + "\x00\x00\x00\x00\x00\x00\x00" + header + "1234",
	} {
		j := newJob(t, name)
		j.write("train.log", "text")
		j.expect("")
		j.write(name, whole[:min(len(whole)-1, 48)])
		j.expect("")
		j.write(name, whole)
		j.expect(name)
	}
}

func TestADoubtfulFileIsNoSaveBesideAnothersCheckpoint(t *testing.T) {
	j := newJob(t, "out/ckpt.pt")
	j.write("progress.txt", "1")
	j.expect("")
	if len(j.wrote) != 1 {
		t.Errorf("it wrote %v", j.wrote)
	}
	j.write("net", archive())
	j.expect("net")
}

func TestASearchFollowsArgumentsAndLinks(t *testing.T) {
	j, elsewhere := newJob(t), t.TempDir()
	j.Skipped = []string{j.Dir + "/ours"}
	j.write("ours/ckpt", "x")
	j.write(elsewhere+"/a/ckpt", "x")
	j.expect("")
	j.Args = []string{"--out=" + elsewhere}
	j.expect(elsewhere + "/a/ckpt")

	j = newJob(t)
	if err := os.Symlink(elsewhere, j.Dir+"/out"); err != nil {
		t.Fatal(err)
	}
	j.write("out/a/ckpt", "y")
	j.expect("out/a/ckpt")
}

func TestAPythonJobIsNotCreditedWithItsNeighboursFiles(t *testing.T) {
	j := newJob(t, "old/ckpt.pt")
	j.Python = true
	j.Watching(false)
	j.write("sibling/ckpt.pt", "x")
	j.Renamed(j.Dir + "/old")
	j.Closed(j.write("model.pkl", "\x80\x04cut short"))
	j.expect("")
	j.write("native.h5", "x")
	j.expect("native.h5")

	j = newJob(t)
	j.Watching(false)
	j.Watching(true)
	j.write("native.h5", "x")
	j.Closed(j.write("notes", "x"))
	j.expect("")
	j.Renamed(filepath.Dir(j.write("step-5/optimizer.pt", "x")))
	j.expect("step-5/optimizer.pt")
}

func TestOnlyTheSameSaveHasTheSameDigest(t *testing.T) {
	j := newJob(t)
	for _, content := range []string{"one", "two", "one"} {
		j.Closed(j.write("ckpt", content))
	}
	if d := j.digests; d[0] == d[1] || d[0] != d[2] {
		t.Errorf("digests %v", d)
	}
}

func TestResultsShowProgressOnlyOfAJobThatIsVouchedFor(t *testing.T) {
	for _, vouched := range []bool{false, true} {
		j := newJob(t)
		j.AnyResult = vouched
		j.write("results.jsonl", "{}")
		j.expect("")
		if len(j.wrote) > 0 != vouched {
			t.Errorf("vouched for: %v, and it wrote %v", vouched, j.wrote)
		}
	}
}
