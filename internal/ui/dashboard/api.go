package dashboard

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"mime"
	"net/http"
	"slices"
	"strings"

	"github.com/corral-ml/corral/internal/store/logs"
	"github.com/corral-ml/corral/internal/ui/monitor"
	"github.com/corral-ml/corral/search"
	"github.com/corral-ml/corral/spec"
)

func (s server) api() http.Handler {
	mux, w := http.NewServeMux(), s.watcher
	// A route reads its parameters, and returns what to do once they are known to be good.
	route := func(pattern string, read func(*call) func() (any, error)) {
		mux.HandleFunc(pattern, func(out http.ResponseWriter, r *http.Request) {
			c := &call{Request: r, known: []string{"token"}}
			act := read(c)
			if err := c.check(); err != nil {
				reply(out, nil, err)
				return
			}
			value, err := act()
			reply(out, value, err)
		})
	}
	plain := func(pattern string, act func(*call) (any, error)) {
		route(pattern, func(c *call) func() (any, error) { return func() (any, error) { return act(c) } })
	}
	const job, searched = "/api/jobs/{scheduler}/{id}", "/api/searches/{name}"

	route("GET /api/jobs", func(c *call) func() (any, error) {
		state := c.choice("state", "pending", "running", "succeeded", "failed", "cancelled", "unknown")
		filter := monitor.JobFilter{
			Text: c.text("q"), Scheduler: c.choice("scheduler", monitor.Schedulers()...), State: spec.State(strings.ToUpper(state)), Pools: c.flag("pools"), Page: c.page(),
			Held: strings.FieldsFunc(c.text("held"), func(r rune) bool { return r == ',' }),
		}
		return func() (any, error) { return w.Jobs(c.Context(), filter) }
	})
	plain("GET "+job, func(c *call) (any, error) { return w.Job(c.Context(), c.handle()) })
	route("GET "+job+"/curves", func(c *call) func() (any, error) {
		query := monitor.CurveQuery{Role: c.text("role"), Rank: c.number("rank", 0, 0), Usage: c.flag("usage"), Match: c.text("match")}
		return func() (any, error) { return w.Curves(c.Context(), c.handle(), query) }
	})
	route("GET "+job+"/log", func(c *call) func() (any, error) {
		source := logs.Source{
			Role: c.text("role"), Replica: c.number("replica", 0, 0), Rank: c.number("rank", 0, logs.PreloadRank), Attempt: c.number("attempt", 0, 0),
			Stream: spec.Stream(cmp.Or(c.choice("stream", "stdout", "stderr"), "stdout")),
		}
		offset, after := c.number("before", math.MaxInt, 0), c.number("after", -1, 0)
		if after >= 0 {
			offset = after
		}
		return func() (any, error) { return w.Log(c.Context(), c.handle(), source, int64(offset), after >= 0) }
	})
	route("GET "+job+"/find", func(c *call) func() (any, error) {
		wanted := monitor.LogSearch{Text: c.text("q"), Role: c.text("role"), Rank: c.number("rank", 0, logs.PreloadRank), From: c.text("from")}
		return func() (any, error) { return w.Find(c.Context(), c.handle(), wanted) }
	})
	plain("GET "+job+"/pool", func(c *call) (any, error) { return w.Pool(c.Context(), c.handle()) })
	plain("POST "+job+"/stacks", func(c *call) (any, error) { return w.Stacks(c.Context(), c.handle()) })
	plain("POST "+job+"/cancel", func(c *call) (any, error) { return w.Cancel(c.Context(), c.handle()) })
	plain("POST "+job+"/rerun", func(c *call) (any, error) { return w.Rerun(c.Context(), c.handle()) })

	route("GET /api/searches", func(c *call) func() (any, error) {
		pool := c.text("pool")
		return func() (any, error) {
			list, err := w.Searches(c.Context())
			list.Searches = slices.DeleteFunc(list.Searches, func(row monitor.SearchRow) bool { return pool != "" && row.Pool != pool })
			return list, err
		}
	})
	plain("GET "+searched, func(c *call) (any, error) { return w.Search(c.PathValue("name")) })
	plain("POST "+searched+"/stop", func(c *call) (any, error) { return w.Stop(c.Context(), c.PathValue("name")) })
	route("GET "+searched+"/trials", func(c *call) func() (any, error) {
		state := c.choice("state", "queued", "running", "trained", "failed", "stopped", "invalid")
		query := monitor.TrialQuery{State: search.State(state), Sort: c.text("sort"), Reverse: c.flag("reverse"), Page: c.page()}
		return func() (any, error) { return w.Trials(c.PathValue("name"), query) }
	})
	route("GET "+searched+"/trials/{trial}", func(c *call) func() (any, error) {
		id := c.trial()
		return func() (any, error) { return w.Trial(c.PathValue("name"), id) }
	})
	route("GET "+searched+"/trials/{trial}/log", func(c *call) func() (any, error) {
		name, id, whole := c.PathValue("name"), c.trial(), c.flag("whole")
		return func() (any, error) {
			if !whole {
				return w.TrialLog(c.Context(), name, id)
			}
			write, err := w.WholeTrialLog(c.Context(), name, id)
			return download{fmt.Sprintf("%s-%d.log", name, id), "text/plain; charset=utf-8", write}, err
		}
	})
	route("POST "+searched+"/trials/{trial}/stop", func(c *call) func() (any, error) {
		id := c.trial()
		return func() (any, error) { return w.Stop(c.Context(), c.PathValue("name"), id) }
	})
	route("GET "+searched+"/export", func(c *call) func() (any, error) {
		name, format := c.PathValue("name"), cmp.Or(c.choice("format", "csv", "json"), "csv")
		return func() (any, error) {
			write, err := w.Export(name, format)
			return download{name + "." + format, map[string]string{"csv": "text/csv; charset=utf-8", "json": "application/json"}[format], write}, err
		}
	})
	mux.HandleFunc("/", func(out http.ResponseWriter, r *http.Request) {
		fail(out, http.StatusNotFound, fmt.Sprintf("the API has no %s %s", r.Method, r.URL.Path))
	})
	return mux
}

type download struct {
	name, kind string
	write      func(io.Writer) error
}

func reply(w http.ResponseWriter, value any, err error) {
	file, isFile := value.(download)
	var data []byte
	if err == nil && !isFile {
		data, err = json.Marshal(value)
	}
	switch {
	case errors.Is(err, monitor.ErrNotFound):
		fail(w, http.StatusNotFound, err.Error())
	case errors.Is(err, monitor.ErrRefused):
		fail(w, http.StatusBadRequest, err.Error())
	case err != nil:
		fail(w, http.StatusInternalServerError, err.Error())
	case isFile:
		w.Header().Set("Content-Type", file.kind)
		w.Header().Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": file.name}))
		if file.write(w) != nil {
			panic(http.ErrAbortHandler) // so that a part is not taken for the whole
		}
	default:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(data) // the browser may have left
	}
}

func fail(w http.ResponseWriter, code int, message string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(map[string]string{"error": message})
}
