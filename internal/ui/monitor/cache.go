package monitor

import (
	"sync"
	"time"
)

// cacheIdleTime is how long an unused value is kept.
const cacheIdleTime = time.Minute

// A cache keeps values that are costly to build. It closes a value that has been idle for cacheIdleTime, and the least
// recently used one when it is full.
type cache[T interface{ close() }] struct {
	capacity int
	mu       sync.Mutex
	entries  map[string]*entry[T]
}

type entry[T interface{ close() }] struct {
	// The cache's lock guards used and expiry.
	used   time.Time
	expiry *time.Timer

	mu          sync.Mutex
	value       T
	built, gone bool
}

// use calls act with the key's value, which it builds if needed. Calls for one key run one at a time. An error from
// build is not cached.
func (c *cache[T]) use(key string, build func() (T, error), act func(T) error) (err error) {
	e := c.entry(key)
	e.mu.Lock()
	if e.gone {
		e.mu.Unlock()
		return c.use(key, build, act)
	}
	defer e.mu.Unlock()
	if !e.built {
		e.value, err = build()
		if err != nil {
			return err
		}
		e.built = true
	}
	return act(e.value)
}

func (c *cache[T]) entry(key string) *entry[T] {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[string]*entry[T]{}
	}
	if c.entries[key] == nil {
		if len(c.entries) >= c.capacity {
			go c.remove(c.leastRecentlyUsed()).discard()
		}
		c.entries[key] = &entry[T]{expiry: time.AfterFunc(cacheIdleTime, func() { c.drop(key) })}
	}
	e := c.entries[key]
	e.used = time.Now()
	e.expiry.Reset(cacheIdleTime)
	return e
}

func (c *cache[T]) leastRecentlyUsed() (found string) {
	for key, e := range c.entries {
		if found == "" || e.used.Before(c.entries[found].used) {
			found = key
		}
	}
	return found
}

func (c *cache[T]) remove(key string) *entry[T] {
	e := c.entries[key]
	delete(c.entries, key)
	if e != nil {
		e.expiry.Stop()
	}
	return e
}

func (c *cache[T]) drop(key string) {
	c.mu.Lock()
	e := c.remove(key)
	c.mu.Unlock()
	e.discard()
}

func (c *cache[T]) clear() {
	c.mu.Lock()
	all := c.entries
	c.entries = nil
	c.mu.Unlock()
	for _, e := range all {
		e.discard()
	}
}

func (e *entry[T]) discard() {
	if e == nil {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.gone = true
	if e.built {
		e.value.close()
	}
}
