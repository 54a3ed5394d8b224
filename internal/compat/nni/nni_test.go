package nni

import (
	"encoding/json"
	"os"
	"strings"
	"testing"
)

const oneChoice = `{"x": {"_type": "choice", "_value": [1e-3, "1"]}}`

func read(t *testing.T, text string) (*File, error) {
	t.Chdir(t.TempDir())
	if os.Mkdir("exp", 0o700) != nil || os.WriteFile("exp/config.yml", []byte(text), 0o600) != nil ||
		os.WriteFile("exp/space.json", []byte(oneChoice), 0o600) != nil {
		t.Fatal("the files cannot be written")
	}
	return Read("exp/config.yml")
}

func TestEachVersionsFieldsAreRead(t *testing.T) {
	const want = `{"objective":{"shell":"python t.py ` +
		`${x}"},"mode":"max","concurrency":2,"max_trials":10,"max_duration":"24h0m0s",` +
		`"early_stopping":"median:grace=5","resources":{"GPU":0.25},"dir":"exp/code",` +
		`"name":"mnist","strategy":"tpe:startup=3","seed":7}` +
		`{"x":{"_type":"choice","_value":[1e-3,"1"]}}`
	for ignored, text := range map[string]string{
		"debug, trainingService.useActiveGpu, tuner.classArgs.tpe_args.gamma": `
experimentName: mnist
searchSpace:
  x: {_type: choice, _value: [1e-3, "1"]}
trialCommand: python t.py ${x}
trialCodeDirectory: code
trial_concurrency: 2
trialGpuNumber: 1
maxTrialNumber: 10
maxExperimentDuration: 1d
maxTrialDuration:
debug: false
trainingService: {platform: local, useActiveGpu: true, maxTrialNumberPerGpu: 4}
tuner: {name: TPE, classArgs: {optimize_mode: maximize, seed: 7, tpe_args: {n_startup_jobs: 3, gamma: 0.1}}}
assessor: {name: Medianstop, classArgs: {start_step: 5}}`,
		"authorName, trial.memoryMB": `
authorName: default
experimentName: mnist
trialConcurrency: 2
maxExecDuration: 24h
maxTrialNum: 10
trainingServicePlatform: local
searchSpacePath: space.json
useAnnotation: false
localConfig: {maxTrialNumPerGpu: 4}
tuner: {builtinTunerName: TPE, classArgs: {n_startup_jobs: 3, seed: 7}}
assessor: {builtinAssessorName: Medianstop, classArgs: {optimize_mode: maximize, start_step: 5}}
trial: {command: "python t.py ${x}", codeDir: code, gpuNum: 1, memoryMB: 8}`,
	} {
		f, err := read(t, text)
		if err != nil {
			t.Fatal(err)
		}
		options, _ := json.Marshal(f.Options)
		space, _ := json.Marshal(f.Space)
		if got := string(options) + string(space); got != want || len(f.Warnings) != 1 ||
			!strings.HasSuffix(f.Warnings[0], ": "+ignored) {
			t.Errorf("got  %s\nwant %s\nwith %q", got, want, f.Warnings)
		}
	}
}

func TestWhatCannotBeHonouredIsNamed(t *testing.T) {
	for text, want := range map[string]string{
		"maxTrialNumbr: 3": "config.yml:2: maxTrialNumbr is ignored; " +
			"did you mean maxTrialNum",
		"tuner: {name: SMAC}":                       "SMAC runs as Corral's surrogate",
		"tuner: {name: TEP}":                        `config.yml:2: tuner: unknown name "TEP"`,
		"advisor: {name: Hyperband}":                "--early-stopping asha",
		"tuner: {codeDirectory: ., className: a.B}": "a class of your own",
		"useAnnotation: true":                       "annotations are not read",
		"maxExperimentDuration: soon": `config.yml:2: maxExperimentDuration: ` +
			`"soon" is not a duration`,
		"searchSpace: {x: {_type: randint, _value: [0, 0]}}": `searchSpace: parameter "x": it is empty`,
		"tuner: {name: TPE, classArgs: {optimize_mode: maximize}}\nassessor: {name: Medianstop, classArgs: " +
			"{optimize_mode: minimize}}": "disagree",
	} {
		f, err := read(t, "trialCommand: x\n"+text)
		got := ""
		if err != nil {
			got = err.Error()
		} else {
			got = strings.Join(f.Warnings, "\n")
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %s", text, got, want)
		}
	}
}
