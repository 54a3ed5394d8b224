package monitor

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type closeFunc func()

func (f closeFunc) close() { f() }

func TestTheCacheClosesWhatIsIdleOrLeastRecentlyUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		values, events := cache[closeFunc]{capacity: 2}, make(chan string, 10)
		use := func(key string, failure error) {
			err := values.use(key, func() (closeFunc, error) {
				return func() { events <- key }, failure
			}, func(closeFunc) error { return nil })
			if !errors.Is(err, failure) {
				t.Errorf("%s: got %v", key, err)
			}
			time.Sleep(cacheIdleTime / 4)
		}
		expectClosed := func(want string) {
			t.Helper()
			synctest.Wait()
			var closed []string
			for len(events) > 0 {
				closed = append(closed, <-events)
			}
			if got := strings.Join(closed, " "); got != want {
				t.Errorf("closed %q, want %q", got, want)
			}
		}
		use("a", errors.New("a failure is not kept"))
		use("a", nil)
		use("b", nil)
		use("a", nil)
		expectClosed("")
		use("c", nil)
		expectClosed("b")
		time.Sleep(cacheIdleTime)
		expectClosed("a c")
	})
}
