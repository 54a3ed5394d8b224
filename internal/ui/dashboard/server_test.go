package dashboard

import (
	"io/fs"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/corral-ml/corral/internal/backend/registry"
	"github.com/corral-ml/corral/internal/ui/monitor"
	"github.com/corral-ml/corral/runner"
)

func TestWhatTheServerAnswersAndRefuses(t *testing.T) {
	t.Setenv("CORRAL_HOME", t.TempDir())
	r, err := runner.New()
	if err != nil {
		t.Fatal(err)
	}
	watcher, err := monitor.New(r)
	if err != nil {
		t.Fatal(err)
	}
	defer watcher.Close()
	handler := New(watcher, "right")
	for _, c := range []struct {
		address, header string
		code            int
		want            string
	}{
		{"localhost:1/api/jobs?token=right", "", 200, `"schedulers":["local",`},
		{"[::1]:1/api/searches", "Authorization: Bearer right", 200, `"searches":[]`},
		{"127.0.0.1/metrics?token=right", "", 200, `corral_jobs{scheduler="local",state="failed"} 0`},
		{"localhost/static/app.js", "", 200, "render("},
		{"localhost/api/jobs?token=wrong", "", 401, "give the token"},
		{"localhost/metrics", "Cookie: token=right", 401, "give the token"},
		{"localhost/jobs", "", 401, `href="/static/app.js"`},
		{"localhost.example/api/jobs?token=right", "", 403, "only as localhost"},
		{"localhost:1/api/jobs?token=right", "Origin: http://localhost:2", 403, "another site"},
		{"localhost/api/jobs?token=right&stat=failed", "", 400, `did you mean \"state\"?`},
		{"localhost/api/jobs?token=right&state=done", "", 400, "state cannot be"},
		{"localhost/api/jobs?token=right&limit=1001", "", 400, "at most 1000"},
		{"localhost/api/jobs/local/absent?token=right", "", 404, "no job matches"},
		{"localhost/api/searches/absent/trials/0/log?token=right", "", 404, "no search called"},
	} {
		// The handler is called directly, so nothing is sent to these hosts.
		request, response := httptest.NewRequest(http.MethodGet, "http://"+c.address, nil), httptest.NewRecorder()
		if name, value, found := strings.Cut(c.header, ": "); found {
			request.Header.Set(name, value)
		}
		handler.ServeHTTP(response, request)
		if response.Code != c.code || !strings.Contains(response.Body.String(), c.want) {
			t.Errorf("%s: got %d %.200s", c.address, response.Code, response.Body)
		}
	}
}

func TestPrometheusLabelsAreEscaped(t *testing.T) {
	e := exposition{}
	e.add("jobs", 0.5, "name", "a\"\\\n\xff")
	if got, want := e["jobs"][0], `corral_jobs{name="a\"\\\n?"} 0.5`+"\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// No formatter checks the page's files, since those that need no Node leave its HTML templates as they are.
func TestThePagesLinesFitAndNameNoScheduler(t *testing.T) {
	scheduler := regexp.MustCompile(`["'](` + strings.Join(registry.Names(), "|") + `)["']`)
	paths, _ := fs.Glob(web, "web/*.*s")
	if len(paths) == 0 {
		t.Fatal("no script was found")
	}
	for _, path := range paths {
		source, _ := web.ReadFile(path)
		for i, line := range strings.Split(string(source), "\n") {
			if utf8.RuneCountInString(line) > 120 {
				t.Errorf("%s:%d: the line is over 120 columns", path, i+1)
			}
			if scheduler.MatchString(line) {
				t.Errorf("%s:%d: the line names a scheduler; ask the API instead", path, i+1)
			}
		}
	}
}
