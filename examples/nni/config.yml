# An NNI experiment, as it would be for nnictl: corral search run config.yml
experimentName: svm
searchSpaceFile: search_space.json
trialCommand: python svm.py
trialConcurrency: 2
maxTrialNumber: 12
tuner:
  name: TPE
  classArgs:
    optimize_mode: maximize
trainingService:
  platform: local
