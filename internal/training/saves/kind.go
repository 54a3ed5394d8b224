// Package saves works out whether a job has saved its work, from the files that it writes.
//
// A wrong yes resumes a model that is not the job's own, and a wrong no starts the job again. So only a file that is
// clearly a checkpoint counts by itself. Others count only if no likelier file is there.
package saves

import (
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

// A Kind says how much like a checkpoint a file is.
type Kind int

// The kinds of file.
const (
	None       Kind = iota // a log, source code, a cache or a temporary file
	Result                 // data, settings, a table or a picture
	Unknown                // nothing shows what it is
	State                  // named like a record of progress
	Checkpoint             // a model's format, or named so
)

var (
	temporaryWords = strings.Fields("tmp temp part partial incomplete lock pid")
	ignoredTypes   = strings.Fields("log out err stdout stderr new swp py pyc sh ipynb so o c h cpp cu go md")
	logWords       = strings.Fields("log logs stdout stderr trace profile metrics history loss losses heartbeat")
	settingWords   = strings.Fields("config cfg args hparams options settings summary tokenizer vocab init initial")
	dataWords      = strings.Fields("data dataset meta tokens features embeddings split indices samples predictions")
	resultTypes    = strings.Fields("csv tsv jsonl parquet arrow png jpg jpeg gif svg pdf html wav mp4 gz db sqlite")
	settingTypes   = strings.Fields("yaml yml toml ini")
	modelWords     = strings.Fields("model weights params snapshot")
	stateWords     = strings.Fields("state save saved progress resume step epoch iter iteration latest last best")
	plainTypes     = strings.Fields("json txt npy")
	arrayTypes     = strings.Fields("bin npy dat")
	// Python code, torch.save and safetensors write pythonTypes. Other native code writes nativeTypes.
	pythonTypes = strings.Fields("pt pth ckpt safetensors distcp pkl pickle npz joblib msgpack pdparams")
	nativeTypes = strings.Fields("h5 hdf5 keras gguf onnx ubj cbm")
	toolFolders = strings.Fields("__pycache__ site-packages node_modules .git .venv .triton torch_extensions")
)

// A name is the base name of a file or folder, in lower case.
type name struct {
	text, fileType string
	words          []string
}

func nameOf(path string) name {
	text := strings.ToLower(filepath.Base(path))
	words := strings.FieldsFunc(text, func(c rune) bool { return !unicode.IsLetter(c) })
	return name{text, strings.TrimPrefix(filepath.Ext(strings.TrimSuffix(text, ".tar")), "."), words}
}

func (n name) has(words []string) bool {
	return slices.ContainsFunc(n.words, func(word string) bool { return slices.Contains(words, word) })
}

func (n name) is(types []string) bool { return slices.Contains(types, n.fileType) }

func (n name) saysCheckpoint() bool {
	return strings.Contains(n.text, "ckpt") || strings.Contains(n.text, "checkpoint")
}

// temporary looks only at the ends of a name, since "temp_0.7" may be a temperature and "part" a shard.
func (n name) temporary() bool {
	return strings.HasPrefix(strings.TrimLeft(n.text, "._"), "tmp") || strings.HasSuffix(n.text, "~") ||
		slices.Contains(n.words, "tmp") || n.is(temporaryWords) || strings.HasPrefix(n.text, "temp.")
}

// isToolFolder reports whether a folder is one in which a tool keeps its own files.
func isToolFolder(folder string) bool {
	return slices.Contains(toolFolders, folder) || strings.HasPrefix(folder, "torchinductor_")
}

// KindOf judges a file by its path, which is relative if it is within the working directory.
func KindOf(path string) Kind {
	file, folder := nameOf(path), nameOf(filepath.Dir(path))
	folders := strings.Split(strings.ToLower(filepath.Dir(path)), "/")
	cached := slices.ContainsFunc(folders, func(folder string) bool { return strings.HasSuffix(folder, "cache") })
	// A temporary folder that is to be renamed shows its future name, as tmp-checkpoint-500 does.
	staged := folder.temporary() && (folder.saysCheckpoint() || folder.fileType == "tmp")
	if file.temporary() || staged || file.is(ignoredTypes) || strings.Contains(file.text, "tfevents") ||
		slices.ContainsFunc(folders, isToolFolder) || cached && slices.Contains(folders, "hub") {
		return None
	}
	format := file.is(pythonTypes) || file.is(nativeTypes)
	switch {
	case format && file.saysCheckpoint():
		return Checkpoint
	case cached && !folder.saysCheckpoint(), strings.Contains(file.text, "cache"), !format && file.has(logWords),
		!format && slices.Contains(folders, "wandb"):
		return None
	case file.is(resultTypes), file.has(settingWords) && (!format || !file.has(modelWords)):
		return Result
	case file.saysCheckpoint(), format && folder.saysCheckpoint(),
		(format || file.is(arrayTypes)) && (file.has(modelWords) || file.has(stateWords)):
		return Checkpoint
	case file.has(dataWords), file.has(logWords), folder.text == "processed", folder.text == "raw":
		return Result
	case format:
		return Checkpoint
	case file.has(stateWords), file.has(modelWords), slices.ContainsFunc(folders, isCheckpoints):
		return State
	case file.is(settingTypes):
		return Result
	}
	return Unknown
}

func isCheckpoints(folder string) bool { return nameOf(folder).saysCheckpoint() }
