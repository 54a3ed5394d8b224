package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/corral-ml/corral/internal/host/atomicfile"
	"github.com/corral-ml/corral/internal/ui/dashboard"
	"github.com/corral-ml/corral/internal/ui/monitor"
	"github.com/corral-ml/corral/internal/ui/top"
)

const (
	defaultPort = 7347
	// watchingHeap is a soft limit on memory, since ui and top often run on a shared login node.
	watchingHeap = 130 << 20
)

// withWatcher calls act with a watcher, and a context that a signal ends.
func (c *cli) withWatcher(ctx context.Context, act func(context.Context, *monitor.Watcher) error) error {
	watcher, err := monitor.New(c.runner)
	if err != nil {
		return err
	}
	defer watcher.Close()
	debug.SetMemoryLimit(watchingHeap)
	endings := []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		endings = append(endings, syscall.SIGHUP)
	}
	ctx, stop := signal.NotifyContext(ctx, endings...)
	defer stop()
	return act(ctx, watcher)
}

func (c *cli) uiCommand() *cobra.Command {
	var port uint16
	var tokenFile string
	command := &cobra.Command{
		Use: "ui", Short: "Serve a dashboard of jobs, pools and searches to a browser", Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			token, err := loadToken(tokenFile)
			if err != nil {
				return usageError{err}
			}
			listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
			if err != nil && !command.Flags().Changed("port") {
				listener, err = net.Listen("tcp", "127.0.0.1:0")
			}
			if err != nil {
				return fmt.Errorf("%w; choose another --port, or 0 for any that is free", err)
			}
			return c.withWatcher(command.Context(), func(ctx context.Context, watcher *monitor.Watcher) error {
				server := &http.Server{
					Handler: dashboard.New(watcher, token), ReadHeaderTimeout: 10 * time.Second,
					IdleTimeout: time.Minute,
				}
				defer context.AfterFunc(ctx, func() { _ = server.Close() })()
				hostname, _ := os.Hostname()
				fmt.Fprintf(c.stdout, "http://%s/?token=%s\n", listener.Addr(), url.QueryEscape(token))
				c.say("open that address; from another machine, first run: ssh -L %d:127.0.0.1:%[1]d %s",
					listener.Addr().(*net.TCPAddr).Port, hostname)
				// Fill the cache while the browser opens.
				go func() { _, _ = watcher.Jobs(ctx, monitor.JobFilter{Page: monitor.Page{Limit: 1}}) }()
				if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
					return err
				}
				return nil
			})
		},
	}
	command.Flags().Uint16Var(&port, "port", defaultPort, "the port on 127.0.0.1, or 0 for any")
	command.Flags().StringVar(&tokenFile, "token_file", "",
		"keep the token in this private file, for Prometheus; by default each start has a new one")
	return command
}

// loadToken returns the token in a file, which it makes if need be. With no path, it returns a new one.
func loadToken(path string) (string, error) {
	const shortest = 16
	token := rand.Text()
	info, err := os.Stat(path)
	switch {
	case path == "":
		return token, nil
	case errors.Is(err, fs.ErrNotExist):
		return token, atomicfile.Write(path, []byte(token+"\n"))
	case err != nil:
		return "", err
	case info.Mode()&0o007 != 0:
		return "", fmt.Errorf("anyone on this machine can use the token in %s; chmod o= it", path)
	}
	data, err := os.ReadFile(path)
	token = strings.TrimSpace(string(data))
	notInWord := func(r rune) bool { return r <= ' ' || r > '~' }
	if err == nil && (len(token) < shortest || strings.ContainsFunc(token, notInWord)) {
		err = fmt.Errorf("%s must hold one word of at least %d ASCII characters; remove it, and a token is made", path,
			shortest)
	}
	return token, err
}

func (c *cli) topCommand() *cobra.Command {
	return &cobra.Command{
		Use: "top", Short: "Watch jobs, pools and searches in this terminal", Args: takes(0, 0),
		RunE: func(command *cobra.Command, _ []string) error {
			screen, isFile := c.stdout.(*os.File)
			if !isFile || !term.IsTerminal(int(screen.Fd())) || !term.IsTerminal(int(c.stdin.Fd())) ||
				os.Getenv("TERM") == "dumb" {
				return usagef("top needs a full-screen terminal, as with ssh -t; in a script, use corral list --json")
			}
			return c.withWatcher(command.Context(), func(ctx context.Context, watcher *monitor.Watcher) error {
				return top.Run(ctx, watcher, c.stdin, screen)
			})
		},
	}
}
