package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/ui/monitor"
	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/spec"
)

var gauges = [][2]string{
	{"jobs", "Jobs, by scheduler and state."},
	{"job_restarts", "Restarts, requeues and resizes of a running job."},
	{"job_elapsed_seconds", "Time since a running job was submitted."},
	{"job_metric", "A number in a running job's last report."},
	{"rank_cpu_cores", "CPU in use by a rank."},
	{"rank_memory_bytes", "Memory in use by a rank."},
	{"rank_gpu_busy_ratio", "How busy a rank's GPU is."},
	{"rank_gpu_memory_bytes", "Memory in use on a rank's GPU."},
	{"pool_up", "Whether a running pool answered."},
	{"pool_drivers", "Drivers of a pool."},
	{"pool_actors", "Actors of a pool, by state."},
	{"pool_resource_capacity", "What a pool's node has."},
	{"pool_resource_free", "What of that is not reserved."},
	{"search_running", "Whether a search is running."},
	{"search_trials", "Trials of a search, by state."},
	{"search_best_score", "A search's best score in its first objective."},
}

// An exposition groups samples by gauge, as Prometheus's text format requires.
type exposition map[string][]string

// add records a sample. Its labels are names and values, alternating.
func (e exposition) add(name string, value float64, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+labelEscapes.Replace(strings.ToValidUTF8(pair[1], "?"))+`"`)
	}
	number := strconv.FormatFloat(value, 'g', -1, 64)
	e[name] = append(e[name], fmt.Sprintf("corral_%s{%s} %s\n", name, strings.Join(pairs, ","), number))
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (s server) metrics(w http.ResponseWriter, r *http.Request) {
	e, jobs, searches := exposition{}, monitor.JobList{Reading: true}, monitor.SearchList{}
	// Wait for complete lists, since a scraper cannot tell that one is partial.
	for (jobs.Reading || searches.Reading) && r.Context().Err() == nil {
		var errs [2]error
		jobs, errs[0] = s.watcher.Jobs(r.Context(), monitor.JobFilter{})
		searches, errs[1] = s.watcher.Searches(r.Context())
		if err := errors.Join(errs[:]...); err != nil {
			reply(w, nil, err)
			return
		}
	}
	counts := map[[2]string]int{}
	for _, job := range jobs.Jobs {
		counts[[2]string{job.Scheduler, string(job.State)}]++
		if job.State == spec.Running {
			s.addJob(r.Context(), e, job)
		}
	}
	states := []spec.State{spec.Pending, spec.Running, spec.Succeeded, spec.Failed, spec.Cancelled, spec.Unknown}
	for _, scheduler := range registry.Names() {
		for _, state := range states {
			count := counts[[2]string{scheduler, string(state)}]
			e.add("jobs", float64(count), "scheduler", scheduler, "state", strings.ToLower(string(state)))
		}
	}
	for _, row := range searches.Searches {
		e.add("search_running", boolGauge(row.State == search.ExperimentRunning), "search", row.Name)
		for state, count := range row.Counts {
			e.add("search_trials", float64(count), "search", row.Name, "state", string(state))
		}
		if row.Best != nil {
			e.add("search_best_score", row.Best.Merit()[0], "search", row.Name)
		}
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
	for _, gauge := range gauges {
		name, help := gauge[0], gauge[1]
		fmt.Fprintf(w, "# HELP corral_%s %s\n# TYPE corral_%[1]s gauge\n%[3]s", name, help, strings.Join(e[name], ""))
	}
}

func boolGauge(condition bool) float64 { return map[bool]float64{true: 1}[condition] }

// addJob adds a running job's samples. Their label is "id", since Prometheus has its own use for "job".
func (s server) addJob(ctx context.Context, e exposition, row monitor.JobRow) {
	add := func(name string, value float64, labels ...string) {
		e.add(name, value, append([]string{"id", row.ID, "name", row.Name}, labels...)...)
	}
	add("job_restarts", float64(row.Restarts))
	add("job_elapsed_seconds", row.Elapsed)
	if row.Pool {
		pool, err := s.watcher.Pool(ctx, row.Handle())
		add("pool_up", boolGauge(err == nil))
		if err != nil {
			return
		}
		add("pool_drivers", float64(pool.Drivers))
		actors := map[string]int{"waiting": 0, "starting": 0, "alive": 0, "stopping": 0, "dead": len(pool.Dead)}
		for _, actor := range pool.Actors {
			actors[actor.State]++
		}
		for state, count := range actors {
			add("pool_actors", float64(count), "state", state)
		}
		for _, node := range pool.Nodes {
			for resource, total := range node.Total {
				replica := strconv.Itoa(node.Replica)
				add("pool_resource_capacity", total, "node", replica, "resource", resource)
				add("pool_resource_free", node.Free[resource], "node", replica, "resource", resource)
			}
		}
		return
	}
	job, err := s.watcher.Job(ctx, row.Handle())
	if err != nil {
		return // it has been deleted meanwhile
	}
	seen := map[string]bool{}
	for _, metric := range job.Latest {
		if value, is := metric.Number(); is && !seen[metric.Name] {
			seen[metric.Name] = true
			add("job_metric", value, "metric", metric.Name)
		}
	}
	for _, rank := range job.Ranks {
		if rank.Usage == nil {
			continue
		}
		number := strconv.Itoa(rank.Rank)
		add("rank_cpu_cores", rank.Usage.CPU, "role", rank.Role, "rank", number)
		add("rank_memory_bytes", float64(rank.Usage.Memory), "role", rank.Role, "rank", number)
		for _, load := range rank.Usage.GPUs {
			add("rank_gpu_busy_ratio", float64(load.Percent)/100, "role", rank.Role, "rank", number, "gpu", load.Name)
			add("rank_gpu_memory_bytes", float64(load.Memory), "role", rank.Role, "rank", number, "gpu", load.Name)
		}
	}
}
