package cause

import (
	"strings"
	"syscall"
	"testing"

	"github.com/corral-ml/corral/internal/host/process"
	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/spec"
)

var (
	failed  = &process.Exit{Code: 1}
	killed  = &process.Exit{Code: 137, Signal: syscall.SIGKILL}
	aborted = &process.Exit{Code: 134, Signal: syscall.SIGABRT}
)

func TestWhichExceptionsAreSymptoms(t *testing.T) {
	for text, want := range map[string]Kind{
		"RuntimeError: [gloo/transport/tcp/pair.cc:561] Connection closed by peer [127.0.0.1]:39122":     Collective,
		"RuntimeError: [gloo/transport/tcp/unbound_buffer.cc:78] Timed out waiting 1800000ms for recv":   Collective,
		"torch.distributed.DistNetworkError: Failed to recv, got 0 bytes":                                Collective,
		"torch.distributed.DistBackendError: NCCL error\nncclRemoteError: A call failed":                 Collective,
		"BrokenPipeError: [Errno 32] Broken pipe":                                                        Network,
		"RuntimeError: ProcessGroupGloo::allgather: invalid tensor size at index 0":                      Exception,
		"torch.distributed.DistBackendError: NCCL error\nncclUnhandledCudaError: Cuda failure 'invalid'": Exception,
		"torch.OutOfMemoryError: CUDA out of memory":                                                     Exception,
		"TimeoutError: the data loader timed out":                                                        Exception,
	} {
		kind, message, _ := strings.Cut(text, ": ")
		if got := (Raise{Type: kind, Message: message}).Kind(); got != want {
			t.Errorf("%q is of kind %d, want %d", text, got, want)
		}
	}
}

func TestEvidence(t *testing.T) {
	const traceback = "[rank1]: Traceback (most recent call last):\n[rank1]:   File \"a.py\", line 3, in f\n" +
		"[rank1]:     g()\n" +
		"[rank1]:   File \"/x/site-packages/b.py\", line 9, in g\n[rank1]: KeyError: 'k'"
	stderr := func(text string) logs.Tail { return logs.Tail{Lines: strings.Split(text, "\n")} }
	for name, c := range map[string]struct {
		account Account
		kind    Kind
		says    string
	}{
		"a traceback": {
			Account{Exit: failed, Stderr: stderr(traceback)}, Exception, "error raised KeyError: 'k' a.py:3 in f",
		},
		"an old traceback": {
			Account{Exit: failed, Stderr: stderr(traceback + strings.Repeat("\nstep done", 20))}, BadExit,
			"exited with code 1",
		},
		"a printed symptom": {
			Account{Exit: failed, Stderr: stderr("giving up: gloo: Connection reset by peer")}, Collective,
			"exited with code 1",
		},
		"our own signal": {Account{Exit: killed, Stopped: true, Stderr: stderr(traceback)}, Stopped, ""},
		"the kernel's":   {Account{Exit: killed, KernelKilled: true}, Killed, "oom was killed by the kernel"},
		"a crash on the way": {
			Account{Exit: aborted, Raise: &Raise{Type: "ValueError"}}, Exception, "error raised ValueError",
		},
		"killed, and cut off": {
			Account{Exit: killed, Raise: &Raise{Type: "BrokenPipeError"}}, Killed, "signal was killed by SIGKILL",
		},
		"NCCL's watchdog": {
			Account{
				Exit: aborted, Stderr: stderr("terminate called after throwing an instance of " +
					"'c10::DistBackendError'\n  what():  Watchdog caught collective operation timeout"),
			},
			Collective, "SIGABRT after c10::DistBackendError: Watchdog caught",
		},
	} {
		e := c.account.Evidence()
		says := string(e.Failure.Reason) + " " + e.Failure.Message + " " + e.Failure.Location
		if e.Kind != c.kind || !strings.Contains(says, c.says) {
			t.Errorf("%s: kind %d, %q; want %d, %q", name, e.Kind, says, c.kind, c.says)
		}
	}
}

func TestVerdict(t *testing.T) {
	for _, c := range []struct {
		kinds  []Kind // by rank, which is also the order of arrival
		rank   int
		others string
	}{
		{
			[]Kind{Collective, BadExit, Exception, Killed, Stopped}, 3,
			"2 also failed, 1 lost contact, 1 stopped by Corral",
		},
		{[]Kind{Stopped, BadExit, Exception, Exception}, 2, "2 also failed, 1 stopped by Corral"},
		{[]Kind{Collective, CleanExit, BadExit}, 2, "1 lost contact"},
		{[]Kind{Collective, CleanExit}, 1, "1 lost contact"},
		{[]Kind{CleanExit, Network}, 1, ""},
		{
			[]Kind{Collective, Stopped}, 0,
			"1 stopped by Corral; look at rank 1, which saw no error and may have hung or left the group",
		},
	} {
		var evidence Case
		for rank, kind := range c.kinds {
			evidence = evidence.Add(Evidence{Kind: kind, Failure: spec.Failure{Role: "r", Rank: &rank}})
		}
		if got := evidence.Verdict(); *got.Rank != c.rank || got.Others != c.others {
			t.Errorf("%v: blamed rank %d (%s), want %d (%s)", c.kinds, *got.Rank, got.Others, c.rank, c.others)
		}
	}
}
