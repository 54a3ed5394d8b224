//go:build clusters

package test

import "testing"

func TestKubernetesTrialsKeepTheirFilesWithNoVolume(t *testing.T) {
	u := newUser(t, "tune.py", `
from corral import search

def objective(params):
    (search.get_output_dir() / "in").mkdir()
    (search.get_output_dir() / "in/model").write_bytes(bytes(5 << 20))
    return 0

command = ["sh", "-c", "head -c 6000000 /dev/zero > $NNI_OUTPUT_DIR/weights; echo 0 > $CORRAL_RESULTS"]
for work in objective, command:
    search.run(work, {"x": search.choice(1, 2)}, mode="min", scheduler="kubernetes", cfg={"volume": ""})`)
	u.onKubernetes(true)
	u.python("tune.py").start().exits(0)
	u.awaitJobs()
	u.matches(&u.command("sh", "-c",
		"cat corral-runs/*/[01]/in/model corral-runs/*/[01]/weights | wc -c").start().exits(0).stdout, `^22485760$`)
}
