// Package dashboard serves a watcher to a browser: the page, its JSON API, and Prometheus metrics.
package dashboard

import (
	"bytes"
	"crypto/subtle"
	"embed"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"github.com/corral-ml/corral/internal/ui/monitor"
)

//go:embed web
var web embed.FS

// policy lets a page run our scripts and no others, and talk to nobody else.
const policy = "default-src 'self'; object-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"

type server struct {
	watcher *monitor.Watcher
	token   string
}

// New returns the handler for a listener on loopback. All but the page's own files need the token.
func New(watcher *monitor.Watcher, token string) http.Handler {
	s, mux := server{watcher, token}, http.NewServeMux()
	files, _ := fs.Sub(web, "web") // it is there
	mux.Handle("GET /static/", http.StripPrefix("/static/", http.FileServerFS(files)))
	mux.HandleFunc("/", s.page)
	mux.Handle("GET /metrics", s.private(http.HandlerFunc(s.metrics)))
	mux.Handle("/api/", s.private(s.api()))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range map[string]string{
			"Content-Security-Policy": policy, "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin",
			"Cross-Origin-Resource-Policy": "same-origin", "Cache-Control": "no-store",
		} {
			w.Header().Set(name, value)
		}
		switch origin := r.Header.Get("Origin"); {
		case !isLoopback(r.Host):
			fail(w, http.StatusForbidden, "the dashboard answers only as localhost; reach it through an SSH tunnel")
		case origin != "" && origin != "http://"+r.Host:
			fail(w, http.StatusForbidden, "the request came from another site")
		default:
			mux.ServeHTTP(w, r)
		}
	})
}

// isLoopback allows any port, since a tunnel's may differ. A name that a stranger has pointed here fails it.
func isLoopback(host string) bool {
	name := (&url.URL{Host: host}).Hostname()
	return strings.EqualFold(name, "localhost") || net.ParseIP(name).IsLoopback()
}

// authorised takes no cookie, since a browser would send that to every other port of a shared machine too.
func (s server) authorised(r *http.Request) bool {
	given, found := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if !found {
		given = r.URL.Query().Get("token")
	}
	return subtle.ConstantTimeCompare([]byte(given), []byte(s.token)) == 1
}

func (s server) private(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !s.authorised(r) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			fail(w, http.StatusUnauthorized, "give the token in the address that corral ui printed")
			return
		}
		next.ServeHTTP(w, r)
	})
}

// page serves the same empty shell at every address. Without a token it still runs, and uses the one that the browser has kept.
func (s server) page(w http.ResponseWriter, r *http.Request) {
	section, _, _ := strings.Cut(r.URL.Path[1:], "/")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	switch {
	case !s.authorised(r):
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	case r.Method != http.MethodGet && r.Method != http.MethodHead:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case section != "" && section != "jobs" && section != "compare" && section != "pools" && section != "searches":
		w.WriteHeader(http.StatusNotFound)
	}
	_, _ = w.Write(shell()) // the browser may have left
}

// shell names every script, so that a browser asks for them all at once and not as it meets their imports.
var shell = sync.OnceValue(func() (page []byte) {
	var links string
	_ = fs.WalkDir(web, "web", func(path string, _ fs.DirEntry, _ error) error { // embedded files cannot fail
		if strings.HasSuffix(path, ".js") {
			links += `<link rel="modulepreload" href="/static` + strings.TrimPrefix(path, "web") + "\">\n"
		}
		return nil
	})
	page, _ = web.ReadFile("web/index.html")
	return bytes.Replace(page, []byte("</head>"), []byte(links+"</head>"), 1)
})
