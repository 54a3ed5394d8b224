package nni

import (
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/corral-ml/corral/internal/testkit/proptest"
	"github.com/corral-ml/corral/search"
)

const plainConfig = "experimentName: café\nsearchSpace: " + oneChoice +
	"\ntrialCommand: python t.py\nmaxTrialNumber: 10\ntuner:\n  name: TPE\n  classArgs: {optimize_mode: maximize}\n"

func FuzzAConfigGivesOptionsOrNamesItsFile(f *testing.F) {
	proptest.Seeds(f, plainConfig, "trial: {command: x, gpuNum: 1, codeDir: ~/a}\nlocalConfig: {maxTrialNumPerGpu: "+
		"4}\nmaxExecDuration: 1d\nuseAnnotation: false\n"+
		"assessor: {builtinAssessorName: Medianstop, classArgs: {start_step: 5}}\ntrainingService: [{platform: "+
		"remote}]\nadvisor: {name: BOHB}")
	f.Fuzz(func(t *testing.T, text string) {
		if regexp.MustCompile(`(?i)file|path`).MatchString(strings.ReplaceAll(text, "_", "")) {
			return // it may name a file of this machine's
		}
		file, err := Read(proptest.File(t, "config.yml", text))
		if err != nil {
			if !strings.Contains(err.Error(), "config.yml") {
				t.Error("the file is not named:", err)
			}
			return
		}
		var again search.Options
		data, err := json.Marshal(file.Options)
		if err = errors.Join(err, json.Unmarshal(data, &again)); err != nil || again.MaxTrials != file.MaxTrials ||
			again.Name != file.Name || again.MaxDuration != file.MaxDuration {
			t.Errorf("%s cannot be stored: %v", data, err)
		}
	})
}

func TestAConfigReadsAlikeHoweverItIsSaved(t *testing.T) {
	for _, text := range []string{
		plainConfig, "\ufeff" + strings.ReplaceAll(plainConfig, "\n", " \r\n\r\n"), "---\n" + plainConfig + "---\n",
	} {
		if file, err := read(t, text); err != nil || file.Name != "café" || file.MaxTrials != 10 ||
			file.Mode != "max" || file.work.Shell != "python t.py" || file.Warnings != nil {
			t.Errorf("%q: %+v, %v", text, file, err)
		}
	}
	if _, err := read(t, plainConfig+"max_trial_number: 20\n"); err == nil ||
		!strings.Contains(err.Error(), ":8: max_trial_number is given twice, also as maxTrialNumber") {
		t.Error(err)
	}
}

func TestAFileOfDataIsNotTakenForAConfig(t *testing.T) {
	text := plainConfig
	for i := range maxFields {
		text += fmt.Sprintf("row%d: 1\n", i)
	}
	if _, err := read(t, text); err == nil || !strings.Contains(err.Error(), "over the limit of 1000") {
		t.Error(err)
	}
}
